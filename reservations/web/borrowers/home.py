"""The home page: which GPUs are free, and how the borrower's tasks and quota stand."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

import scheduler
from gputide.core.spans import Span
from reservations import access
from reservations.api.authentication import user_of
from reservations.models.hosts import model_of
from reservations.services.base.clock import instant
from reservations.services.hosts import host_search
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import demand
from reservations.services.quotas import quota_rules
from reservations.services.tasks import task_search

_EVENING = time(19)
_MORNING = time(8)
_SHOWN_UNENDED_TASKS = 5
_SHOWN_ENDED_TASKS = 3
_SHOWN_QUIET_TIMES = 3


@dataclass
class Supply:
    """How many GPUs of one kind are free, now and tonight."""

    kind: str
    memory_mib: int | None
    count: int = 0
    free_until: list[float] = field(default_factory=list)
    """For each GPU that is free now, the time until which it stays free."""
    seconds_tonight: list[float] = field(default_factory=list)
    """For each GPU that is free for some of the night, how long it is free."""

    @property
    def model(self) -> str:
        return model_of(self.kind)

    @property
    def gpu_seconds_tonight(self) -> float:
        return sum(self.seconds_tonight)

    @property
    def all_free_until(self) -> datetime:
        return instant(min(self.free_until))


@login_required
def home(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    now = timezone.now()
    night = _tonight(now)
    host_ids = host_search.host_ids(access.hosts(user))
    calendars = [
        calendar for calendar in fleet_cache.fleet(now) if calendar.host.id in host_ids and calendar.host.online
    ]
    tasks = task_search.overview(access.tasks(user))
    context = {
        "has_hosts": bool(host_ids),
        "supplies": _count_supplies(calendars, now.timestamp(), night),
        "night_start": instant(night.start),
        "night_end": instant(night.end),
        "quiet": demand.quiet_times(now)[:_SHOWN_QUIET_TIMES],
        "running": tasks.running[:_SHOWN_UNENDED_TASKS],
        "waiting": tasks.waiting[:_SHOWN_UNENDED_TASKS],
        "unended_count": tasks.unended_count,
        "ended": tasks.ended[:_SHOWN_ENDED_TASKS],
        "standings": quota_rules.standings(user),
    }
    return render(request, "web/borrowers/home.html", context)


def _tonight(now: datetime) -> Span:
    """Return the coming night in the viewer's zone, or what is left of the present one."""
    local_now = timezone.localtime(now)
    day = local_now.date()
    if local_now.time() < _MORNING:
        day -= timedelta(days=1)
    evening = timezone.make_aware(datetime.combine(day, _EVENING))
    morning = timezone.make_aware(datetime.combine(day + timedelta(days=1), _MORNING))
    return Span(max(evening.timestamp(), now.timestamp()), morning.timestamp())


def _count_supplies(calendars: list[scheduler.Calendar], now: float, night: Span) -> list[Supply]:
    """Return a supply for each kind of GPU. The kind with the most memory comes first."""
    supplies: dict[tuple[int, str], Supply] = {}
    for calendar in calendars:
        for gpu in calendar.host.gpus:
            sort_key = (-(gpu.memory_mib or 0), gpu.kind)
            if sort_key not in supplies:
                supplies[sort_key] = Supply(gpu.kind, gpu.memory_mib)
            supply = supplies[sort_key]
            supply.count += 1
            if not gpu.busy:
                free_until = calendar.card_free_until(gpu, None, now)
                if free_until > now:
                    supply.free_until.append(free_until)
            if free_seconds := _seconds_within(calendar.card_gaps(gpu), night):
                supply.seconds_tonight.append(free_seconds)
    return [supplies[sort_key] for sort_key in sorted(supplies)]


def _seconds_within(gaps: Iterable[tuple[float, float]], night: Span) -> float:
    """Add up the parts of the gaps that lie in the night. The gaps are in order of time."""
    seconds = 0.0
    for start, end in gaps:
        if start >= night.end:
            break
        seconds += max(0, min(end, night.end) - max(start, night.start))
    return seconds
