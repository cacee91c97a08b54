from collections.abc import Callable
from urllib.parse import unquote

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.instants import parse_zone

View = Callable[[HttpRequest], HttpResponse]

# No form-action, which would also bind the redirect to the provider of single sign-on.
_POLICY = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"


def use_viewer_zone(get_response: View) -> View:
    """Show times in the zone that the browser has put in a cookie. The API always speaks UTC."""

    def middleware(request: HttpRequest) -> HttpResponse:
        try:
            zone = None if request.path.startswith("/api/") else parse_zone(unquote(request.COOKIES.get("zone", "UTC")))
        except InputError:
            zone = None
        with timezone.override(zone):
            return get_response(request)

    return middleware


def restrict_content(get_response: View) -> View:
    """Only this site's own files may run or load, so text that slipped into a page as markup would still do nothing."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.get("Content-Type", "").startswith("text/html") and not settings.DEBUG:
            inline = " 'unsafe-inline'" if request.path == reverse("api:docs") else ""  # Swagger UI's styles
            response["Content-Security-Policy"] = f"{_POLICY}; style-src 'self'{inline}"
        return response

    return middleware
