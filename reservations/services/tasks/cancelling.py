"""Cancelling a borrower's tasks."""

from contextlib import suppress

from django.db.models import F, QuerySet
from django.utils import timezone

from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Reservation, State, Task, User
from reservations.services.attempts import grants
from reservations.services.base import locks, permissions, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict
from reservations.services.planning import bookings
from reservations.services.states import task_states

_BATCH_SIZE = 100


def cancel(actor: User, unlocked_task: Task) -> Task:
    """Cancel a task. One that has started ends only once its host has stopped it and sent its log and files."""
    permissions.require_borrower(actor, unlocked_task)
    with locks.task(unlocked_task.pk) as task:
        if task.cancel_requested:
            return task
        if task.final:
            raise Conflict("already_final", f"The task has already ended: {task.state}.")
        task.cancel_requested = True
        reservation = task.reservation
        if task.array_size:
            task_states.move(task, task.state, Reason.CANCELLING, TaskMessage.CANCELLING_ARRAY(), actor)
            wakeups.wake_planner()
        elif reservation is None or reservation.stage == Reservation.Stage.PLANNED:
            _cancel_waiting_task(actor, task)
        else:
            _stop_started_task(actor, reservation)
        return task


def cancel_all(actor: User, tasks: QuerySet[Task]) -> list[Task]:
    """Cancel the tasks that have not ended, and return them.

    They are cancelled in batches, and those that are due last go first. Otherwise the planner would move the remaining
    tasks forward after each cancellation.
    """
    latest_first = F("reservation__starts_at").desc(nulls_first=True)
    unended = list(tasks.filter(closed_at=None).order_by(latest_first))
    cancelled = []
    for first in range(0, len(unended), _BATCH_SIZE):
        with locks.all_hosts():
            for task in unended[first : first + _BATCH_SIZE]:
                with suppress(Conflict):  # The task has ended in the meantime.
                    cancelled.append(cancel(actor, task))
    return cancelled


def _cancel_waiting_task(actor: User, task: Task) -> None:
    if task.reservation:
        bookings.release(task.reservation)
    message = TaskMessage.CANCELLED_WHILE_PAUSED() if task.pause_id else TaskMessage.CANCELLED_WHILE_WAITING()
    task_states.move(task, State.CANCELLED, Reason.CANCELLED, message, actor)


def _stop_started_task(actor: User, reservation: Reservation) -> None:
    task = reservation.task
    if reservation.stage == Reservation.Stage.GRANTED:
        now = timezone.now()
        is_end_of_session = task.is_interactive and actor.pk == task.user_id
        reason = Reason.SESSION_OVER if is_end_of_session else Reason.CANCELLED
        grants.shorten(reservation, now, now + seconds(task.timing.grace_seconds), reason)
    task_states.move(task, task.state, Reason.CANCELLING, TaskMessage.CANCELLING(), actor)
