"""What a host fetches to install or upgrade its agent. None of it needs an agent's secret."""

import shlex

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from gputide.core.connection_variables import CONNECTION_VARIABLES
from reservations.api.authentication import bearer_token
from reservations.api.links import server_url
from reservations.api.problems import problem
from reservations.services.agents import agent_wheel
from reservations.services.hosts import registration


@require_safe
def script(request: HttpRequest) -> HttpResponse:
    context = {
        "server": shlex.quote(server_url(request)),
        "wheel": agent_wheel.NAME,
        "kept_variables": " ".join([*CONNECTION_VARIABLES, "GPUTIDE_JOIN_TOKEN"]),
    }
    return render(request, "install.sh", context, content_type="text/plain; charset=utf-8")


@require_safe
def wheel(request: HttpRequest) -> HttpResponse:
    return HttpResponse(agent_wheel.build(), content_type="application/zip")


@require_safe
def check_join_token(request: HttpRequest) -> HttpResponse:
    """Say whether a join token would work, without using it up."""
    if registration.is_join_token(bearer_token(request)):
        return HttpResponse(status=204)
    return problem(403, "bad_join_token", registration.BAD_JOIN_TOKEN)
