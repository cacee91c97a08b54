"""What a host fetches to install or upgrade its agent. None of it needs an agent's secret."""

import shlex

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from gputide.core.agent_version import agent_version
from gputide.core.connection_variables import CONNECTION_VARIABLES
from gputide.core.protocol import ServedAgent
from reservations.api.authentication import bearer_token
from reservations.api.hosts import server_url
from reservations.api.problems import problem
from reservations.services.agents import agent_wheel
from reservations.services.hosts import registration

WHEEL_NAME = agent_wheel.NAME


@require_safe
def script(request: HttpRequest) -> HttpResponse:
    context = {
        "server": shlex.quote(server_url(request)),
        "wheel": WHEEL_NAME,
        "kept_variables": " ".join([*CONNECTION_VARIABLES, "GPUTIDE_JOIN_TOKEN"]),
    }
    return render(request, "install.sh", context, content_type="text/plain; charset=utf-8")


@require_safe
def wheel(request: HttpRequest) -> HttpResponse:
    return HttpResponse(agent_wheel.build(), content_type="application/zip")


@require_safe
def served_agent(request: HttpRequest) -> HttpResponse:
    served = ServedAgent(agent_version(), WHEEL_NAME)
    return HttpResponse(msgspec.json.encode(served), content_type="application/json")


@require_safe
def join_token(request: HttpRequest) -> HttpResponse:
    """Says whether a join token would work, without spending it."""
    if registration.is_join_token(bearer_token(request)):
        return HttpResponse(status=204)
    return problem(403, "bad_join_token", registration.BAD_JOIN_TOKEN)
