"""Listing every route of the Django app, for the tests that must cover them all."""

from django.urls import URLResolver


def routes(patterns, prefix=""):
    """Yield `(method, route)` for each method of each API view, and `("", route)` for each page.

    Django's own admin counts as one page, because a single permission check guards all of it.
    """
    for pattern in patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        if isinstance(pattern, URLResolver):
            if route == "admin/":
                yield "", route
            else:
                yield from routes(pattern.url_patterns, route)
        elif hasattr(pattern.callback, "cls"):
            for method in _api_methods(pattern.callback):
                if method not in ("head", "options"):
                    yield method.upper(), route
        else:
            yield "", route


def _api_methods(view):
    if viewset_actions := getattr(view, "actions", None):
        return list(viewset_actions)
    return [method for method in view.cls.http_method_names if hasattr(view.cls, method)]
