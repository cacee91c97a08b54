import logging
import re
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from gputide.core import ics
from gputide.core.limits import MAX_FOLDER_BYTES
from gputide.core.units import describe_bytes
from reservations.api.problems import problem
from reservations.services.base.errors import is_outage

logger = logging.getLogger(__name__)

View = Callable[[HttpRequest], HttpResponse]

_UPLOADS = re.compile(r"(/api/v1)?/uploads/(\w+/)?")
_OUTPUTS = re.compile(r"/agent/v1/attempts/\w+/outputs")
_CALENDARS = re.compile(r"/api/v1/hosts/\w+/calendars/|/hosts/\w+/lending/calendar/")
_ENVELOPE_BYTES = 2**20


def limit_request_size(get_response: View) -> View:
    """Refuse a request by its headers, before any of its body is read."""

    def middleware(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length") or "0"
        if not length.isdecimal() or "Transfer-Encoding" in request.headers:
            return problem(411, "length_required", "The request needs a Content-Length.")
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return problem(400, "invalid", "The address has a NUL character.")
        limit, envelope = settings.DATA_UPLOAD_MAX_MEMORY_SIZE, 0
        if _UPLOADS.fullmatch(request.path):
            limit, envelope = settings.MAX_UPLOAD_BYTES, _ENVELOPE_BYTES
        elif _CALENDARS.fullmatch(request.path):
            limit, envelope = ics.MAX_BYTES, 4096
        elif _OUTPUTS.fullmatch(request.path):
            limit, envelope = MAX_FOLDER_BYTES, 1024 * _ENVELOPE_BYTES
        if int(length) > limit + envelope:
            return problem(413, "too_large", f"This request may have at most {describe_bytes(limit)}.")
        return get_response(request)

    return middleware


class DatabaseOutage(MiddlewareMixin):
    """Tell clients to try again, and log a line for each request and not a traceback."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not is_outage(error):
            return None
        logger.warning("The database is unreachable: %s", error)
        response = problem(503, "database_unreachable", "The server cannot reach its database. Try again shortly.")
        response["Retry-After"] = "5"
        return response
