"""The site's demand by the hour, its envelope for this hour, and when it will be quiet."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np
from django.conf import settings
from django.db import transaction
from django.db.models import Min, Q

import scheduler
from gputide.core.units import HOUR
from predictor.demand import Envelope, Fallback, Score, Series, Use, adaptive
from reservations.models import Host, HourOfDemand, Reservation, Task
from reservations.services.base import wakeups
from reservations.services.base.clock import floored, instant, seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.prediction import learned_model

REMEMBERED = timedelta(weeks=6)
_WEEK_HOURS, _USUAL_WEEKS = 168, 4
_QUIET_SHARE, _QUIET_HOURS = 0.5, 2


def current(now: datetime) -> HourOfDemand | None:
    return HourOfDemand.objects.filter(at=floored(now, HOUR)).first()


def quiet_times(now: datetime) -> list[tuple[datetime, datetime, int]]:
    """Of the coming week, each with the GPUs that are expected to be free."""
    hour = current(now)
    return [(max(instant(start), now), instant(end), gpus) for start, end, gpus in (hour.quiet if hour else ())]


def update(now: datetime) -> None:
    """Once an hour. It may run twice, even at once. Missed hours get the envelope that they would have had."""
    this_hour, since = floored(now, HOUR), Host.objects.aggregate(first=Min("created_at"))["first"]
    if since is None or current(now):
        return
    fleet, start = fleet_cache.fleet(now), max(floored(min(since, now), HOUR), this_hour - REMEMBERED)
    series = Series.of(_uses(start, this_hour), start.timestamp(), this_hour.timestamp(), capacity(fleet))
    ahead = series.with_the_next_hour()
    envelope = adaptive(ahead, settings.STANDBY_RISK, middles=learned_model.middles(ahead))
    rows = [
        HourOfDemand(start + seconds(n * HOUR), bounds, envelope.fallbacks.get(n, ""), demand)
        for n, (bounds, demand) in enumerate(
            zip(envelope.bounds.tolist(), [*series.demand.tolist(), None], strict=True)
        )
    ]
    rows[-1].quiet, rows[-1].load_ahead = list(_quiet(series, fleet, this_hour)), learned_model.load_ahead(ahead)
    with transaction.atomic():
        HourOfDemand.objects.bulk_create(rows, update_conflicts=True, unique_fields=["at"], update_fields=["demand"])
        HourOfDemand.objects.filter(at__lt=start).delete()
        wakeups.try_again(Task.objects.filter(standby=True), None)
        wakeups.planner()


def capacity(fleet: scheduler.Fleet) -> list[float]:
    hosts = [calendar.host for calendar in fleet]
    return [sum(len(h.gpus) for h in hosts), sum(h.cpus for h in hosts), sum(h.memory_mib for h in hosts)]


def score(hours: Sequence[HourOfDemand], total: Sequence[float]) -> Score | None:
    """Of the envelopes as they were given, from when there was enough history."""
    if not (over := [hour for hour in hours if hour.demand and hour.fallback != Fallback.SHORT_HISTORY]):
        return None
    demand = np.array([hour.demand for hour in over], dtype=float)
    series = Series(0, demand, np.zeros(0), np.maximum(total, demand.max(axis=0)))  # the fleet may have shrunk since
    fallbacks = {n: Fallback(hour.fallback) for n, hour in enumerate(over) if hour.fallback}
    return Score.of(series, Envelope(np.array([hour.envelope for hour in over]), fallbacks), 0)


def _uses(start: datetime, end: datetime) -> list[Use]:
    running = Q(ended_at=None, stage=Reservation.Stage.GRANTED)
    rows = Reservation.objects.filter(running | Q(ended_at__gt=start), is_standby=False, started_at__lt=end)
    columns = "task__created_at", "started_at", "ended_at", "gpu_count", "cpus", "memory_mib"
    return [
        Use(arrived.timestamp(), began.timestamp(), (ended or end).timestamp(), gpus, cpus, memory_mib)
        for arrived, began, ended, gpus, cpus, memory_mib in rows.values_list(*columns).iterator()
        if began
    ]


def _quiet(series: Series, fleet: scheduler.Fleet, this_hour: datetime) -> Iterator[tuple[float, float, int]]:
    """Where half of what is lent is neither booked nor was wanted at that hour in any of the last weeks."""
    if not (weeks := min(len(series) // _WEEK_HOURS, _USUAL_WEEKS)):
        return
    start, online = this_hour.timestamp(), [calendar for calendar in fleet if calendar.host.online]
    usual = series.demand[-weeks * _WEEK_HOURS :, 0].reshape(weeks, -1).max(axis=0)
    lent, booked = (
        Series.of([Use(0, a, b, gpus, 0, 0) for a, b, gpus in parts], start, start + _WEEK_HOURS * HOUR).demand[:, 0]
        for parts in (
            [(*span, 1) for calendar in online for gpu in calendar.host.gpus for span in gpu.lent],
            [(b.start, b.end, len(b.gpus)) for calendar in online for b in calendar.bookings.values()],
        )
    )
    free = (lent - np.maximum(usual, booked)).round()
    for is_quiet, run in groupby(range(_WEEK_HOURS), lambda n: free[n] >= max(1, _QUIET_SHARE * lent[n])):
        if is_quiet and len(hours := list(run)) >= _QUIET_HOURS:
            yield start + hours[0] * HOUR, start + (hours[-1] + 1) * HOUR, int(free[hours].min())
