"""Recording and forecasting the site's demand, hour by hour.

An hour's envelope is the GPUs, CPUs and memory that guaranteed tasks are expected to stay under in that hour. Standby
tasks get only what is beyond it.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np
from django.conf import settings
from django.db import transaction
from django.db.models import Min, Q

import scheduler
from gputide.core.units import HOUR
from predictor.demand import Envelope, Fallback, Score, Series, Use, adaptive
from predictor.numpy_helpers import Array
from reservations.models import Host, HourOfDemand, Reservation, Task
from reservations.services.base import wakeups
from reservations.services.base.clock import instant, round_down, seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.prediction import learned_model

_KEEP_HOURS_FOR = timedelta(weeks=6)
_HOURS_PER_WEEK = 168
_GPU_COLUMN = 0
# The usual demand at an hour of the week is the highest of this many past weeks.
_USUAL_DEMAND_WEEKS = 4
# A time is quiet if this share of the lent GPUs is expected to be free for at least this many hours in a row.
_QUIET_FREE_SHARE = 0.5
_MIN_QUIET_HOURS = 2


def current(now: datetime) -> HourOfDemand | None:
    """Return the row of the present hour, if it has been made yet."""
    return HourOfDemand.objects.filter(at=round_down(now, HOUR)).first()


def quiet_times(now: datetime) -> list[tuple[datetime, datetime, int]]:
    """Return the start and the end of each quiet time of the coming week, with the GPUs that should be free in it."""
    hour = current(now)
    if hour is None:
        return []
    return [(max(instant(start), now), instant(end), free_gpus) for start, end, free_gpus in hour.quiet]


def update(now: datetime) -> None:
    """Record the demand of the past hours and make this hour's envelope, unless that has been done.

    This may run twice, even at once. An hour that was missed gets the envelope that it would have had.
    """
    first_host_added_at = Host.objects.aggregate(first=Min("created_at"))["first"]
    if first_host_added_at is None or current(now):
        return
    this_hour = round_down(now, HOUR)
    first_hour_of_site = round_down(min(first_host_added_at, now), HOUR)
    first_hour = max(first_hour_of_site, this_hour - _KEEP_HOURS_FOR)
    hours = _build_hours(first_hour, this_hour, fleet_cache.fleet(now))
    with transaction.atomic():
        HourOfDemand.objects.bulk_create(hours, update_conflicts=True, unique_fields=["at"], update_fields=["demand"])
        HourOfDemand.objects.filter(at__lt=first_hour).delete()
        wakeups.plan_again(Task.objects.filter(standby=True))
        wakeups.wake_planner()


def capacity(fleet: scheduler.Fleet) -> list[float]:
    """Return the GPUs, CPUs and MiB of memory of all hosts together."""
    hosts = [calendar.host for calendar in fleet]
    gpus = sum(len(host.gpus) for host in hosts)
    cpus = sum(host.cpus for host in hosts)
    memory_mib = sum(host.memory_mib for host in hosts)
    return [gpus, cpus, memory_mib]


def score(hours: Sequence[HourOfDemand], fleet_capacity: Sequence[float]) -> Score | None:
    """Measure how well the stored envelopes held, over the past hours that had enough history behind them."""
    scored_hours = [hour for hour in hours if hour.demand and hour.fallback != Fallback.SHORT_HISTORY]
    if not scored_hours:
        return None
    demand = np.array([hour.demand for hour in scored_hours], dtype=float)
    # The fleet may have shrunk since then, but it was at least as large as the highest demand.
    past_capacity = np.maximum(fleet_capacity, demand.max(axis=0))
    series = Series(start=0, demand=demand, arrivals=np.zeros(0), capacity=past_capacity)

    bounds = np.array([hour.envelope for hour in scored_hours])
    fallbacks = {index: Fallback(hour.fallback) for index, hour in enumerate(scored_hours) if hour.fallback}
    return Score.of(series, Envelope(bounds, fallbacks), 0)


def _build_hours(first_hour: datetime, this_hour: datetime, fleet: scheduler.Fleet) -> list[HourOfDemand]:
    """Make an unsaved row for each hour up to this one. This hour has no demand yet, and has the forecasts."""
    uses = _load_guaranteed_uses(first_hour, this_hour)
    past = Series.of(uses, first_hour.timestamp(), this_hour.timestamp(), capacity(fleet))
    past_and_present = past.with_the_next_hour()
    envelope = adaptive(
        past_and_present, settings.STANDBY_RISK, middles=learned_model.forecast_median_demand(past_and_present)
    )

    demands = [*past.demand.tolist(), None]
    hours = []
    for index, (bounds, demand) in enumerate(zip(envelope.bounds.tolist(), demands, strict=True)):
        hour = HourOfDemand(
            at=first_hour + seconds(index * HOUR),
            envelope=bounds,
            fallback=envelope.fallbacks.get(index, ""),
            demand=demand,
        )
        hours.append(hour)
    hours[-1].quiet = _find_quiet_times(past, fleet, this_hour)
    hours[-1].load_ahead = learned_model.forecast_load(past_and_present)
    return hours


def _load_guaranteed_uses(start: datetime, end: datetime) -> list[Use]:
    is_running = Q(ended_at=None, stage=Reservation.Stage.GRANTED)
    attempts = Reservation.objects.filter(is_running | Q(ended_at__gt=start), is_standby=False, started_at__lt=end)
    rows = attempts.values_list("task__created_at", "started_at", "ended_at", "gpu_count", "cpus", "memory_mib")
    uses = []
    for submitted_at, started_at, ended_at, gpus, cpus, memory_mib in rows.iterator():
        if started_at:
            used_until = ended_at or end
            use = Use(submitted_at.timestamp(), started_at.timestamp(), used_until.timestamp(), gpus, cpus, memory_mib)
            uses.append(use)
    return uses


def _find_quiet_times(past: Series, fleet: scheduler.Fleet, this_hour: datetime) -> list[tuple[float, float, int]]:
    """Find the times of the coming week in which many lent GPUs are neither booked nor usually wanted."""
    weeks = min(len(past) // _HOURS_PER_WEEK, _USUAL_DEMAND_WEEKS)
    if not weeks:
        return []
    week_start = this_hour.timestamp()
    recent_gpus = past.demand[-weeks * _HOURS_PER_WEEK :, _GPU_COLUMN]
    usual_gpus = recent_gpus.reshape(weeks, -1).max(axis=0)
    lent_gpus, booked_gpus = _count_lent_and_booked_gpus(fleet, week_start)
    free_gpus = (lent_gpus - np.maximum(usual_gpus, booked_gpus)).round()

    def is_quiet(hour: int) -> bool:
        return bool(free_gpus[hour] >= max(1, _QUIET_FREE_SHARE * lent_gpus[hour]))

    times = []
    for are_quiet, group in groupby(range(_HOURS_PER_WEEK), is_quiet):
        hours = list(group)
        if are_quiet and len(hours) >= _MIN_QUIET_HOURS:
            start = week_start + hours[0] * HOUR
            end = week_start + (hours[-1] + 1) * HOUR
            times.append((start, end, int(free_gpus[hours].min())))
    return times


def _count_lent_and_booked_gpus(fleet: scheduler.Fleet, week_start: float) -> tuple[Array, Array]:
    """Return both counts for each hour of a week. Only hosts that are online count."""
    lent = []
    booked = []
    for calendar in fleet:
        if not calendar.host.online:
            continue
        for gpu in calendar.host.gpus:
            lent += [_use_of_gpus(start, end, gpus=1) for start, end in gpu.lent]
        for booking in calendar.bookings.values():
            booked.append(_use_of_gpus(booking.start, booking.end, gpus=len(booking.gpus)))
    week_end = week_start + _HOURS_PER_WEEK * HOUR
    lent_gpus = Series.of(lent, week_start, week_end).demand[:, _GPU_COLUMN]
    booked_gpus = Series.of(booked, week_start, week_end).demand[:, _GPU_COLUMN]
    return lent_gpus, booked_gpus


def _use_of_gpus(start: float, end: float, *, gpus: int) -> Use:
    return Use(arrived_at=0, start=start, end=end, gpus=gpus, cpus=0, memory_mib=0)
