"""The pages of hosts, as their owners and their borrowers see them."""

from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone

from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Host
from reservations.services.accounting import telemetry
from reservations.services.hosts import host_records, host_search, paused_tasks
from reservations.services.lent_time import availability
from reservations.web import charts
from reservations.web.owners import gpu_states, lent_calendar
from reservations.web.paging import Page

_PAGE_SIZE = 25
_LOOK_AHEAD = timedelta(days=14)
_SHOWN_RESERVATIONS = 15
_SHOWN_EVENTS = 10


def get_managed_host_or_404(request: HttpRequest, pk: str) -> Host:
    return get_object_or_404(access.managed_hosts(user_of(request)), pk=pk)


@login_required
def host_list(request: HttpRequest) -> HttpResponse:
    hosts = host_search.with_windows(access.hosts(user_of(request)))
    page = Page(request, hosts, _PAGE_SIZE)
    now = timezone.now()
    rows = [(host, _next_stretch(host, now)) for host in page]
    return render(request, "web/owners/hosts.html", {"page": page, "rows": rows})


def _next_stretch(host: Host, now: datetime) -> availability.Stretch | None:
    stretches = availability.stretches(host, now, now + _LOOK_AHEAD)
    return stretches[0] if stretches else None


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    host = get_object_or_404(host_search.with_windows(access.hosts(user)), pk=pk)
    is_manager = access.manages(user, host)
    context: dict[str, Any] = {
        "host": host,
        "lent_calendar": lent_calendar.build_calendar(host),
        "is_visitor": not is_manager,
    }
    if is_manager:
        pauses = list(paused_tasks.on_host(host))
        context |= {
            "pauses": pauses,
            "paused_mib": sum(pause.held_mib for pause in pauses),
            "states": gpu_states.load_states([host], timezone.now())[host],
            "spans": list(telemetry.SPANS),
            "uses": host_records.current_and_coming_reservations(host)[:_SHOWN_RESERVATIONS],
            "events": host_records.events(host)[:_SHOWN_EVENTS],
        }
    return render(request, "web/owners/host.html", context)


@login_required
def readings(request: HttpRequest, pk: str) -> JsonResponse:
    host = get_managed_host_or_404(request, pk)
    period = telemetry.SPANS.get(request.GET.get("span", "hour"))
    if period is None:
        raise Http404
    now = timezone.now()
    return charts.readings_response(list(host.gpus.all()), now - period, now)
