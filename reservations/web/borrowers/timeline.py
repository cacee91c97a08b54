"""GPUs against time. Of other people's reservations it tells only that the time is taken."""

from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from gputide.core.spans import Span
from gputide.core.units import describe_mib
from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Gpu, Host, User
from reservations.services.base.clock import instant
from reservations.services.hosts import host_search
from reservations.services.lent_time import free_gpus, timeline_bars
from reservations.web.borrowers.timeline_forms import SlotForm, ViewForm
from reservations.web.paging import Page

_HOSTS_ON_A_PAGE = 12


def _view(request: HttpRequest) -> tuple[ViewForm, Page[Host]]:
    hosts = access.hosts(user_of(request))
    view = ViewForm(request.GET, hosts)
    return view, Page(
        request,
        host_search.with_windows(host_search.having_any_gpu(hosts, view.gpus)),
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
    shown = host_search.gpu_ids_on_hosts(view.gpus, page.rows)
    coming = Span(max(now, view.span.start), view.span.end)
    cards = [card for card in free_gpus.cards(page.rows, coming) if card.gpu.pk in shown]
    bars = timeline_bars.load_bars(user, page.rows, view.span)
    names = timeline_bars.load_task_names(bars)
    events = []
    for card in cards:
        gpu = card.gpu
        events += [_event(gpu, span, "lent", display="background") for span in card.lent]
        for bar in bars.get((gpu.host_id, gpu.uuid), []):
            title = names.get(bar.task_id, "Your tasks")[:80] if bar.is_own else "Busy"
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


def _event(gpu: Gpu, time: Span | timeline_bars.Bar, kind: str, **more: object) -> dict[str, Any]:
    start, end = (f"{timezone.localtime(instant(edge)):%Y-%m-%dT%H:%M:%S}" for edge in (time.start, time.end))
    return {"resourceId": gpu.pk, "start": start, "end": end, "className": kind, **more}
