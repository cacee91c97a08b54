"""Looking ahead to the stops that borrowers can still do something about."""

from datetime import datetime, timedelta

from django.db.models import F, Q

from reservations.models import Notice, Reservation
from reservations.services.base import locks
from reservations.services.base.clock import seconds, spoken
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


def _advice(seen: Reservation, now: datetime) -> str | None:
    """None where the stop costs nothing, or will be put off."""
    task = seen.task
    if seen.paced_end and seen.paced_end < seen.reserved_until:
        return None
    if seen.run_seconds >= task.allowed_seconds:
        can_extend = task.timing.resumable or not task.standby
        return "That is its time limit." + f" Ask for more with `gputide extend {task.pk} 1h`." * can_extend
    if task.timing.resumable or (not task.standby and lengthening.hosts_for(seen, lengthening.by(60), now)):
        return None
    return "The time after that is not free, so it cannot run on."


def _warn(seen: Reservation, advice: str | None) -> None:
    with locks.task(seen.task_id) as task:
        reservation = task.reservation
        if reservation and reservation.stop_by == seen.stop_by != reservation.warned_of and not reservation.ended_at:
            reservation.warned_of = reservation.stop_by
            reservation.save()
            if advice:
                message = f"Its time ends {spoken(reservation.reserved_until)}. {advice}"
                notifying.tell(task, Notice.Kind.STOPPING, message)
