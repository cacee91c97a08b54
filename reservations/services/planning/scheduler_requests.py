"""Describing tasks to the scheduler, and working out the start that a booking promises."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from math import inf

from django.conf import settings

import scheduler
from reservations.models import Pause, Reservation, Task
from reservations.services.base.clock import instant, seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.prediction import estimates

EXACT_TOLERANCE = timedelta(minutes=1)
"""A task that has missed its exact time by less than this may still start."""


def is_beyond_horizon(task: Task, now: datetime) -> bool:
    """Whether the task may start only after the time up to which promises are given."""
    earliest_start = task.timing.start_at or task.timing.not_before or now
    return earliest_start > now + seconds(settings.RULES.horizon_seconds)


def launch_seconds(task: Task) -> int:
    """Return the time to book for the task's launch. An exact time gets none, so that two can follow back to back."""
    return 0 if task.timing.start_at else task.launch_allowance


def latest_start(task: Task) -> datetime | None:
    """Return the latest start that the borrower has set, which binds only the first attempt."""
    return None if task.attempt else task.timing.latest_start


def request(task: Task, run_times: Mapping[str, scheduler.RunTime], now: datetime) -> scheduler.Request:
    """Describe what a task asks for while it has no place.

    `run_times` are by kind of GPU. They may be empty for a question that does not depend on how long the task runs.
    """
    if task.timing.start_at:
        not_before = max(task.timing.start_at, now).timestamp()
        start_by = not_before
    else:
        not_before = _timestamp_or(task.timing.not_before, -inf)
        start_by = _timestamp_or(latest_start(task), inf) - launch_seconds(task)
    as_asked = scheduler.Request(
        task=task.pk,
        run_times=run_times,
        gpus=task.resources.gpus,
        gpu_model=task.resources.gpu_model,
        min_gpu_memory_mib=task.resources.min_gpu_memory_mib,
        share_mib=task.resources.gpu_share_mib,
        cpus=task.resources.cpus,
        memory_mib=task.resources.memory_mib,
        all_memory=task.resources.all_memory,
        features=task.features,
        project=task.program.project_needs,
        host=task.resources.only_host_id,
        launch_seconds=launch_seconds(task),
        grace_seconds=task.timing.grace_seconds,
        # People book holds on the hour, one right after the other.
        needs_turnover=not task.is_hold,
        # If the GPU of a hold for an exact time is busy, that may well be with the holder's own process.
        needs_idle=not (task.is_hold and task.timing.start_at),
        dataset_seconds=task.program.dataset_seconds,
        resumable=task.timing.resumable,
        not_before=not_before,
        start_by=start_by,
        stop_by=_timestamp_or(task.timing.deadline, inf),
        prefer_start_by=_timestamp_or(task.promised_start, inf) - task.launch_allowance,
        avoid=frozenset(task.avoided_hosts),
        user=str(task.user_id),
        team=task.team_id or "",
        submitted_at=(task.ready_at or task.created_at).timestamp(),
        displaced=task.displaced,
        pausable=task.is_pausable,
    )
    return _tied_to_card(as_asked, task.pause) if task.pause else as_asked


def _tied_to_card(as_asked: scheduler.Request, pause: Pause) -> scheduler.Request:
    return replace(
        as_asked,
        host=pause.host_id,
        paused_on=pause.gpu_uuid,
        not_before=_timestamp_or(pause.not_before, -inf),
        # A host that has stopped offering pauses can still let the task go on once.
        needs_pause_room=pause.host.pauses_tasks and not as_asked.resumable,
        memory_mib=pause.memory_mib,
        all_memory=False,
        dataset_seconds={},
    )


def from_forecast(forecast: estimates.Forecast, now: datetime) -> scheduler.Request:
    """Describe a task that has no place, with all the run times that it would accept."""
    in_one_go = request(forecast.task, forecast.run_times(), now)
    piece_times = forecast.piece_times()
    return replace(in_one_go, piece_times=piece_times) if piece_times else in_one_go


def as_booked(reservation: Reservation, now: datetime) -> scheduler.Request:
    """Describe a task by the times that it was given. One that was booked for a piece needs its room anywhere."""
    task = reservation.task
    booked = request(task, estimates.stored(task), now)
    return replace(booked, needs_pause_room=True) if reservation.pause_mib else booked


def build_waiting(reservation: Reservation, now: datetime) -> scheduler.Waiting:
    """Describe a planned reservation, which the scheduler may move to any place that keeps its promise."""
    task = reservation.task
    unbound_request = as_booked(reservation, now)
    promised_stop = _timestamp_or(task.promised_stop, inf)
    bound_request = scheduler.bound_by_promise(unbound_request, unbound_request.prefer_start_by, promised_stop)
    return scheduler.Waiting(bound_request, fleet_cache.to_booking(reservation))


def start_to_promise(task: Task, booking: scheduler.Booking, now: datetime) -> datetime:
    """Return the time by which the task's process is promised to start, if the task gets this booking."""
    latest_launch = scheduler.latest_start(request(task, {}, now), booking, now.timestamp())
    return instant(latest_launch + task.launch_allowance)


def _timestamp_or(moment: datetime | None, default: float) -> float:
    return moment.timestamp() if moment else default
