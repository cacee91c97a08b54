"""The pages for adding a host, connecting its agent, changing its settings and removing it."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import HostBodySerializer
from reservations.api.links import install_command, join_instructions
from reservations.models import Host
from reservations.services.hosts import registration
from reservations.web.forms import Form, posted
from reservations.web.owners.confirmation import ask_to_confirm, is_confirmed
from reservations.web.owners.hosts import get_managed_host_or_404
from reservations.web.owners.setup_forms import NameForm, SettingsForm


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
    return render(request, "web/owners/agent.html", context)


def _show_join_instructions(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    """Show how to join, and ask for a self-test, which the agent runs once it has joined."""
    registration.ask_for_self_test(user_of(request), host)
    reloaded_host = get_managed_host_or_404(request, host.pk)
    return render(request, "web/owners/agent.html", {"host": reloaded_host, **join_instructions(request, token)})


@login_required
def settings(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    host = get_managed_host_or_404(request, pk)
    form = SettingsForm(posted(request), user, host)
    if form.is_valid():
        with form.showing_refusals():
            changes = validated(HostBodySerializer, form.api_body(), request, partial=True)
            if changes:
                _, affected = registration.update(user, host, dry_run=True, **changes)
                if not is_confirmed(request, affected):
                    return ask_to_confirm(request, host, affected, "Save the settings")
                registration.update(user, host, **changes)
            messages.success(request, "The settings are saved.")
            return redirect("lend_weekly" if host.is_new else "host_settings", pk)
    return render(request, "web/owners/settings.html", {"host": host, "form": form})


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
