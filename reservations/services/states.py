"""The one way in which a task changes state."""

from django.utils import timezone

from reservations.models import State, Task, User
from reservations.models.tasks import FINAL_STATES
from reservations.services import events, notices, wakeups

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
    task = locked_task
    if state not in (ARRAY_TRANSITIONS if task.array_size else TRANSITIONS).get(task.state, ()):
        raise RuntimeError(f"Task {task.pk} cannot go from {task.state} to {state}.")
    old_state, is_news = task.state, (state, reason, message) != (task.state, task.reason, task.message)
    if is_news:
        events.record(task, reason, message, actor)
    task.state, task.reason, task.message = state, reason, message
    if task.final:
        task.closed_at = timezone.now()
        wakeups.planner()  # for its array, and for the tasks that come after it
    save(task)
    if is_news:
        notices.task_moved(task, old_state)


def save(locked_task: Task) -> None:
    locked_task.revision += 1
    locked_task.save()
    wakeups.waiters(locked_task.channel)
    wakeups.waiters(locked_task.log_channel)
