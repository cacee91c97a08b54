"""The use of hosts by the day, for pages.

Closed attempts are summed into `HourOfUse` rows, so that a page need not read them all. The totals are the same as
those of `statements`, which does read every attempt.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from django.db.models import Sum
from django.utils import timezone

from gputide.core.units import HOUR
from reservations.models import Host, HourOfUse, LentTime, Reservation
from reservations.services.accounting import metering
from reservations.services.base import locks
from reservations.services.base.clock import round_down

_ONE_HOUR = timedelta(hours=1)


@dataclass
class Total:
    """The GPU-seconds that were offered, reserved and used, and the energy if any was measured."""

    offered: float = 0
    reserved: float = 0
    used: float = 0
    joules: float | None = None

    def __add__(self, other: "Total") -> "Total":
        joules = self.joules
        if other.joules is not None:
            joules = (joules or 0) + other.joules
        return Total(
            offered=self.offered + other.offered,
            reserved=self.reserved + other.reserved,
            used=self.used + other.used,
            joules=joules,
        )

    @property
    def energy_kwh(self) -> float | None:
        return None if self.joules is None else metering.joules_to_kwh(self.joules)


def add(closed: Sequence[Reservation], now: datetime) -> None:
    """Add attempts that have just been closed to their hosts' hourly totals. The caller holds those hosts' locks."""
    totals: dict[tuple[str, datetime], Total] = defaultdict(Total)
    for attempt in closed:
        for hour in _hours_touched(attempt):
            totals[attempt.host_id, hour] += _total_between(attempt, hour, hour + _ONE_HOUR, now)

    host_ids = {host_id for host_id, _ in totals}
    hours = {hour for _, hour in totals}
    for stored in HourOfUse.objects.filter(host__in=host_ids, at__in=hours):
        stored_total = Total(reserved=stored.reserved_gpu_seconds, used=stored.used_gpu_seconds, joules=stored.joules)
        totals[stored.host_id, stored.at] += stored_total

    rows = [
        HourOfUse(
            host_id=host_id,
            at=hour,
            reserved_gpu_seconds=total.reserved,
            used_gpu_seconds=total.used,
            joules=total.joules,
        )
        for (host_id, hour), total in totals.items()
    ]
    figures = ["reserved_gpu_seconds", "used_gpu_seconds", "joules"]
    HourOfUse.objects.bulk_create(rows, update_conflicts=True, unique_fields=["host", "at"], update_fields=figures)


def by_day(hosts: Sequence[Host], first: date, now: datetime) -> dict[date, Total]:
    """Return the hosts' totals for each day from `first` until now, in the current time zone."""
    days = _days_until(first, now)
    _count_closed_attempts(days, hosts, now)
    _count_open_attempts(days, hosts, now)
    _count_lent_time(days, hosts, now)
    return {day.date: day.total for day in days}


@dataclass
class _Day:
    date: date
    start: datetime
    end: datetime
    total: Total


def _days_until(first: date, now: datetime) -> list[_Day]:
    """Return empty days. Totals are kept by the UTC hour, so a day begins on the last such hour by its midnight."""
    day_count = (timezone.localdate(now) - first).days + 1
    dates = [first + timedelta(days=offset) for offset in range(day_count)]
    midnights = [timezone.make_aware(datetime.combine(day, time())) for day in dates]
    starts = [round_down(midnight, HOUR) for midnight in midnights]
    ends = [*starts[1:], now]
    return [_Day(day, start, end, Total()) for day, start, end in zip(dates, starts, ends, strict=True)]


def _count_closed_attempts(days: list[_Day], hosts: Sequence[Host], now: datetime) -> None:
    this_hour = round_down(now, HOUR)
    day_starts = [day.start for day in days]
    past_hours = HourOfUse.objects.filter(host__in=hosts, at__gte=days[0].start, at__lt=this_hour).values_list("at")
    hourly_sums = past_hours.annotate(Sum("reserved_gpu_seconds"), Sum("used_gpu_seconds"), Sum("joules"))
    for hour, reserved, used, joules in hourly_sums:
        day = days[bisect_right(day_starts, hour) - 1]
        day.total += Total(reserved=reserved, used=used, joules=joules)

    # The current hour is read from the attempts, because its row also has reserved time that is still to come.
    recent = Reservation.objects.filter(host__in=hosts, kill_by__gt=this_hour)
    closed = recent.exclude(stage__in=[*Reservation.OCCUPYING, Reservation.Stage.ENDED])
    today = days[-1]
    for attempt in closed.only(*metering.USAGE_FIELDS):
        today.total += _total_between(attempt, this_hour, now, now)


def _count_open_attempts(days: list[_Day], hosts: Sequence[Host], now: datetime) -> None:
    started = locks.open_reservations().filter(host__in=hosts).exclude(started_at=None)
    for attempt in started.only(*metering.USAGE_FIELDS):
        for day, start, end in _split_by_day(days, attempt.started_at or now, now):
            day.total += _total_between(attempt, start, end, now)


def _count_lent_time(days: list[_Day], hosts: Sequence[Host], now: datetime) -> None:
    lent_times = list(LentTime.objects.filter(host__in=hosts, end__gt=days[0].start))
    for host in hosts:
        lent_times += metering.unrecorded_lent_time(host, now)
    for lent in lent_times:
        for day, start, end in _split_by_day(days, lent.start, lent.end):
            day.total.offered += lent.gpus * (end - start).total_seconds()


def _split_by_day(days: list[_Day], start: datetime, end: datetime) -> Iterator[tuple[_Day, datetime, datetime]]:
    """Yield each day that a period touches, with the start and the end of the period's part in that day."""
    for day in days:
        if start < day.end and day.start < end:
            yield day, max(start, day.start), min(end, day.end)


def _hours_touched(attempt: Reservation) -> Iterator[datetime]:
    """Yield the start of each hour in which an attempt ran or had time reserved."""
    if attempt.started_at is None:
        return
    end = max(attempt.reserved_until, attempt.ended_at or attempt.reserved_until)
    hour = round_down(attempt.started_at, HOUR)
    while hour <= end:
        yield hour
        hour += _ONE_HOUR


def _total_between(attempt: Reservation, start: datetime, end: datetime, now: datetime) -> Total:
    usage = metering.usage_between(attempt, start, end, now)
    return Total(reserved=usage.reserved, used=usage.used, joules=usage.joules)
