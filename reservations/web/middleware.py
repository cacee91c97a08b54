"""Middleware for pages: the viewer's time zone, and the Content Security Policy."""

from collections.abc import Callable
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from csp.middleware import CSPMiddleware
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.instants import parse_zone

View = Callable[[HttpRequest], HttpResponse]


def use_viewer_zone(get_response: View) -> View:
    """Show times in the zone that the browser has put in a cookie. The API always speaks UTC."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path.startswith(("/api/", "/agent/")):
            return get_response(request)
        with timezone.override(_viewer_zone(request)):
            return get_response(request)

    return middleware


def _viewer_zone(request: HttpRequest) -> ZoneInfo | None:
    zone_name = unquote(request.COOKIES.get("zone", "UTC"))
    try:
        return parse_zone(zone_name)
    except InputError:
        return None


class PageCSPMiddleware(CSPMiddleware):
    """Send the Content Security Policy with HTML only, and never in debug mode, whose error pages break it."""

    def process_response(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        is_page = response.get("Content-Type", "").startswith("text/html")
        if is_page and not settings.DEBUG:
            return super().process_response(request, response)
        return response
