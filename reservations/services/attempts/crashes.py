"""Telling an owner that a supervisor has crashed on their host, and giving them time to repair the host."""

from datetime import datetime, timedelta

from gputide.core.reason_codes import Reason
from reservations.messages import HostMessage
from reservations.models import Reservation, Task
from reservations.services.notices import notifying

MAX_PER_TASK = 8
_FIRST_PAUSE = timedelta(minutes=1)


def count_for(task: Task) -> int:
    """Return how many crashes the task has met, including the one that is being handled."""
    return task.events.filter(kind=Reason.HOST_FAULT).count() + 1


def tell_the_owner(reservation: Reservation, traceback: str) -> None:
    message = HostMessage.SUPERVISOR_CRASHED(task=reservation.task_id, traceback=traceback)
    notifying.alert_owners(reservation.host, "supervisor_crashed", message)


def delay_next_try(task: Task, now: datetime) -> None:
    """Put off the next try after repeated crashes, each time for twice as long.

    The second try comes at once, on another host if there is one.
    """
    crash_count = count_for(task)
    if crash_count > 1 and not task.timing.start_at:
        doublings = min(crash_count, MAX_PER_TASK) - 2
        pause = _FIRST_PAUSE * 2**doublings
        task.timing.not_before = max(task.timing.not_before or now, now + pause)
        task.timing.save()
