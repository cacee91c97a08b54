"""What all routes for agents share: checking who calls, reading messages, and replying."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

import msgspec
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from gputide.core import protocol
from gputide.core.errors import InputError
from reservations.api.authentication import bearer_token
from reservations.api.problems import handle_exception, problem
from reservations.models import Host
from reservations.services.agents import instances
from reservations.services.base.errors import Refused
from reservations.services.hosts import registration

View = Callable[..., HttpResponseBase]
MessageT = TypeVar("MessageT", bound=protocol.Message)

_MAX_NUMBER_DIGITS = 15
_MAX_INSTANCE_LENGTH = 64


def agent_route(method: str) -> Callable[[View], View]:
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


def host_required(view: View) -> View:
    """Pass a view the host whose agent's secret the request carries."""

    @wraps(view)
    def wrapper(request: HttpRequest, **kwargs: str) -> HttpResponseBase:
        host = registration.find_by_agent_secret(bearer_token(request))
        if host is None:
            detail = "The server no longer knows this agent: its host was removed or joined anew."
            return problem(401, "bad_token", detail)
        return view(request, host, **kwargs)

    return wrapper


def serving_agent_required(view: View) -> View:
    """Do the same, and refuse an agent other than the one that serves the host."""

    @host_required
    @wraps(view)
    def wrapper(request: HttpRequest, host: Host, **kwargs: str) -> HttpResponseBase:
        instances.require_admitted(host, instance_of(request))
        return view(request, host, **kwargs)

    return wrapper


def instance_of(request: HttpRequest) -> str:
    return request.headers.get(protocol.INSTANCE_HEADER, "")[:_MAX_INSTANCE_LENGTH]


def read_message(request: HttpRequest, message_type: type[MessageT]) -> MessageT:
    try:
        return msgspec.json.decode(request.body, type=message_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None


def query_number(request: HttpRequest, name: str) -> int:
    text = request.GET.get(name, "0")
    if not text.isdecimal() or len(text) > _MAX_NUMBER_DIGITS:
        raise InputError(f"{name} must be a whole number.")
    return int(text)


def reply(message: object = None) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(message or {}), content_type="application/json")
