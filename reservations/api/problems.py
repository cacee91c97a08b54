"""Every error of the API, as an RFC 9457 problem document."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from django.core.exceptions import RequestDataTooBig, SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views import defaults
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions
from rest_framework.settings import api_settings

from gputide.core.errors import InputError
from reservations.services.base.errors import Refused

_API_PREFIXES = ("/api/", "/agent/")


def problem(status: int, code: str, detail: str, errors: dict[str, list[str]] | None = None) -> JsonResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": detail}
    response = JsonResponse(body | ({"errors": errors} if errors else {}), status=status)
    response["Content-Type"] = "application/problem+json"
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def handle_exception(error: Exception, context: object) -> HttpResponse | None:
    match error:
        case Refused(field=""):
            return problem(error.status, error.code, str(error))
        case Refused():
            return problem(error.status, error.code, f"{error.field}: {error}", {error.field: [str(error)]})
        case exceptions.ValidationError():
            errors = field_errors(error.detail)
            detail = " ".join(f"{name}: {messages[0]}" for name, messages in list(errors.items())[:5])
            return problem(400, "invalid", detail, errors)
        case exceptions.APIException():
            return problem(
                error.status_code, getattr(error.detail, "code", None) or error.default_code, str(error.detail)
            )
        case Http404():
            return problem(404, "not_found", "There is no such thing, or it is not yours to see.")
        case RequestDataTooBig():
            return problem(413, "too_large", "The request is too large.")
        case InputError() | SuspiciousOperation():
            return problem(400, "invalid", str(error))
    return None


def field_errors(detail: Any) -> dict[str, list[str]]:
    """Flatten nested errors to a list for each top-level field, with the path inside it in the message."""
    if not isinstance(detail, dict):
        detail = {api_settings.NON_FIELD_ERRORS_KEY: detail}
    names = {api_settings.NON_FIELD_ERRORS_KEY: "body"}
    return {names.get(name, name): list(_messages(value)) for name, value in detail.items()}


def _messages(detail: Any, where: str = "") -> Iterator[str]:
    if isinstance(detail, dict):
        for key, value in detail.items():
            yield from _messages(value, where if key == api_settings.NON_FIELD_ERRORS_KEY else f"{where}[{key}]")
    elif isinstance(detail, list):
        for position, value in enumerate(detail):
            yield from _messages(value, f"{where}[{position}]" if isinstance(value, dict) else where)
    else:
        yield f"{where} {detail}".strip()


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith(_API_PREFIXES):
        return problem(400, "invalid", "The request is malformed, or names a host that this server does not serve.")
    return defaults.bad_request(request, exception)


@csrf_exempt
def not_found(request: HttpRequest, exception: Exception | None = None) -> HttpResponse:
    if request.path.startswith(_API_PREFIXES):
        return problem(404, "not_found", "There is no such route. Most end in a slash; /api/v1/docs/ lists them.")
    return defaults.page_not_found(request, exception or Http404())


def server_error(request: HttpRequest) -> HttpResponse:
    if request.path.startswith(_API_PREFIXES):
        return problem(500, "server_error", "The server failed. Its log has the cause.")
    return defaults.server_error(request)
