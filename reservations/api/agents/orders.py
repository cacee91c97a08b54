"""The routes by which an agent joins, gets its orders, and reports on its attempts."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from gputide.core import protocol
from gputide.core.agent_version import agent_version
from reservations import longpoll
from reservations.api.agents.common import (
    agent_route,
    host_required,
    instance_of,
    query_number,
    read_message,
    reply,
    serving_agent_required,
)
from reservations.models import Host
from reservations.services.agents import agent_wheel, heartbeats, instances, leaving
from reservations.services.attempts import finishing, grants
from reservations.services.files import logs
from reservations.services.hosts import registration


@require_safe
def served_agent(request: HttpRequest) -> HttpResponse:
    """Say which version of the agent this server hands out."""
    return reply(protocol.ServedAgent(agent_version(), agent_wheel.NAME))


@agent_route("POST")
def join(request: HttpRequest) -> HttpResponse:
    host = registration.join(read_message(request, protocol.Join))
    return reply(protocol.Joined(host.pk, host.name))


@agent_route("POST")
@host_required
def heartbeat(request: HttpRequest, host: Host) -> HttpResponse:
    report = read_message(request, protocol.HostReport)
    instances.admit(host, instance_of(request), report.hostname)
    return reply(heartbeats.heartbeat(host, report))


@agent_route("POST")
@serving_agent_required
def leave(request: HttpRequest, host: Host) -> HttpResponse:
    leaving.leave(host.pk, read_message(request, protocol.Leave).cause)
    return reply()


@agent_route("GET")
@serving_agent_required
def version(request: HttpRequest, host: Host) -> HttpResponse:
    """Answer as soon as the host's version differs from the one that the agent has seen."""
    response = reply(protocol.Version(host.version))
    if host.version == query_number(request, "seen"):
        # The agent asks again at once, so it learns of a change even if the wake-up was lost.
        longpoll.defer(response, host.channel, query_number(request, "wait"), may_be_stale=True)
    return response


@agent_route("POST")
@serving_agent_required
def grant(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    grant_request = read_message(request, protocol.GrantRequest)
    return reply(grants.issue(host.pk, token, grant_request.gpu_uuids))


@agent_route("PUT")
@serving_agent_required
def receive_log(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    logs.receive(host.pk, token, query_number(request, "offset"), request.body)
    return reply()


@agent_route("POST")
@serving_agent_required
def finish(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    finishing.finish(host.pk, token, read_message(request, protocol.Finish))
    return reply()
