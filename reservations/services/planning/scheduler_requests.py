"""Tasks as the scheduler sees them, and the promise that a booking makes."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from math import inf

from django.conf import settings

import scheduler
from reservations.models import Reservation, Task
from reservations.services.base.clock import instant, seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.prediction import estimates

EXACT_TOLERANCE = timedelta(minutes=1)
"""A task that has missed its exact time by less than this may still start."""


def is_beyond_horizon(task: Task, now: datetime) -> bool:
    return (task.timing.start_at or task.timing.not_before or now) > now + seconds(settings.RULES.horizon_seconds)


def launch_seconds(task: Task) -> int:
    """The part of the allowance that is booked. For an exact time none is, so such bookings can stand back to back."""
    return 0 if task.timing.start_at else task.launch_allowance


def latest_start(task: Task) -> datetime | None:
    """It binds the first attempt only."""
    return None if task.attempt else task.timing.latest_start


def request(task: Task, times: Mapping[str, scheduler.RunTime], now: datetime) -> scheduler.Request:
    """What a task asks for while it has no place."""
    if task.timing.start_at:
        not_before = start_by = max(task.timing.start_at, now).timestamp()
    else:
        not_before, start_by = (
            _unix(task.timing.not_before, -inf),
            _unix(latest_start(task), inf) - launch_seconds(task),
        )
    return scheduler.Request(
        task=task.pk,
        run_times=times,
        gpus=task.resources.gpus,
        gpu_model=task.resources.gpu_model,
        min_gpu_memory_mib=task.resources.min_gpu_memory_mib,
        share_mib=task.resources.gpu_share_mib,
        cpus=task.resources.cpus,
        memory_mib=task.resources.memory_mib,
        all_memory=task.resources.all_memory,
        features=task.features,
        host=task.resources.only_host_id,
        launch_seconds=launch_seconds(task),
        grace_seconds=task.timing.grace_seconds,
        needs_turnover=not task.is_hold,  # people book on the hour, one after the other
        needs_idle=not (task.is_hold and task.timing.start_at),  # it may well be their own process that is there
        dataset_seconds=task.program.dataset_seconds,
        resumable=task.timing.resumable,
        not_before=not_before,
        start_by=start_by,
        stop_by=_unix(task.timing.deadline, inf),
        prefer_start_by=_unix(task.promised_start, inf) - task.launch_allowance,
        avoid=frozenset(task.avoided_hosts),
        user=str(task.user_id),
        team=task.team_id or "",
        submitted_at=(task.ready_at or task.created_at).timestamp(),
        displaced=task.displaced,
    )


def waiting(reservation: Reservation, now: datetime) -> scheduler.Waiting:
    """A planned reservation, which may go anywhere that keeps its promise."""
    task = reservation.task
    free = request(task, estimates.stored(task), now)
    bounded = scheduler.bound_by_promise(free, free.prefer_start_by, _unix(task.promised_stop, inf))
    return scheduler.Waiting(bounded, fleet_cache.booking(reservation))


def promise(task: Task, booking: scheduler.Booking, now: datetime) -> datetime:
    """By when its process starts."""
    return instant(scheduler.latest_start(request(task, {}, now), booking, now.timestamp()) + task.launch_allowance)


def _unix(moment: datetime | None, default: float) -> float:
    return moment.timestamp() if moment else default
