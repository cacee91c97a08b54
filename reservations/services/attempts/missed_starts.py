"""Booking a task again after its host has failed to start it."""

from dataclasses import replace
from datetime import datetime

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Reservation, State, Task
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests
from reservations.services.prediction import estimates
from reservations.services.states import task_states

_MISSES_BEFORE_LEAVING_HOST = 3
_MISSES_BEFORE_FAILING = 8


def book_late_again(reservation: Reservation, now: datetime) -> None:
    """Book a task whose host did not start it in time. At first it stays on that host, which has its files."""
    task = reservation.task
    host = reservation.host
    cause = TaskMessage.HOST_DID_NOT_START(host=host.name)
    has_missed_too_often = task.missed_starts >= _MISSES_BEFORE_LEAVING_HOST
    if task.standby or has_missed_too_often or has_missed_exact_time(task, now):
        leave_host(reservation, Reason.LATE_START, cause)
        return
    task.missed_starts += 1
    if booking := _find_place_at_once(reservation, now):
        task.message = cause
        bookings.book(task, host, booking, now)
    else:
        bookings.displace(reservation, Reason.LATE_START, cause)


def leave_host(reservation: Reservation, reason: Reason, cause: Message) -> None:
    """Book the task again, preferably on another host. After too many tries in a row, the task fails."""
    task = reservation.task
    task.missed_starts += 1
    avoid_host(reservation)
    if task.missed_starts < _MISSES_BEFORE_FAILING:
        bookings.displace(reservation, reason, cause)
    else:
        bookings.release(reservation)
        message = TaskMessage.NO_HOST_COULD_START(tries=task.missed_starts, cause=cause)
        task_states.move(task, State.FAILED, Reason.LAUNCH_FAILED, message)


def avoid_host(reservation: Reservation) -> None:
    """Let the planner prefer any other host for this task from now on. The caller saves the task."""
    task = reservation.task
    task.avoided_hosts = sorted({*task.avoided_hosts, reservation.host_id})


def has_missed_exact_time(task: Task, now: datetime) -> bool:
    start_at = task.timing.start_at
    return start_at is not None and now > start_at + scheduler_requests.EXACT_TOLERANCE


def _find_place_at_once(reservation: Reservation, now: datetime) -> scheduler.Booking | None:
    task = reservation.task
    calendar = fleet_cache.load_calendar(reservation.host, now).without(task.pk)
    request = scheduler_requests.request(task, estimates.stored(task), now)
    at_once = replace(request, start_by=min(request.start_by, now.timestamp()), dataset_seconds={})
    return scheduler.place(at_once, scheduler.Fleet([calendar]), now.timestamp())
