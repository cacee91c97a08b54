"""Hosts, as their owners and their borrowers see them."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone

from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Host, Task
from reservations.services.accounting import telemetry
from reservations.services.hosts import host_records, host_search
from reservations.services.lent_time import availability
from reservations.web import charts
from reservations.web.owners import gpu_states, lent_calendar
from reservations.web.paging import Page

_SHOWN_AHEAD = timedelta(days=14)
_PAGE_SIZE = 25


def managed(request: HttpRequest, pk: str) -> Host:
    return get_object_or_404(access.managed_hosts(user_of(request)), pk=pk)


def is_agreed(request: HttpRequest, affected: Sequence[Task]) -> bool:
    """The owner has been shown every task that the change would affect."""
    return {task.pk for task in affected} <= set(request.POST.getlist("seen"))


def ask(request: HttpRequest, host: Host, affected: Sequence[Task], action: str) -> HttpResponse:
    """A page that sends the same request again."""
    posted = [(name, value) for name, values in request.POST.lists() for value in values]
    context = {"host": host, "affected": affected, "action": action, "posted": posted}
    return render(request, "web/owners/confirm.html", context)


@login_required
def host_list(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    page = Page(request, host_search.with_windows(access.hosts(user_of(request))), _PAGE_SIZE)
    rows = [(host, next(iter(availability.stretches(host, now, now + _SHOWN_AHEAD)), None)) for host in page]
    return render(request, "web/owners/hosts.html", {"page": page, "rows": rows})


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    host = get_object_or_404(host_search.with_windows(access.hosts(user)), pk=pk)
    context: dict[str, Any] = {
        "host": host,
        "outlook": lent_calendar.of(host),
        "is_visitor": not access.manages(user, host),
    }
    if not context["is_visitor"]:
        context |= {
            "states": gpu_states.of([host], timezone.now())[host],
            "spans": list(telemetry.SPANS),
            "uses": host_records.current_and_coming_reservations(host)[:15],
            "events": host_records.events(host)[:10],
        }
    return render(request, "web/owners/host.html", context)


@login_required
def readings(request: HttpRequest, pk: str) -> JsonResponse:
    host, now = managed(request, pk), timezone.now()
    if (span := telemetry.SPANS.get(request.GET.get("span", "hour"))) is None:
        raise Http404
    return charts.readings(list(host.gpus.all()), now - span, now)
