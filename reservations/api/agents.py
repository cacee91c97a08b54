"""The routes under /agent/v1/. `gputide.core.protocol` defines their messages."""

from collections.abc import Callable
from functools import wraps
from typing import IO, Any, TypeVar, cast

import msgspec
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from gputide.core import protocol
from gputide.core.errors import InputError
from reservations import longpoll
from reservations.api import downloads, installer
from reservations.api.authentication import bearer_token
from reservations.api.problems import handle_exception, problem
from reservations.models import Host
from reservations.services.agents import heartbeats
from reservations.services.attempts import finishing, grants
from reservations.services.base.errors import Refused
from reservations.services.files import inputs, logs, outputs
from reservations.services.hosts import registration

View = Callable[..., HttpResponseBase]
M = TypeVar("M", bound=protocol.Message)

_DOWNLOAD_BLOCK_BYTES = 256 * 1024


def _route(method: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @csrf_exempt
        @require_http_methods([method])
        @wraps(view)
        def wrapper(request: HttpRequest, **kwargs: str) -> HttpResponseBase:
            try:
                return view(request, **kwargs)
            except (Refused, InputError) as error:
                return cast(HttpResponse, handle_exception(error, None))

        return wrapper

    return decorate


def _joined(view: View) -> View:
    @wraps(view)
    def wrapper(request: HttpRequest, **kwargs: str) -> HttpResponseBase:
        if host := registration.host_of(bearer_token(request)):
            return view(request, host, **kwargs)
        return problem(401, "bad_token", "The server no longer knows this agent: its host was removed or joined anew.")

    return wrapper


def _read(request: HttpRequest, kind: type[M]) -> M:
    try:
        return msgspec.json.decode(request.body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None


def _number(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "0")
    if not text.isdecimal() or len(text) > 15:
        raise InputError(f"{name} must be a whole number.")
    return int(text)


def _reply(message: Any = None) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(message or {}), content_type="application/json")


@_route("POST")
def join(request: HttpRequest) -> HttpResponse:
    host = registration.join(_read(request, protocol.Join))
    return _reply(protocol.Joined(host.pk, host.name))


@_route("POST")
@_joined
def heartbeat(request: HttpRequest, host: Host) -> HttpResponse:
    return _reply(heartbeats.heartbeat(host, _read(request, protocol.HostReport)))


@_route("GET")
@_joined
def version(request: HttpRequest, host: Host) -> HttpResponse:
    """Answers as soon as the host's version is not the one that the agent has seen."""
    response = _reply(protocol.Version(host.version))
    if host.version == _number(request, "seen"):
        longpoll.hold(response, host.channel, _number(request, "wait"))
    return response


@_route("GET")
@_joined
def input_file(request: HttpRequest, host: Host, token: str, upload_id: str) -> FileResponse:
    file = inputs.for_attempt(host.pk, token, upload_id).file.open()
    file.seek(min(_number(request, "offset"), file.size))
    response = FileResponse(file)
    response.block_size = _DOWNLOAD_BLOCK_BYTES
    return response


@_route("GET")
@_joined
def saved_folder(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    return downloads.tar(outputs.saved_folder(host.pk, token))


@_route("GET")
@_joined
def handed_down(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    return downloads.tar(outputs.handed_down(host.pk, token))


@_route("POST")
@_joined
def grant(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    return _reply(grants.issue(host.pk, token, _read(request, protocol.GrantRequest).gpu_uuids))


@_route("PUT")
@_joined
def log(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    logs.receive(host.pk, token, _number(request, "offset"), request.body)
    return _reply()


@_route("PUT")
@_joined
def output_files(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    outputs.receive(host.pk, token, cast(IO[bytes], request), int(request.headers.get("Content-Length") or 0))
    return _reply()


@_route("POST")
@_joined
def finish(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    finishing.finish(host.pk, token, _read(request, protocol.Finish))
    return _reply()


urlpatterns = [
    path("install", installer.script),
    path(installer.WHEEL_NAME, installer.wheel),
    path("served-agent", installer.served_agent),
    path("join-token", installer.join_token),
    path("join", join),
    path("heartbeat", heartbeat),
    path("version", version),
    path("attempts/<token>/inputs/<upload_id>", input_file),
    path("attempts/<token>/saved", saved_folder),
    path("attempts/<token>/handed-down", handed_down),
    path("attempts/<token>/grant", grant),
    path("attempts/<token>/log", log),
    path("attempts/<token>/outputs", output_files),
    path("attempts/<token>/finish", finish),
]
