"""Recording why a task has no place and when it is tried again, and ending it once it is too late to run."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta

from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Host, State, Task
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import is_outage
from reservations.services.base.refusals import Refusal
from reservations.services.planning import bookings, scheduler_requests
from reservations.services.states import task_states

logger = logging.getLogger(__name__)

_RETRY_AFTER = timedelta(minutes=1)


def store_refusals(refusals: Mapping[Task, Refusal], now: datetime) -> None:
    """Store why each task waits, and when it is tried again. `now` is when the planner read the fleet."""
    # Time that has come free since then has not been offered to these tasks, so they stay due.
    has_time_come_free = Host.objects.filter(freed_at__gt=now).exists()
    retry_at = None if has_time_come_free else now + _RETRY_AFTER
    unchanged_ids = []
    for task, refusal in refusals.items():
        earliest_start = task.timing.start_at or task.timing.not_before
        if retry_at and earliest_start and now < earliest_start < retry_at:
            _store_refusal(task, refusal, earliest_start)
        elif task.reason == refusal.reason and task.message == refusal.message:
            unchanged_ids.append(task.pk)
        else:
            _store_refusal(task, refusal, retry_at)
    if unchanged_ids:
        wakeups.plan_again_at(Task.objects.filter(pk__in=unchanged_ids), retry_at)


def end_if_expired(unlocked_task: Task, now: datetime) -> bool:
    """End a pending task if one of its own limits in time has passed, and return whether one has."""
    limit = _name_passed_limit(unlocked_task, now)
    if limit is None:
        return False
    with locks.task(unlocked_task.pk) as task:
        if task.revision == unlocked_task.revision:
            bookings.break_promise(task)
            state = State.PREEMPTED if task.displaced or task.attempt else State.FAILED
            if task.saved_seconds:
                message = TaskMessage.LIMIT_PASSED_BEFORE_RESUMING(limit=limit, cause=task.message)
            else:
                message = TaskMessage.LIMIT_PASSED_BEFORE_RUN(limit=limit, cause=task.message)
            task_states.move(task, state, Reason.EXPIRED, message)
    return True


@contextmanager
def set_aside_on_failure(task: Task, now: datetime) -> Iterator[None]:
    """Log an error and try the task again later, so that one bad row cannot stop the planning of all the others."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Task %s cannot be planned.", task.pk)
        Task.objects.filter(pk=task.pk, state=State.PENDING).update(plan_at=now + _RETRY_AFTER)


def _store_refusal(unlocked_task: Task, refusal: Refusal, retry_at: datetime | None) -> None:
    with locks.task(unlocked_task.pk) as task:
        if task.revision != unlocked_task.revision:
            return
        bookings.break_promise(task)
        if task.timing.start_at and task.displaced:
            message = TaskMessage.EXACT_TIME_TAKEN(cause=task.message)
            task_states.move(task, State.PREEMPTED, Reason(task.reason), message)
        else:
            task.plan_at = retry_at
            task_states.move(task, State.PENDING, refusal.reason, refusal.message)


def _name_passed_limit(task: Task, now: datetime) -> str | None:
    timing = task.timing
    latest_start = scheduler_requests.latest_start(task)
    if timing.start_at and timing.start_at + scheduler_requests.EXACT_TOLERANCE < now:
        return "exact time"
    if latest_start and latest_start < now:
        return "latest start"
    if timing.deadline and timing.deadline < now:
        return "deadline"
    return None
