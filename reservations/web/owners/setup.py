"""The pages for adding a host, connecting its agent, changing its settings or its owner, and removing it."""

from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import HostBodySerializer, HostChangeSerializer
from reservations.api.links import install_command, join_instructions
from reservations.models import Host, Task
from reservations.services.hosts import registration
from reservations.web import new_secrets
from reservations.web.forms import Form, posted
from reservations.web.owners import affected_tasks
from reservations.web.owners.hosts import get_managed_host_or_404
from reservations.web.owners.setup_forms import HandOverForm, NameForm, SettingsForm


@login_required
@never_cache
def add(request: HttpRequest) -> HttpResponse:
    form = NameForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            body = validated(HostBodySerializer, form.cleaned_data, request)
            host, token = registration.add(user_of(request), **body)
            return _show_join_instructions(request, host, token)
    return render(request, "web/owners/add_host.html", {"form": form})


@login_required
@never_cache
def agent(request: HttpRequest, pk: str) -> HttpResponse:
    """Show the state of the host's agent. A POST makes a new join token, or asks the agent for a self-test."""
    host = get_managed_host_or_404(request, pk)
    if "rejoin" in request.POST:
        token = registration.renew_join_token(user_of(request), host)
        return _show_join_instructions(request, host, token)
    if request.method == "POST":
        registration.ask_for_self_test(user_of(request), host)
        return redirect("host_agent", pk)
    context = {"host": host, "upgrade_command": install_command(request, "--keep-options")}
    token = new_secrets.find_secret(request)
    if token and registration.is_join_token(token):
        context |= join_instructions(request, token)
    return render(request, "web/owners/agent.html", context)


def _show_join_instructions(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    """Show how to join, and ask for a self-test, which the agent runs once it has joined."""
    registration.ask_for_self_test(user_of(request), host)
    return new_secrets.redirect_to_show(request, reverse("host_agent", args=[host.pk]), token)


@login_required
def settings(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    host = get_managed_host_or_404(request, pk)
    form = SettingsForm(posted(request), user, host)
    if form.is_valid():
        with form.showing_refusals():
            changes = validated(HostBodySerializer, form.api_body(), request, partial=True)
            if changes and (question := _update_or_ask(request, host, changes, action="Save the settings")):
                return question
            messages.success(request, "The settings are saved.")
            return redirect("lend_weekly" if host.is_new else "host_settings", pk)
    return render(request, "web/owners/settings.html", {"host": host, "form": form})


@login_required
def hand_over(request: HttpRequest, pk: str) -> HttpResponse:
    host = get_managed_host_or_404(request, pk)
    form = HandOverForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            changes = validated(HostChangeSerializer, form.cleaned_data, request, partial=True)
            if question := _update_or_ask(request, host, changes, action="Hand it over"):
                return question
            messages.success(request, f"{host} now belongs to {changes['owner']}.")
            return redirect("hosts")
    return render(request, "web/owners/hand_over.html", {"host": host, "form": form})


def _update_or_ask(request: HttpRequest, host: Host, changes: dict[str, Any], *, action: str) -> HttpResponse | None:
    """Change the host and return None, or return a page that first shows the tasks which would lose their places."""

    def update() -> list[Task]:
        _, displaced_tasks = registration.update(user_of(request), host, **changes)
        return displaced_tasks

    outcome = affected_tasks.apply_if_seen(request, update)
    if outcome.was_applied:
        return None
    words = {"question": f"{action}?", "consequence": f"{host} would no longer suit all of its bookings."}
    return affected_tasks.ask(request, host, outcome.affected, action=action, **words)


@login_required
def remove(request: HttpRequest, pk: str) -> HttpResponse:
    host = get_managed_host_or_404(request, pk)
    form = Form(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            registration.remove(user_of(request), host)
            messages.success(request, f"{host} is removed.")
            return redirect("dashboard")
    context = {"host": host, "form": form, "awaited": registration.tasks_with_results_on(host)}
    return render(request, "web/owners/remove.html", context)
