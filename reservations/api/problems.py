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
_MAX_FIELDS_IN_DETAIL = 5


def problem(status: int, code: str, detail: str, errors: dict[str, list[str]] | None = None) -> JsonResponse:
    body: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail,
    }
    if errors:
        body["errors"] = errors
    response = JsonResponse(body, status=status)
    response["Content-Type"] = "application/problem+json"
    if status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    return response


def handle_exception(error: Exception, context: object) -> HttpResponse | None:
    """Return the problem document for an error that a client has caused, and None for any other error."""
    match error:
        case Refused(field=""):
            return problem(error.status, error.code, str(error))
        case Refused():
            return problem(error.status, error.code, f"{error.field}: {error}", {error.field: [str(error)]})
        case exceptions.ValidationError():
            errors = field_errors(error.detail)
            first_errors = list(errors.items())[:_MAX_FIELDS_IN_DETAIL]
            detail = " ".join(f"{name}: {messages[0]}" for name, messages in first_errors)
            return problem(400, "invalid", detail, errors)
        case exceptions.APIException():
            code = getattr(error.detail, "code", None) or error.default_code
            return problem(error.status_code, code, str(error.detail))
        case Http404():
            return problem(404, "not_found", "There is no such thing, or it is not yours to see.")
        case RequestDataTooBig():
            return problem(413, "too_large", "The request is too large.")
        case InputError() | SuspiciousOperation():
            return problem(400, "invalid", str(error))
    return None


def field_errors(detail: Any) -> dict[str, list[str]]:
    """Flatten DRF's nested errors to one list for each top-level field. Errors of no field go under `body`."""
    if not isinstance(detail, dict):
        detail = {api_settings.NON_FIELD_ERRORS_KEY: detail}
    errors = {}
    for name, nested_errors in detail.items():
        field_name = "body" if name == api_settings.NON_FIELD_ERRORS_KEY else name
        errors[field_name] = list(_flatten_messages(nested_errors))
    return errors


def _flatten_messages(detail: Any, path: str = "") -> Iterator[str]:
    """Yield each message with its path inside the field in front, such as `[0][upload]`."""
    if isinstance(detail, dict):
        for key, value in detail.items():
            inner_path = path if key == api_settings.NON_FIELD_ERRORS_KEY else f"{path}[{key}]"
            yield from _flatten_messages(value, inner_path)
    elif isinstance(detail, list):
        for position, value in enumerate(detail):
            inner_path = f"{path}[{position}]" if isinstance(value, dict) else path
            yield from _flatten_messages(value, inner_path)
    else:
        yield f"{path} {detail}".strip()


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
