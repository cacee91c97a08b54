"""Making a reservation longer. The caller holds its host's lock."""

import math
from datetime import datetime, timedelta

import scheduler
from gputide.core.limits import MAX_RUN_SECONDS
from reservations.models import Claim, Reservation
from reservations.services import bookings, locks, snapshots, terms, wakeups
from reservations.services.clock import seconds

RUN_ON_LEAD = timedelta(seconds=30)
_RUN_ON_SECONDS = 60
_RUN_ON_SHARE = 0.1


def lengthen(reservation: Reservation, extra_seconds: int, now: datetime) -> bool:
    """Add run time if every promise still holds. Otherwise change nothing."""
    return postpone_end(reservation, extra_seconds, now, run_seconds=reservation.run_seconds + extra_seconds)


def postpone_end(reservation: Reservation, extra_seconds: int, now: datetime, *, run_seconds: int) -> bool:
    host = reservation.host
    planned = {other.task_id: other for other in locks.reservations(host, stage=Reservation.Stage.PLANNED)}
    changed = scheduler.stretch(
        snapshots.one(host, now),
        reservation.task_id,
        reservation.ends_at.timestamp() + extra_seconds,
        [terms.waiting(other, now) for other in planned.values()],
        now.timestamp(),
    )
    if changed is None:
        return False
    # All the old claims go before any new one comes, or two that change places would trip the constraint.
    Claim.objects.filter(reservation__task__in=[booking.task for booking in changed]).delete()
    reservation.run_seconds = run_seconds
    reservation.stop_by += seconds(extra_seconds)
    reservation.kill_by += seconds(extra_seconds)
    reservation.ends_at += seconds(extra_seconds)
    if reservation.grant_number:
        reservation.grant_number += 1
    bookings.claim(reservation)
    for booking in changed[1:]:
        bookings.move(planned[booking.task].task, host, booking)
    wakeups.host_changed(host)
    return True


def room(reservation: Reservation, now: datetime) -> int:
    """The seconds that are free right after a reservation, with nothing moved."""
    calendar = scheduler.Calendar(snapshots.one(reservation.host, now))
    booking = calendar.release(reservation.task_id)
    return max(0, math.floor(calendar.free_until(booking, max(booking.start, now.timestamp())) - booking.end))


def run_on(reservation: Reservation, now: datetime) -> None:
    """Let a task outlast its prediction by another step, as far as nothing is in the way."""
    task = reservation.task
    if task.time_seconds or reservation.stop_reason or not now < reservation.reserved_until < now + RUN_ON_LEAD:
        return
    step = min(
        max(_RUN_ON_SECONDS, int(reservation.run_seconds * _RUN_ON_SHARE)),
        (task.max_time_seconds or MAX_RUN_SECONDS) - reservation.run_seconds,
        int((task.deadline - reservation.stop_by).total_seconds()) if task.deadline else MAX_RUN_SECONDS,
    )
    if step > 0 and not lengthen(reservation, step, now) and (free := min(step, room(reservation, now))):
        lengthen(reservation, free, now)
