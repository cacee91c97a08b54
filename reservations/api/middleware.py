"""Middleware for every request: limits on its size, room on the disk, and an unreachable database."""

import logging
import re
from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from gputide.core import bundles, ics
from gputide.core.limits import MAX_FOLDER_BYTES
from gputide.core.units import describe_bytes
from reservations.api.problems import problem
from reservations.services.base import disk_reserve
from reservations.services.base.errors import is_outage

logger = logging.getLogger(__name__)

View = Callable[[HttpRequest], HttpResponse]

_UPLOAD_PATH = re.compile(r"(/api/v1)?/uploads/(\w+/)?")
_OUTPUTS_PATH = re.compile(r"/agent/v1/attempts/\w+/outputs")
_CONTENTS_PATH = re.compile(r"(/api/v1|/agent/v1/attempts/\w+)/contents/(\w+/)?")
_MANIFEST_PATH = re.compile(r"/agent/v1/attempts/\w+/(results|live-copies/\w+)")
_LOG_PATH = re.compile(r"/agent/v1/attempts/\w+/log")
_CALENDAR_PATH = re.compile(r"/api/v1/hosts/\w+/calendars/|/hosts/\w+/lending/calendar/")

# A body is larger than the content that it carries, by its multipart or tar headers.
_UPLOAD_OVERHEAD_BYTES = 2**20
_CALENDAR_OVERHEAD_BYTES = 4096
_OUTPUTS_OVERHEAD_BYTES = 2**30
_MAX_MANIFEST_BYTES = 256 * 2**20


def limit_request_size(get_response: View) -> View:
    """Refuse a request by its headers, before any of its body is read."""

    def middleware(request: HttpRequest) -> HttpResponse:
        length = request.headers.get("Content-Length") or "0"
        if not length.isdecimal() or "Transfer-Encoding" in request.headers:
            return problem(411, "length_required", "The request needs a Content-Length.")
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return problem(400, "invalid", "The address has a NUL character.")
        content_bytes, overhead_bytes = _allowed_bytes(request.path)
        if int(length) > content_bytes + overhead_bytes:
            return problem(413, "too_large", f"This request may have at most {describe_bytes(content_bytes)}.")
        return get_response(request)

    return middleware


def _allowed_bytes(path: str) -> tuple[int, int]:
    """Return how much content a request for this path may carry, and how much overhead on top of that."""
    if _UPLOAD_PATH.fullmatch(path):
        return settings.MAX_UPLOAD_BYTES, _UPLOAD_OVERHEAD_BYTES
    if _CALENDAR_PATH.fullmatch(path):
        return ics.MAX_BYTES, _CALENDAR_OVERHEAD_BYTES
    if _OUTPUTS_PATH.fullmatch(path):
        return MAX_FOLDER_BYTES, _OUTPUTS_OVERHEAD_BYTES
    if _CONTENTS_PATH.fullmatch(path):
        return bundles.MAX_REQUEST_BYTES, 0
    if _MANIFEST_PATH.fullmatch(path):
        return _MAX_MANIFEST_BYTES, 0
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE, 0


def keep_disk_reserve(get_response: View) -> View:
    """Refuse files and logs that the disk has no room for, and make room in the database for all other changes."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.method in ("GET", "HEAD"):
            return get_response(request)
        more_bytes = _bytes_for_the_disk(request)
        if more_bytes is not None and (shortage := disk_reserve.find_shortage(more_bytes)):
            # After a 503, a host keeps what it wanted to send and tries again.
            return problem(503 if request.path.startswith("/agent/") else 409, "server_disk_full", shortage)
        disk_reserve.release_ballast_if_full()
        return get_response(request)

    return middleware


def _bytes_for_the_disk(request: HttpRequest) -> int | None:
    """Return how much of a request would be written to the server's own disk, or None if it carries no files."""
    path = request.path
    length = int(request.headers.get("Content-Length") or 0)
    is_upload = _UPLOAD_PATH.fullmatch(path) and request.method != "DELETE"
    if _LOG_PATH.fullmatch(path) or _MANIFEST_PATH.fullmatch(path) or (is_upload and request.method == "POST"):
        return length
    if is_upload or _CONTENTS_PATH.fullmatch(path):
        return 0 if settings.FILES_URL else length
    if _OUTPUTS_PATH.fullmatch(path):
        return 0  # Of a tar, as much is kept as there is room for.
    return None


class DatabaseOutage(MiddlewareMixin):
    """While the database is unreachable, tell clients to try again, and log one line in place of each traceback."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not is_outage(error):
            return None
        logger.warning("The database is unreachable: %s", error)
        response = problem(503, "database_unreachable", "The server cannot reach its database. Try again shortly.")
        response["Retry-After"] = "5"
        return response
