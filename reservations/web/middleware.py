from collections.abc import Callable
from urllib.parse import unquote

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from gputide.core.errors import InputError
from gputide.core.instants import parse_zone

View = Callable[[HttpRequest], HttpResponse]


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
