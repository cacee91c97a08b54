"""Adding a host, what it offers and to whom, and removing it."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import HostBodySerializer
from reservations.api.hosts import install_command, joining
from reservations.models import Host
from reservations.services.hosts import registration
from reservations.web.forms import Form, posted
from reservations.web.owners.hosts import ask, is_agreed, managed
from reservations.web.owners.setup_forms import NameForm, SettingsForm


@login_required
@never_cache
def add(request: HttpRequest) -> HttpResponse:
    form = NameForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            return _joining(
                request,
                *registration.add(user_of(request), **validated(HostBodySerializer, form.cleaned_data, request)),
            )
    return render(request, "web/owners/add_host.html", {"form": form})


@login_required
@never_cache
def agent(request: HttpRequest, pk: str) -> HttpResponse:
    host = managed(request, pk)
    if "rejoin" in request.POST:
        return _joining(request, host, registration.renew_join_token(user_of(request), host))
    if request.method == "POST":
        registration.ask_for_self_test(user_of(request), host)
        return redirect("host_agent", pk)
    context = {"host": host, "upgrade_command": install_command(request, "--keep-options")}
    return render(request, "web/owners/agent.html", context)


def _joining(request: HttpRequest, host: Host, token: str) -> HttpResponse:
    registration.ask_for_self_test(user_of(request), host)
    return render(request, "web/owners/agent.html", {"host": managed(request, host.pk), **joining(request, token)})


@login_required
def settings(request: HttpRequest, pk: str) -> HttpResponse:
    user, host = user_of(request), managed(request, pk)
    form = SettingsForm(posted(request), user, host)
    if form.is_valid():
        with form.showing_refusals():
            if changes := validated(HostBodySerializer, form.changes(), request, partial=True):
                _, affected = registration.update(user, host, dry_run=True, **changes)
                if not is_agreed(request, affected):
                    return ask(request, host, affected, "Save the settings")
                registration.update(user, host, **changes)
            messages.success(request, "The settings are saved.")
            return redirect("lend_weekly" if host.is_new else "host_settings", pk)
    return render(request, "web/owners/settings.html", {"host": host, "form": form})


@login_required
def remove(request: HttpRequest, pk: str) -> HttpResponse:
    host, form = managed(request, pk), Form(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            registration.remove(user_of(request), host)
            messages.success(request, f"{host} is removed.")
            return redirect("dashboard")
    return render(request, "web/owners/remove.html", {"host": host, "form": form})
