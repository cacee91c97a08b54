"""Warning borrowers that a task will soon be stopped, while they can still do something about it."""

from datetime import datetime, timedelta

from django.db.models import F, Q, QuerySet

from gputide.core.units import MINUTE
from reservations.messages import Message, NoticeMessage
from reservations.models import Notice, Reservation
from reservations.services.base import locks
from reservations.services.base.clock import seconds
from reservations.services.base.errors import skipped_on_failure
from reservations.services.notices import notifying
from reservations.services.planning import lengthening

_WARN_BEFORE_STOP = timedelta(minutes=10)
# A shorter reservation gets no warning, unless it is a hold.
_MIN_RUN_SECONDS = 20 * MINUTE


def warn_of_stops(now: datetime) -> None:
    """Warn once of each stop that is near, but not before half of the run time has passed."""
    for unlocked_reservation in _find_reservations_near_their_stop(now):
        lead = min(_WARN_BEFORE_STOP, seconds(unlocked_reservation.run_seconds / 2))
        if now < unlocked_reservation.reserved_until <= now + lead:
            with skipped_on_failure(f"Task {unlocked_reservation.task_id}"):
                advice = _choose_advice(unlocked_reservation, now)
                _warn_once(unlocked_reservation, advice)


def _find_reservations_near_their_stop(now: datetime) -> QuerySet[Reservation]:
    running = Reservation.objects.filter(stage=Reservation.Stage.GRANTED, stop_reason="").exclude(started_at=None)
    worth_a_warning = running.filter(Q(run_seconds__gte=_MIN_RUN_SECONDS) | Q(task__is_hold=True))
    unwarned = worth_a_warning.exclude(warned_of=F("stop_by"))
    # Few of these are near their stop, so only their times are read at first.
    near_ids = []
    for pk, started_at, run_seconds, stop_by in unwarned.values_list("pk", "started_at", "run_seconds", "stop_by"):
        if started_at and min(started_at + seconds(run_seconds), stop_by) <= now + _WARN_BEFORE_STOP:
            near_ids.append(pk)
    return unwarned.filter(pk__in=near_ids).select_related(*Reservation.TASK_DETAILS, "host")


def _choose_advice(unlocked_reservation: Reservation, now: datetime) -> Message | None:
    """Return None if the stop will cost the task nothing, or will be put off."""
    reservation = unlocked_reservation
    task = reservation.task
    if reservation.paced_end and reservation.paced_end < reservation.reserved_until:
        return None
    if reservation.run_seconds >= task.allowed_seconds:
        can_extend = task.timing.resumable or not task.standby
        return NoticeMessage.AT_EXTENDABLE_TIME_LIMIT(task=task.pk) if can_extend else NoticeMessage.AT_TIME_LIMIT()
    if reservation.is_a_piece:
        return None
    if not task.standby and _can_run_another_minute(reservation, now):
        return None
    return NoticeMessage.PAUSED_IF_THERE_IS_ROOM() if reservation.pause_seconds else NoticeMessage.CANNOT_RUN_ON()


def _can_run_another_minute(unlocked_reservation: Reservation, now: datetime) -> bool:
    return bool(lengthening.find_hosts_to_lock(unlocked_reservation, lengthening.change_adding(MINUTE), now))


def _warn_once(unlocked_reservation: Reservation, advice: Message | None) -> None:
    """Mark the stop as dealt with, and tell the borrower of it if there is any advice."""
    with locks.task(unlocked_reservation.task_id) as task:
        reservation = task.reservation
        if reservation is None or reservation.ended_at:
            return
        has_stop_moved = reservation.stop_by != unlocked_reservation.stop_by
        if has_stop_moved or reservation.warned_of == reservation.stop_by:
            return
        reservation.warned_of = reservation.stop_by
        reservation.save()
        if advice:
            message = NoticeMessage.TIME_ENDS(end=reservation.reserved_until, advice=advice)
            notifying.tell_borrower(task, Notice.Kind.STOPPING, message)
