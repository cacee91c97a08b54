from django.urls import URLResolver


def routes(patterns, prefix=""):
    """With each of an API view's methods. Django's own admin has one gate for all of its pages."""
    for pattern in patterns:
        route = prefix + str(pattern.pattern).removeprefix("^")
        if isinstance(pattern, URLResolver):
            yield from [("", route)] if route == "admin/" else routes(pattern.url_patterns, route)
        elif view := getattr(pattern.callback, "cls", None):
            methods = getattr(pattern.callback, "actions", None) or [
                m for m in view.http_method_names if hasattr(view, m)
            ]
            yield from ((method.upper(), route) for method in methods if method not in ("head", "options"))
        else:
            yield "", route
