"""What is logged of a request. An address may hold a key, such as an invitation's, so it is only ever its route."""

import logging
import time
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from pythonjsonlogger.json import JsonFormatter

logger = logging.getLogger(__name__)

View = Callable[[HttpRequest], HttpResponse]

_ROUTINE = ("/agent/v1/heartbeat", "/agent/v1/version", "/healthz", "/metrics")


class JsonLines(JsonFormatter):
    def __init__(self) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        super().__init__(["levelname", "name", "message"], rename_fields=names, timestamp="time")


class HideAddress(logging.Filter):
    """For Django's own line about a request that has failed."""

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(request := record.__dict__.pop("request", None), HttpRequest):
            record.msg, record.args = "%s %s has failed.", (request.method, _route(request))
        return True


def log_requests(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        began, response = time.perf_counter(), get_response(request)
        if logger.isEnabledFor(logging.INFO) and not (request.path in _ROUTINE and response.status_code == 200):
            facts = {"method": request.method, "route": _route(request), "status": response.status_code}
            facts["ms"] = round(1000 * (time.perf_counter() - began))
            logger.info("%(method)s %(route)s %(status)s, %(ms)s ms", facts, extra=facts)
        return response

    return middleware


def _route(request: HttpRequest) -> str:
    return f"/{request.resolver_match.route}" if request.resolver_match else "(no route)"
