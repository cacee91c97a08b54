"""Hosts' use by the day, for pages. It adds up to the same as `statements`, which read every attempt."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import pairwise

from django.db.models import Sum
from django.utils import timezone

from gputide.core.units import HOUR
from reservations.models import Host, HourOfUse, LentTime, Reservation
from reservations.services.accounting import metering
from reservations.services.base import locks
from reservations.services.base.clock import floored, seconds


@dataclass
class Total:
    """In GPU-seconds."""

    offered: float = 0
    reserved: float = 0
    used: float = 0
    joules: float | None = None

    def __add__(self, other: "Total") -> "Total":
        joules = _sum(self.joules, other.joules)
        return Total(self.offered + other.offered, self.reserved + other.reserved, self.used + other.used, joules)

    @property
    def energy_kwh(self) -> float | None:
        return None if self.joules is None else self.joules / HOUR / 1000


def add(closed: Sequence[Reservation], now: datetime) -> None:
    """The caller holds their hosts' locks."""
    parts = defaultdict[tuple[str, datetime], Total](Total)
    for attempt in closed:
        at = attempt.started_at and floored(attempt.started_at, HOUR)
        while at and at <= max(attempt.reserved_until, attempt.ended_at or attempt.reserved_until):
            parts[attempt.host_id, at] += _of(attempt, at, at + seconds(HOUR), now)
            at += seconds(HOUR)
    for row in HourOfUse.objects.filter(host__in={host for host, _ in parts}, at__in={at for _, at in parts}):
        parts[row.host_id, row.at] += Total(0, row.reserved_gpu_seconds, row.used_gpu_seconds, row.joules)
    rows = [
        HourOfUse(host_id=host, at=at, reserved_gpu_seconds=t.reserved, used_gpu_seconds=t.used, joules=t.joules)
        for (host, at), t in parts.items()
    ]
    figures = ["reserved_gpu_seconds", "used_gpu_seconds", "joules"]
    HourOfUse.objects.bulk_create(rows, update_conflicts=True, unique_fields=["host", "at"], update_fields=figures)


def by_day(hosts: Sequence[Host], first: date, now: datetime) -> dict[date, Total]:
    """From `first` until now, in the current zone. A day begins on the last UTC hour by its midnight."""
    days = [first + timedelta(days=n) for n in range((timezone.localdate(now) - first).days + 1)]
    starts = [floored(timezone.make_aware(datetime.combine(day, time())), HOUR) for day in days]
    this_hour, found = floored(now, HOUR), defaultdict[int, Total](Total)

    edges = list(pairwise([*starts, now]))

    def split(start: datetime, end: datetime) -> Iterator[tuple[int, datetime, datetime]]:
        for number, (since, until) in enumerate(edges):
            if start < until and since < end:
                yield number, max(start, since), min(end, until)

    hours = HourOfUse.objects.filter(host__in=hosts, at__gte=starts[0], at__lt=this_hour).values_list("at")
    for at, reserved, used, joules in hours.annotate(
        Sum("reserved_gpu_seconds"), Sum("used_gpu_seconds"), Sum("joules")
    ):
        found[bisect_right(starts, at) - 1] += Total(0, reserved, used, joules)
    recent = Reservation.objects.filter(host__in=hosts, kill_by__gt=this_hour)
    for attempt in recent.exclude(stage__in=[*Reservation.OCCUPYING, Reservation.Stage.ENDED]).only(*metering.READ):
        found[len(days) - 1] += _of(attempt, this_hour, now, now)
    for attempt in locks.open_reservations().filter(host__in=hosts).exclude(started_at=None).only(*metering.READ):
        for number, start, end in split(attempt.started_at or now, now):
            found[number] += _of(attempt, start, end, now)
    tallied = LentTime.objects.filter(host__in=hosts, end__gt=starts[0])
    for lent in [*tallied, *(row for host in hosts for row in metering.untallied(host, now))]:
        for number, start, end in split(lent.start, lent.end):
            found[number].offered += lent.gpus * (end - start).total_seconds()
    return {day: found[number] for number, day in enumerate(days)}


def _of(attempt: Reservation, start: datetime, end: datetime, now: datetime) -> Total:
    part = metering.within(attempt, start, end, now)
    return Total(0, part.reserved, part.used, part.joules)


def _sum(first: float | None, second: float | None) -> float | None:
    return first if second is None else (first or 0) + second
