"""Every error of the API, as an RFC 9457 problem document."""

from collections.abc import Iterable, Iterator, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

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


class Cause(NamedTuple):
    """What is wrong with one value of a request."""

    field: str
    path: tuple[int | str, ...]
    """The positions and keys that lead to the value inside the field."""
    message: str

    @property
    def text(self) -> str:
        """The message with its path in front, such as `[0][upload] You have no such upload.`"""
        prefix = "".join(f"[{step}]" for step in self.path)
        return f"{prefix} {self.message}".strip()


def problem(status: int, code: str, detail: str, causes: Sequence[Cause] = ()) -> JsonResponse:
    body: dict[str, object] = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail,
    }
    if causes:
        body["errors"] = _texts_by_field(causes)
        body["causes"] = [cause._asdict() for cause in causes]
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
            cause = Cause(error.field, error.path, str(error))
            return problem(error.status, error.code, f"{cause.field}: {cause.text}", [cause])
        case exceptions.ValidationError():
            causes = _list_causes(error.detail)
            first_fields = list(_texts_by_field(causes).items())[:_MAX_FIELDS_IN_DETAIL]
            detail = " ".join(f"{name}: {texts[0]}" for name, texts in first_fields)
            return problem(400, "invalid", detail, causes)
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
    """Flatten DRF's nested errors to one list of texts for each top-level field."""
    return _texts_by_field(_list_causes(detail))


def _texts_by_field(causes: Iterable[Cause]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for cause in causes:
        texts.setdefault(cause.field, []).append(cause.text)
    return texts


def _list_causes(detail: Any) -> list[Cause]:
    """Flatten DRF's nested errors. Those of no field go under `body`."""
    if not isinstance(detail, dict):
        detail = {api_settings.NON_FIELD_ERRORS_KEY: detail}
    causes: list[Cause] = []
    for name, nested_errors in detail.items():
        field = "body" if name == api_settings.NON_FIELD_ERRORS_KEY else name
        causes += _walk_errors(field, (), nested_errors)
    return causes


def _walk_errors(field: str, path: tuple[int | str, ...], detail: Any) -> Iterator[Cause]:
    if isinstance(detail, dict):
        for key, value in detail.items():
            inner_path = path if key == api_settings.NON_FIELD_ERRORS_KEY else (*path, key)
            yield from _walk_errors(field, inner_path, value)
    elif isinstance(detail, list):
        for position, value in enumerate(detail):
            inner_path = (*path, position) if isinstance(value, dict) else path
            yield from _walk_errors(field, inner_path, value)
    else:
        yield Cause(field, path, str(detail))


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
