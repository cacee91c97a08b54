"""Tasks as the scheduler sees them, and the promise that a booking makes."""

from dataclasses import replace
from datetime import datetime, timedelta
from math import inf

from django.conf import settings

import scheduler
from reservations.models import Reservation, Task
from reservations.services import estimates, snapshots
from reservations.services.clock import instant
from reservations.services.estimates import Estimates

LAUNCH_SECONDS = 5
EXACT_TOLERANCE = timedelta(minutes=1)
"""A task that has missed its exact time by less than this may still start."""

_PREPARE_SECONDS = 120
_FETCH_BYTES_PER_SECOND = 10 * 2**20


def horizon(now: datetime) -> datetime:
    return now + timedelta(days=settings.HORIZON_DAYS)


def launch_allowance(task: Task) -> int:
    """Time to fetch the files, install what they need and start. It doubles whenever it has proved too short."""
    preparing = _PREPARE_SECONDS if task.install or task.setup or task.image else 0
    return (LAUNCH_SECONDS + preparing + task.input_bytes // _FETCH_BYTES_PER_SECOND) << task.missed_starts


def launch_seconds(task: Task) -> int:
    """The part of the allowance that is booked. For an exact time none is, so such bookings can stand back to back."""
    return 0 if task.start_at else launch_allowance(task)


def latest_start(task: Task) -> datetime | None:
    """It binds the first attempt only."""
    return None if task.attempt else task.latest_start


def request(task: Task, times: Estimates, now: datetime) -> scheduler.Request:
    """What a task asks for while it has no place."""
    if task.start_at:
        not_before = start_by = max(task.start_at, now).timestamp()
    else:
        not_before = _unix(task.not_before, -inf)
        start_by = min(horizon(now).timestamp(), _unix(latest_start(task), inf) - launch_seconds(task))
    return scheduler.Request(
        task=task.pk,
        run_times={
            kind: scheduler.RunTime(min(time.expected_seconds or inf, time.reserved_seconds), time.reserved_seconds)
            for kind, time in times.items()
        },
        gpus=task.gpus,
        gpu_model=task.gpu_model,
        min_gpu_memory_mib=task.min_gpu_memory_mib,
        cpus=task.cpus,
        memory_mib=task.memory_mib,
        features=task.features,
        host=task.only_host_id,
        launch_seconds=launch_seconds(task),
        grace_seconds=task.grace_seconds,
        not_before=not_before,
        start_by=start_by,
        stop_by=_unix(task.deadline, inf),
        prefer_start_by=_unix(task.promised_start, inf) - launch_allowance(task),
        avoid=frozenset(task.avoided_hosts),
    )


def waiting(reservation: Reservation, now: datetime) -> scheduler.Waiting:
    """A planned reservation, which may go anywhere that keeps its promise."""
    task = reservation.task
    free = request(task, estimates.stored(task), now)
    stop_by = min(free.stop_by, _unix(task.promised_stop, inf))
    return scheduler.Waiting(
        replace(free, start_by=free.prefer_start_by, stop_by=stop_by), snapshots.booking(reservation)
    )


def promise(task: Task, booking: scheduler.Booking, now: datetime) -> datetime:
    """The plan, the launch allowance, and slack of half the wait, which is the room in which others can run on."""
    launched = booking.start + launch_allowance(task)
    if task.start_at:
        return instant(launched)
    slack = (booking.start - max(now, task.not_before or now).timestamp()) // 2
    return instant(
        min(launched + slack, _unix(latest_start(task), inf), _unix(task.deadline, inf) - booking.run_seconds)
    )


def _unix(moment: datetime | None, default: float) -> float:
    return moment.timestamp() if moment else default
