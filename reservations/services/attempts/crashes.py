"""A supervisor has crashed on a host: telling its owner, and giving them time to mend that."""

from datetime import datetime, timedelta

from gputide.core.reason_codes import Reason
from reservations.messages import HostMessage
from reservations.models import Reservation, Task
from reservations.services.notices import notifying

MAX_FOR_A_TASK = 8
_FIRST_PAUSE = timedelta(minutes=1)


def count_for(task: Task) -> int:
    """The crashes that the task has met, with the one that is being handled."""
    return task.events.filter(kind=Reason.HOST_FAULT).count() + 1


def tell_the_owner(reservation: Reservation, traceback: str) -> None:
    message = HostMessage.SUPERVISOR_CRASHED(task=reservation.task_id, traceback=traceback)
    notifying.alert(reservation.host, "supervisor_crashed", message)


def delay_next_try(task: Task, now: datetime) -> None:
    """The second try comes at once, on another host if there is one. Each later one waits twice as long as the last."""
    crashes = count_for(task)
    if crashes > 1 and not task.timing.start_at:
        pause = _FIRST_PAUSE * 2 ** (min(crashes, MAX_FOR_A_TASK) - 2)
        task.timing.not_before = max(task.timing.not_before or now, now + pause)
        task.timing.save()
