"""What is free, and where a borrower stands."""

from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from itertools import takewhile

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

import scheduler
from gputide.core.spans import Span
from reservations import access
from reservations.api.authentication import user_of
from reservations.services.base.clock import instant
from reservations.services.hosts import host_search
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import demand
from reservations.services.quotas import quota_rules
from reservations.services.tasks import task_search

_EVENING, _MORNING = time(19), time(8)
_SHOWN_TASKS, _SHOWN_QUIET_TIMES = 5, 3


@dataclass
class Supply:
    """Of one kind of GPU."""

    kind: str
    memory_mib: int | None
    count: int = 0
    free_until: list[float] = field(default_factory=list)
    seconds_tonight: list[float] = field(default_factory=list)

    @property
    def model(self) -> str:
        return self.kind.removesuffix(" (simulated)")

    @property
    def gpu_seconds_tonight(self) -> float:
        return sum(self.seconds_tonight)

    @property
    def all_free_until(self) -> datetime:
        return instant(min(self.free_until))


@login_required
def home(request: HttpRequest) -> HttpResponse:
    user, now = user_of(request), timezone.now()
    night, host_ids = _tonight(now), host_search.host_ids(access.hosts(user))
    calendars = [
        calendar for calendar in fleet_cache.fleet(now) if calendar.host.id in host_ids and calendar.host.online
    ]
    tasks = task_search.overview(access.tasks(user))
    context = {
        "has_hosts": bool(host_ids),
        "supplies": _supplies(calendars, now.timestamp(), night),
        "night": [instant(edge) for edge in night],
        "quiet": demand.quiet_times(now)[:_SHOWN_QUIET_TIMES],
        "running": tasks.running[:_SHOWN_TASKS],
        "waiting": tasks.waiting[:_SHOWN_TASKS],
        "unended_count": tasks.unended_count,
        "ended": tasks.ended[:3],
        "standings": quota_rules.standings(user),
    }
    return render(request, "web/borrowers/home.html", context)


def _tonight(now: datetime) -> Span:
    local = timezone.localtime(now)
    day = local.date() - timedelta(days=local.time() < _MORNING)
    edges = datetime.combine(day, _EVENING), datetime.combine(day + timedelta(days=1), _MORNING)
    evening, morning = (timezone.make_aware(edge).timestamp() for edge in edges)
    return Span(max(evening, now.timestamp()), morning)


def _supplies(calendars: list[scheduler.Calendar], now: float, night: Span) -> list[Supply]:
    by_kind: dict[tuple[int, str], Supply] = {}
    for calendar in calendars:
        for gpu in calendar.host.gpus:
            key = -(gpu.memory_mib or 0), gpu.kind
            supply = by_kind.get(key) or by_kind.setdefault(key, Supply(gpu.kind, gpu.memory_mib))
            supply.count += 1
            if not gpu.busy and (until := calendar.card_free_until(gpu, None, now)) > now:
                supply.free_until.append(until)
            near = takewhile(lambda gap: gap[0] < night.end, calendar.card_gaps(gpu))
            if seconds := sum(max(0, min(end, night.end) - max(start, night.start)) for start, end in near):
                supply.seconds_tonight.append(seconds)
    return [by_kind[kind] for kind in sorted(by_kind)]
