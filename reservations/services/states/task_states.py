"""The one way in which a task changes state."""

from collections.abc import Mapping

from django.utils import timezone

from gputide.core.reason_codes import Reason
from reservations.messages import Message
from reservations.models import State, Task, User
from reservations.models.tasks import FINAL_STATES
from reservations.services.base import bulk_writes, events, wakeups
from reservations.services.notices import notifying

_ENDS_WITHOUT_RUNNING = {State.FAILED, State.CANCELLED, State.PREEMPTED}

# A task may stay in most states with a new reason. A final state has no way out.
TRANSITIONS: dict[str, set[State]] = {
    State.PENDING: {State.PENDING, State.SCHEDULED, *_ENDS_WITHOUT_RUNNING},
    State.SCHEDULED: {State.PENDING, State.SCHEDULED, State.STARTING, *_ENDS_WITHOUT_RUNNING},
    State.STARTING: {State.STARTING, State.RUNNING, State.FINISHING},
    State.RUNNING: {State.RUNNING, State.FINISHING},
    State.FINISHING: {State.FINISHING, State.PENDING, *FINAL_STATES},
}
ARRAY_TRANSITIONS: dict[str, set[State]] = {
    State.PENDING: {State.PENDING, State.RUNNING, *FINAL_STATES},
    State.RUNNING: {State.RUNNING, *FINAL_STATES},
}


def move(locked_task: Task, state: str, reason: Reason, message: Message, actor: User | None = None) -> None:
    """Save the task in `state`, with a reason for programs and a message for people."""
    move_all({locked_task: message}, state, reason, actor)


def move_all(messages: Mapping[Task, Message], state: str, reason: Reason, actor: User | None = None) -> None:
    """Move several locked tasks, each with its own message. Only a task for which something changes gets an event."""
    old_states = {}
    for task, message in messages.items():
        _check_transition(task, state)
        if state != task.state or reason != task.reason or message != task.message:
            old_states[task] = task.state
        task.state = state
        task.reason = reason
        task.message = message
        if task.final:
            task.closed_at = timezone.now()
            wakeups.wake_planner()  # Its array, and the tasks that come after it, may now go on.
    events.store([events.build(task, reason, task.message, actor) for task in old_states])
    save(*messages)
    for task, old_state in old_states.items():
        notifying.task_moved(task, old_state)


def save(*locked_tasks: Task) -> None:
    """Save tasks under a new revision, and wake the clients that wait for them. Their details are not saved."""
    channels = []
    for task in locked_tasks:
        task.revision += 1
        channels += [task.channel, task.log_channel]
    bulk_writes.update(locked_tasks)
    wakeups.wake_waiters(*channels)


def _check_transition(task: Task, state: str) -> None:
    transitions = ARRAY_TRANSITIONS if task.array_size else TRANSITIONS
    if state not in transitions.get(task.state, ()):
        raise RuntimeError(f"Task {task.pk} cannot go from {task.state} to {state}.")
