"""Hosts and their telemetry."""

from datetime import timedelta
from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.host_serializers import HostBodySerializer
from reservations.api.hosts import joining
from reservations.models import Host
from reservations.services import hosts, lent, telemetry
from reservations.web.host_forms import AddHostForm, OfferForm, WindowForm

_SHOWN_AHEAD = timedelta(days=14)


def managed(request: HttpRequest, pk: str) -> Host:
    return get_object_or_404(access.managed_hosts(user_of(request)), pk=pk)


@login_required
@never_cache
def host_list(request: HttpRequest) -> HttpResponse:
    user, form = user_of(request), AddHostForm(request.POST or None)
    if form.is_valid():
        with form.showing_refusals():
            host, token = hosts.add(user, **validated(HostBodySerializer, form.cleaned_data, request))
            return render(request, "web/join.html", {"host": host, **joining(request, token)})
    now = timezone.now()
    rows = [
        (host, next(iter(lent.stretches(host, now, now + _SHOWN_AHEAD)), None))
        for host in access.hosts(user).prefetch_related("windows").order_by("name")
    ]
    return render(request, "web/hosts.html", {"rows": rows, "form": form})


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    return host_page(request, get_object_or_404(access.hosts(user_of(request)), pk=pk))


def host_page(request: HttpRequest, host: Host, **forms: Any) -> HttpResponse:
    now, numbers = timezone.now(), {gpu.uuid: str(gpu.index) for gpu in host.gpus.all()}
    stretches = lent.stretches(host, now, now + _SHOWN_AHEAD)
    context: dict[str, Any] = {
        "host": host,
        "stretches": [(row, ", ".join(map(numbers.__getitem__, row.gpu_uuids))) for row in stretches[:14]],
    }
    if access.manages(user_of(request), host):
        context |= {
            "manages": True,
            "spans": list(telemetry.SPANS),
            "windows": [
                (window, ", ".join(numbers[uuid] for uuid in window.gpu_uuids or ()))
                for window in host.windows.order_by("created_at")
            ],
            "uses": host.reservations.select_related("task__user").order_by("-starts_at")[:15],
            "events": host.events.all()[:10],
            "window_form": WindowForm(host),
            "offer_form": OfferForm.of(host),
        }
    return render(request, "web/host.html", context | forms)


@login_required
def charts(request: HttpRequest, pk: str) -> JsonResponse:
    """In uPlot's columns."""
    host, span = managed(request, pk), request.GET.get("span", "hour")
    if span not in telemetry.SPANS:
        raise Http404
    found = telemetry.series(host, span, timezone.now())
    gpus = [f"{gpu.index}{' (simulated)' * gpu.simulated}" for gpu in host.gpus.all()]
    return JsonResponse({"times": found.times, "gpus": gpus, **found.readings})


@login_required
@require_POST
def offer(request: HttpRequest, pk: str) -> HttpResponse:
    host = managed(request, pk)
    form = OfferForm.of(host, request.POST)
    if form.is_valid():
        with form.showing_refusals():
            changes = validated(HostBodySerializer, form.cleaned_data, request, partial=True)
            hosts.update(user_of(request), host, **changes)
            messages.success(request, "The offer is saved.")
            return redirect("host", pk)
    return host_page(request, host, offer_form=form)


@login_required
@require_POST
@never_cache
def renew_join_token(request: HttpRequest, pk: str) -> HttpResponse:
    host = managed(request, pk)
    token = hosts.renew_join_token(user_of(request), host)
    return render(request, "web/join.html", {"host": host, **joining(request, token)})
