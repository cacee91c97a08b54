"""Looking ahead to the stops that borrowers can still do something about."""

from datetime import datetime, timedelta

from django.db.models import F, Q

from reservations.messages import Message, NoticeMessage
from reservations.models import Notice, Reservation
from reservations.services.base import locks
from reservations.services.base.clock import seconds
from reservations.services.base.errors import contained
from reservations.services.notices import notifying
from reservations.services.planning import lengthening

_LEAD = timedelta(minutes=10)
_SHORTEST_SECONDS = 20 * 60


def warn_of_stops(now: datetime) -> None:
    running = Reservation.objects.filter(stage=Reservation.Stage.GRANTED, stop_reason="").exclude(started_at=None)
    due = running.filter(Q(run_seconds__gte=_SHORTEST_SECONDS) | Q(task__is_hold=True)).exclude(warned_of=F("stop_by"))
    times = due.values_list("pk", "started_at", "run_seconds", "stop_by")
    near = [
        pk
        for pk, start, run_seconds, stop_by in times
        if start and min(start + seconds(run_seconds), stop_by) <= now + _LEAD
    ]
    for seen in due.filter(pk__in=near).select_related(*Reservation.TASK_DETAILS, "host"):
        if now < seen.reserved_until <= now + min(_LEAD, seconds(seen.run_seconds / 2)):
            with contained(f"Task {seen.task_id}"):
                _warn(seen, _advice(seen, now))


def _advice(seen: Reservation, now: datetime) -> Message | None:
    """None where the stop costs nothing, or will be put off."""
    task = seen.task
    if seen.paced_end and seen.paced_end < seen.reserved_until:
        return None
    if seen.run_seconds >= task.allowed_seconds:
        can_extend = task.timing.resumable or not task.standby
        return NoticeMessage.AT_EXTENDABLE_TIME_LIMIT(task=task.pk) if can_extend else NoticeMessage.AT_TIME_LIMIT()
    if task.timing.resumable or (not task.standby and lengthening.hosts_for(seen, lengthening.by(60), now)):
        return None
    return NoticeMessage.CANNOT_RUN_ON()


def _warn(seen: Reservation, advice: Message | None) -> None:
    with locks.task(seen.task_id) as task:
        reservation = task.reservation
        if reservation and reservation.stop_by == seen.stop_by != reservation.warned_of and not reservation.ended_at:
            reservation.warned_of = reservation.stop_by
            reservation.save()
            if advice:
                message = NoticeMessage.TIME_ENDS(end=reservation.reserved_until, advice=advice)
                notifying.tell(task, Notice.Kind.STOPPING, message)
