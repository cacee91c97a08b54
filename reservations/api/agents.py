"""The routes under /agent/v1/. `gputide.core.protocol` defines their messages."""

from collections.abc import Callable
from functools import wraps
from typing import IO, TypeVar, cast

import msgspec
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_safe

from gputide.core import protocol
from gputide.core.agent_version import agent_version
from gputide.core.errors import InputError
from reservations import longpoll
from reservations.api import downloads, installer
from reservations.api.authentication import bearer_token
from reservations.api.parsing import content_length
from reservations.api.problems import handle_exception, problem
from reservations.models import Host
from reservations.services.agents import agent_wheel, heartbeats, instances, leaving
from reservations.services.attempts import finishing, grants
from reservations.services.base.errors import Refused
from reservations.services.files import inputs, logs, outputs
from reservations.services.hosts import registration

View = Callable[..., HttpResponseBase]
MessageT = TypeVar("MessageT", bound=protocol.Message)

_DOWNLOAD_BLOCK_BYTES = 256 * 1024
_MAX_NUMBER_DIGITS = 15
_MAX_INSTANCE_LENGTH = 64


def _agent_route(method: str) -> Callable[[View], View]:
    """Allow one HTTP method on a view, and turn its refusals into problem documents."""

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


def _host_required(view: View) -> View:
    """Pass a view the host whose agent's secret the request carries."""

    @wraps(view)
    def wrapper(request: HttpRequest, **kwargs: str) -> HttpResponseBase:
        host = registration.find_by_agent_secret(bearer_token(request))
        if host is None:
            detail = "The server no longer knows this agent: its host was removed or joined anew."
            return problem(401, "bad_token", detail)
        return view(request, host, **kwargs)

    return wrapper


def _serving_agent_required(view: View) -> View:
    """Do the same, and refuse an agent other than the one that serves the host."""

    @_host_required
    @wraps(view)
    def wrapper(request: HttpRequest, host: Host, **kwargs: str) -> HttpResponseBase:
        instances.require_admitted(host, _instance(request))
        return view(request, host, **kwargs)

    return wrapper


def _instance(request: HttpRequest) -> str:
    return request.headers.get(protocol.INSTANCE_HEADER, "")[:_MAX_INSTANCE_LENGTH]


def _read_message(request: HttpRequest, message_type: type[MessageT]) -> MessageT:
    try:
        return msgspec.json.decode(request.body, type=message_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None


def _query_number(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "0")
    if not text.isdecimal() or len(text) > _MAX_NUMBER_DIGITS:
        raise InputError(f"{name} must be a whole number.")
    return int(text)


def _reply(message: object = None) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(message or {}), content_type="application/json")


@require_safe
def served_agent(request: HttpRequest) -> HttpResponse:
    """Say which version of the agent this server hands out."""
    return _reply(protocol.ServedAgent(agent_version(), agent_wheel.NAME))


@_agent_route("POST")
def join(request: HttpRequest) -> HttpResponse:
    host = registration.join(_read_message(request, protocol.Join))
    return _reply(protocol.Joined(host.pk, host.name))


@_agent_route("POST")
@_host_required
def heartbeat(request: HttpRequest, host: Host) -> HttpResponse:
    report = _read_message(request, protocol.HostReport)
    instances.admit(host, _instance(request), report.hostname)
    return _reply(heartbeats.heartbeat(host, report))


@_agent_route("POST")
@_serving_agent_required
def leave(request: HttpRequest, host: Host) -> HttpResponse:
    leaving.leave(host.pk, _read_message(request, protocol.Leave).cause)
    return _reply()


@_agent_route("GET")
@_serving_agent_required
def version(request: HttpRequest, host: Host) -> HttpResponse:
    """Answer as soon as the host's version differs from the one that the agent has seen."""
    response = _reply(protocol.Version(host.version))
    if host.version == _query_number(request, "seen"):
        # The agent asks again at once, so it learns of a change even if the wake-up was lost.
        longpoll.defer(response, host.channel, _query_number(request, "wait"), may_be_stale=True)
    return response


@_agent_route("GET")
@_serving_agent_required
def input_file(request: HttpRequest, host: Host, token: str, upload_id: str) -> FileResponse:
    upload = inputs.for_attempt(host.pk, token, upload_id)
    file = upload.file.open()
    file.seek(min(_query_number(request, "offset"), file.size))
    response = FileResponse(file)
    response.block_size = _DOWNLOAD_BLOCK_BYTES
    return response


@_agent_route("GET")
@_serving_agent_required
def saved_files(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    """Send the files that the earlier pieces of a resumable task have saved."""
    return downloads.tar(outputs.saved_folder(host.pk, token))


@_agent_route("GET")
@_serving_agent_required
def dependency_outputs(request: HttpRequest, host: Host, token: str) -> StreamingHttpResponse:
    """Send the outputs of the tasks that this task depends on."""
    return downloads.tar(outputs.outputs_of_earlier_tasks(host.pk, token))


@_agent_route("POST")
@_serving_agent_required
def grant(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    grant_request = _read_message(request, protocol.GrantRequest)
    return _reply(grants.issue(host.pk, token, grant_request.gpu_uuids))


@_agent_route("PUT")
@_serving_agent_required
def receive_log(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    logs.receive(host.pk, token, _query_number(request, "offset"), request.body)
    return _reply()


@_agent_route("PUT")
@_serving_agent_required
def receive_outputs(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    body_stream = cast(IO[bytes], request)
    outputs.receive(host.pk, token, body_stream, content_length(request))
    return _reply()


@_agent_route("POST")
@_serving_agent_required
def finish(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    finishing.finish(host.pk, token, _read_message(request, protocol.Finish))
    return _reply()


urlpatterns = [
    path("install", installer.script),
    path(agent_wheel.NAME, installer.wheel),
    path("served-agent", served_agent),
    path("join-token", installer.check_join_token),
    path("join", join),
    path("heartbeat", heartbeat),
    path("leave", leave),
    path("version", version),
    path("attempts/<token>/inputs/<upload_id>", input_file),
    path("attempts/<token>/saved", saved_files),
    path("attempts/<token>/handed-down", dependency_outputs),
    path("attempts/<token>/grant", grant),
    path("attempts/<token>/log", receive_log),
    path("attempts/<token>/outputs", receive_outputs),
    path("attempts/<token>/finish", finish),
]
