"""Logging requests.

A request is logged by its route and never by its address, because an address may hold a key, such as an invitation's.
"""

import logging
import time
from collections.abc import Callable
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse
from pythonjsonlogger.json import JsonFormatter

logger = logging.getLogger(__name__)

View = Callable[[HttpRequest], HttpResponse]

_ROUTINE_PATHS = ("/agent/v1/heartbeat", "/agent/v1/version", "/healthz", "/metrics")


class JsonLines(JsonFormatter):
    def __init__(self) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        super().__init__(["levelname", "name", "message"], rename_fields=names, timestamp="time")


class HideAddress(logging.Filter):
    """Rewrites Django's own line about a request that has failed, so that it names the route and not the address."""

    def filter(self, record: logging.LogRecord) -> bool:
        if getattr(record, "status_code", None) == HTTPStatus.SERVICE_UNAVAILABLE:
            return False  # gputide gives this answer on purpose, and its clients try again.
        request = record.__dict__.pop("request", None)
        if isinstance(request, HttpRequest):
            record.msg = "%s %s has failed."
            record.args = (request.method, _route(request))
        return True


def log_requests(get_response: View) -> View:
    """Log every request, except for the routine ones that succeed."""

    def middleware(request: HttpRequest) -> HttpResponse:
        began_at = time.perf_counter()
        response = get_response(request)
        is_routine = request.path in _ROUTINE_PATHS and response.status_code == 200
        if logger.isEnabledFor(logging.INFO) and not is_routine:
            fields = {
                "method": request.method,
                "route": _route(request),
                "status": response.status_code,
                "ms": round(1000 * (time.perf_counter() - began_at)),
            }
            logger.info("%(method)s %(route)s %(status)s, %(ms)s ms", fields, extra=fields)
        return response

    return middleware


def _route(request: HttpRequest) -> str:
    return f"/{request.resolver_match.route}" if request.resolver_match else "(no route)"
