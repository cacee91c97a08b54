"""GPUs against time. Of other people's reservations it tells only that the time is taken."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.contrib.auth.decorators import login_required
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from gputide.core.spans import Span
from gputide.core.units import MINUTE, describe_mib
from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Gpu, Host, Reservation, Task, User
from reservations.services.base.clock import instant
from reservations.services.lent_time import free_gpus
from reservations.web.borrowers.timeline_forms import SlotForm, ViewForm
from reservations.web.paging import Page

_HOSTS_ON_A_PAGE = 12
_NARROWEST_SHARE = 1 / 200


class Bar(NamedTuple):
    start: float
    end: float
    is_own: bool
    task_id: str
    """Empty for someone else's, and for several short ones."""


def _view(request: HttpRequest) -> tuple[ViewForm, Page[Host]]:
    hosts = access.hosts(user_of(request))
    view = ViewForm(request.GET, hosts)
    return view, Page(
        request,
        hosts.filter(pk__in=view.gpus.values("host")).order_by("name").prefetch_related("windows"),
        _HOSTS_ON_A_PAGE,
    )


@login_required
def timeline(request: HttpRequest) -> HttpResponse:
    view, page = _view(request)
    context = {"view": view, "page": page, "form": SlotForm(None, access.hosts(user_of(request)))}
    return render(request, "web/borrowers/timeline.html", context)


@login_required
def slot(request: HttpRequest) -> HttpResponse:
    form = SlotForm(request.GET or None, access.hosts(user_of(request)))
    if form.is_valid():
        return redirect(reverse("book", query=form.booking(is_hold="hold" in request.GET)))
    return render(request, "web/borrowers/slot.html", {"form": form})


@login_required
def rows(request: HttpRequest) -> JsonResponse:
    """For EventCalendar, which knows no zones and so gets the viewer's wall-clock time."""
    user, (view, page), now = user_of(request), _view(request), timezone.now().timestamp()
    shown = set(view.gpus.filter(host__in=page.rows).values_list("pk", flat=True))
    coming = Span(max(now, view.span.start), view.span.end)
    cards = [card for card in free_gpus.cards(page.rows, coming) if card.gpu.pk in shown]
    bars = _bars(user, page.rows, view.span)
    named = {bar.task_id for row in bars.values() for bar in row}
    names = {
        task.pk: str(task)[:80] for task in Task.objects.filter(pk__in=named).select_related("program", "resources")
    }
    events = []
    for card in cards:
        gpu = card.gpu
        events += [_event(gpu, span, "lent", display="background") for span in card.lent]
        for bar in bars[gpu.host_id, gpu.uuid]:
            title = names.get(bar.task_id, "Your tasks") if bar.is_own else "Busy"
            url = reverse("task", args=[bar.task_id]) if bar.task_id else ""
            more = {"url": url, "gpu": _name(gpu)}
            events.append(_event(gpu, bar, "own" if bar.is_own else "busy", title=title, extendedProps=more))
    return JsonResponse({"resources": [_resource(user, card.gpu) for card in cards], "events": events})


def _resource(user: User, gpu: Gpu) -> dict[str, Any]:
    host, memory = gpu.host, f", {describe_mib(gpu.memory_mib)}" if gpu.memory_mib else ""
    facts = {
        "host": host.pk,
        "model": gpu.model,
        "kind": gpu.kind + memory,
        "trouble": "broken" if gpu.is_broken else "" if host.online else "offline",
        "mayHold": f"hold {user.pk}" in host.features,
    }
    return {"id": gpu.pk, "title": _name(gpu), "extendedProps": facts}


def _name(gpu: Gpu) -> str:
    return f"{gpu.host.name} \N{MIDDLE DOT} GPU {gpu.index}"


def _event(gpu: Gpu, time: Span | Bar, kind: str, **more: object) -> dict[str, Any]:
    start, end = (f"{timezone.localtime(instant(edge)):%Y-%m-%dT%H:%M:%S}" for edge in (time.start, time.end))
    return {"resourceId": gpu.pk, "start": start, "end": end, "className": kind, **more}


def _bars(user: User, hosts: Sequence[Host], within: Span) -> dict[tuple[str, str], list[Bar]]:
    """By host and GPU."""
    found = Reservation.objects.filter(
        Q(stage__in=Reservation.OCCUPYING) | Q(ended_at__gt=instant(within.start)),
        host__in=hosts,
        is_standby=False,  # its time is there to be booked
        kill_by__gt=instant(within.start),
        starts_at__lt=instant(within.end),
    )
    columns = "host", "gpu_uuids", "user", "task", "starts_at", "stop_by", "ended_at"
    bars = defaultdict(list)
    for host_id, uuids, user_id, task_id, start, stop, end in found.order_by("starts_at").values_list(*columns):
        is_own = user_id == user.pk
        for uuid in uuids:
            bars[host_id, uuid].append(Bar(start.timestamp(), (end or stop).timestamp(), is_own, task_id * is_own))
    narrowest = (within.end - within.start) * _NARROWEST_SHARE
    return defaultdict(list, {key: list(_joined(row, narrowest)) for key, row in bars.items()})


def _joined(bars: list[Bar], narrowest: float) -> Iterator[Bar]:
    """Neighbours become one, unless they are the viewer's and wide enough to be told apart."""
    last = bars[0]
    for bar in bars[1:]:
        is_narrow = bar.end - bar.start < narrowest and (last.end - last.start < narrowest or not last.task_id)
        if bar.is_own == last.is_own and bar.start < last.end + MINUTE and (is_narrow or not bar.is_own):
            last = Bar(last.start, max(last.end, bar.end), bar.is_own, "")
        else:
            yield last
            last = bar
    yield last
