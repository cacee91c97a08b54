"""The timeline page, which draws GPUs against time. Of other people's reservations, it shows only the time."""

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
from reservations.services.hosts import host_search
from reservations.services.lent_time import free_gpus, timeline_bars
from reservations.services.lent_time.timeline_bars import Bar
from reservations.web import local_time
from reservations.web.borrowers.timeline_forms import SlotForm, TimelineFilterForm
from reservations.web.paging import Page

_HOSTS_ON_A_PAGE = 12
_MAX_TITLE_LENGTH = 80


@login_required
def timeline(request: HttpRequest) -> HttpResponse:
    filter_form, page = _filter_hosts(request)
    slot_form = SlotForm(None, access.hosts(user_of(request)))
    context = {"filter_form": filter_form, "page": page, "form": slot_form}
    return render(request, "web/borrowers/timeline.html", context)


@login_required
def choose_slot(request: HttpRequest) -> HttpResponse:
    """Lead from a host and a time to the booking page."""
    form = SlotForm(request.GET or None, access.hosts(user_of(request)))
    if form.is_valid():
        query = form.booking_query(is_hold="hold" in request.GET)
        return redirect(reverse("book", query=query))
    return render(request, "web/borrowers/slot.html", {"form": form})


@login_required
def calendar_data(request: HttpRequest) -> JsonResponse:
    """Send the timeline's rows and bars in the form that EventCalendar draws: as resources and events."""
    user = user_of(request)
    filter_form, page = _filter_hosts(request)
    hosts = page.rows
    shown_span = filter_form.span
    future_span = Span(max(timezone.now().timestamp(), shown_span.start), shown_span.end)
    shown_gpu_ids = host_search.gpu_ids_on_hosts(filter_form.gpus, hosts)
    cards = [card for card in free_gpus.cards(hosts, future_span) if card.gpu.pk in shown_gpu_ids]
    bars_by_gpu = timeline_bars.load_bars(user, hosts, shown_span)
    task_names = timeline_bars.load_task_names(bars_by_gpu)

    resources = []
    events = []
    for card in cards:
        gpu = card.gpu
        bars = bars_by_gpu.get((gpu.host_id, gpu.uuid), [])
        resources.append(_gpu_resource(user, gpu))
        events += [_lent_event(gpu, span) for span in card.lent]
        events += [_bar_event(gpu, bar, task_names) for bar in bars]
    return JsonResponse({"resources": resources, "events": events})


def _filter_hosts(request: HttpRequest) -> tuple[TimelineFilterForm, Page[Host]]:
    """Return the request's filter, and a page of the hosts that have a GPU which passes it."""
    hosts = access.hosts(user_of(request))
    filter_form = TimelineFilterForm(request.GET, hosts)
    matching_hosts = host_search.having_any_gpu(hosts, filter_form.gpus)
    return filter_form, Page(request, host_search.with_windows(matching_hosts), _HOSTS_ON_A_PAGE)


def _gpu_resource(user: User, gpu: Gpu) -> dict[str, Any]:
    properties = {
        "host": gpu.host.pk,
        "model": gpu.model,
        "index": gpu.index,
        "hasTwins": any(other.model == gpu.model and other != gpu for other in gpu.host.gpus.all()),
        "kind": f"{gpu.kind}, {describe_mib(gpu.memory_mib)}" if gpu.memory_mib else gpu.kind,
        "trouble": _gpu_trouble(gpu),
        "mayHold": f"hold {user.pk}" in gpu.host.features,
    }
    return {"id": gpu.pk, "title": _gpu_title(gpu), "extendedProps": properties}


def _gpu_trouble(gpu: Gpu) -> str:
    if gpu.is_broken:
        return "broken"
    return "" if gpu.host.online else "offline"


def _gpu_title(gpu: Gpu) -> str:
    return f"{gpu.host.name} \N{MIDDLE DOT} GPU {gpu.index}"


def _lent_event(gpu: Gpu, span: Span) -> dict[str, Any]:
    return _event(gpu, span, css_class="lent") | {"display": "background"}


def _bar_event(gpu: Gpu, bar: Bar, task_names: dict[str, str]) -> dict[str, Any]:
    event = _event(gpu, bar, css_class="own" if bar.is_own else "busy")
    title = task_names.get(bar.task_id, "Your tasks") if bar.is_own else "Busy"
    url = reverse("task", args=[bar.task_id]) if bar.task_id else ""
    return event | {"title": title[:_MAX_TITLE_LENGTH], "extendedProps": {"url": url, "gpu": _gpu_title(gpu)}}


def _event(gpu: Gpu, span: Span | Bar, *, css_class: str) -> dict[str, Any]:
    return {
        "resourceId": gpu.pk,
        "start": _wall_clock_time(span.start),
        "end": _wall_clock_time(span.end),
        "className": css_class,
    }


def _wall_clock_time(timestamp: float) -> str:
    """EventCalendar knows no time zones, so it gets the viewer's wall-clock time."""
    return f"{local_time.from_timestamp(timestamp):%Y-%m-%dT%H:%M:%S}"
