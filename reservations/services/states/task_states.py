"""The one way in which a task changes state."""

from collections.abc import Mapping

from django.utils import timezone

from reservations.models import State, Task, User
from reservations.models.tasks import FINAL_STATES
from reservations.services.base import bulk_writes, events, wakeups
from reservations.services.notices import notifying

_GIVEN_UP = {State.FAILED, State.CANCELLED, State.PREEMPTED}

TRANSITIONS: dict[str, set[State]] = {
    State.PENDING: {State.PENDING, State.SCHEDULED, *_GIVEN_UP},
    State.SCHEDULED: {State.PENDING, State.SCHEDULED, State.STARTING, *_GIVEN_UP},
    State.STARTING: {State.STARTING, State.RUNNING, State.FINISHING},
    State.RUNNING: {State.RUNNING, State.FINISHING},
    State.FINISHING: {State.FINISHING, State.PENDING, *FINAL_STATES},
}
ARRAY_TRANSITIONS: dict[str, set[State]] = {
    State.PENDING: {State.PENDING, State.RUNNING, *FINAL_STATES},
    State.RUNNING: {State.RUNNING, *FINAL_STATES},
}


def move(locked_task: Task, state: str, reason: str, message: str, actor: User | None = None) -> None:
    """Save the task in `state`, with a code for programs and a sentence for people."""
    move_all({locked_task: message}, state, reason, actor)


def move_all(messages: Mapping[Task, str], state: str, reason: str, actor: User | None = None) -> None:
    with_news = {}
    for task, message in messages.items():
        if state not in (ARRAY_TRANSITIONS if task.array_size else TRANSITIONS).get(task.state, ()):
            raise RuntimeError(f"Task {task.pk} cannot go from {task.state} to {state}.")
        if (state, reason, message) != (task.state, task.reason, task.message):
            with_news[task] = task.state
        task.state, task.reason, task.message = state, reason, message
        if task.final:
            task.closed_at = timezone.now()
            wakeups.planner()  # for its array, and for the tasks that come after it
    events.store([events.of(task, reason, task.message, actor) for task in with_news])
    save(*messages)
    for task, old_state in with_news.items():
        notifying.task_moved(task, old_state)


def save(*locked_tasks: Task) -> None:
    for task in locked_tasks:
        task.revision += 1
    bulk_writes.update(locked_tasks)
    wakeups.waiters(*(channel for task in locked_tasks for channel in (task.channel, task.log_channel)))
