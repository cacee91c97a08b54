"""Giving an owner time to repair a host that cannot prepare or supervise tasks. The task waits meanwhile."""

from datetime import datetime, timedelta

from gputide.core.reason_codes import Reason
from reservations.messages import HostMessage, Message, TaskMessage
from reservations.models import Reservation, Task
from reservations.services.notices import notifying
from reservations.services.planning import bookings

MAX_CRASHES_WHILE_RUNNING = 8
_FIRST_PAUSE = timedelta(minutes=1)
_MAX_DOUBLINGS = 5
_SHORTEST_PAUSE = timedelta(seconds=10)


def count_for(task: Task) -> int:
    """Return how many faults of hosts the task has met, including the one that is being handled."""
    return task.events.filter(kind=Reason.HOST_FAULT).count() + 1


def report_crash(reservation: Reservation, traceback: str) -> None:
    message = HostMessage.SUPERVISOR_CRASHED(task=reservation.task_id, traceback=traceback)
    notifying.alert_owners(reservation.host, "supervisor_crashed", message)


def report_failed_preparation(reservation: Reservation, cause: Message) -> None:
    """Tell the owners, but not each time that the same task tries their host again."""
    task = reservation.task
    is_repeat = reservation.host_id in task.avoided_hosts and count_for(task) > 1
    if not is_repeat:
        notifying.alert_owners(reservation.host, "problem", HostMessage.TASK_MOVED_AWAY(task=task.pk, cause=cause))


def queue_again(task: Task, cause: Message, now: datetime) -> None:
    """Hand a task back to the planner after a host's fault.

    The second try comes at once, on another host if there is one. Each later try waits twice as long as the last.
    """
    fault_count = count_for(task)
    if fault_count == 1:
        bookings.queue_again(task, Reason.HOST_FAULT, cause)
        return
    pause = _FIRST_PAUSE * 2 ** min(fault_count - 2, _MAX_DOUBLINGS)
    if task.timing.start_at:
        pause = min(pause, max(task.timing.start_at - now, _SHORTEST_PAUSE))
    message = TaskMessage.NEXT_TRY(cause=cause, at=now + pause)
    bookings.queue_again(task, Reason.HOST_FAULT, message, plan_at=now + pause)
