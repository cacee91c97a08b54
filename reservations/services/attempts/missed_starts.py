"""Booking a task again after its host has failed to start it."""

from dataclasses import replace
from datetime import datetime

import scheduler
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Reservation, Task
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests

_MISSES_BEFORE_LEAVING_HOST = 3
# Each miss doubles the time that is allowed for the launch, so misses are counted only this far.
_MAX_COUNTED_MISSES = 7


def book_late_again(reservation: Reservation, now: datetime) -> None:
    """Book a task whose host did not start it in time. At first it stays on that host, which has its files."""
    task = reservation.task
    host = reservation.host
    cause = TaskMessage.HOST_DID_NOT_START(host=host.name)
    has_missed_too_often = task.missed_starts >= _MISSES_BEFORE_LEAVING_HOST
    task.missed_starts = min(task.missed_starts + 1, _MAX_COUNTED_MISSES)
    if task.standby or has_missed_too_often or has_missed_exact_time(task, now):
        avoid_host(reservation)
        bookings.displace(reservation, Reason.LATE_START, cause)
        return

    if booking := _find_place_at_once(reservation, now):
        task.message = cause
        bookings.book(task, host, booking, now)
    else:
        bookings.displace(reservation, Reason.LATE_START, cause)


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
    request = scheduler_requests.as_booked(reservation, now)
    at_once = replace(request, start_by=min(request.start_by, now.timestamp()), dataset_seconds={})
    return scheduler.place(at_once, scheduler.Fleet([calendar]), now.timestamp())
