"""Recording why a task has no place and when it is tried again, and ending it once it is too late to run."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db import transaction

from gputide.core.reason_codes import QUOTA_REASONS, Reason
from gputide.core.units import MINUTE
from reservations.messages import Message, TaskMessage
from reservations.models import Host, Pause, State, Task
from reservations.services.base import locks
from reservations.services.base.clock import round_down
from reservations.services.base.errors import is_outage
from reservations.services.base.refusals import Refusal
from reservations.services.planning import bookings, parking, scheduler_requests
from reservations.services.states import task_states

logger = logging.getLogger(__name__)

_RETRY_AFTER = timedelta(minutes=1)


def store_refusals(refusals: Mapping[Task, Refusal], now: datetime) -> None:
    """Store why each task waits, and when it is tried again. `now` is when the planner read the fleet."""
    if not refusals:
        return
    # Time that has come free since then has not been offered to these tasks, so they stay due.
    has_time_come_free = Host.objects.filter(freed_at__gt=now).exists()
    parked_until = parking.choose_parked(refusals, now)

    with transaction.atomic():
        messages_by_reason: dict[Reason, dict[Task, Message]] = defaultdict(dict)
        for task in _lock_unchanged(list(refusals)):
            refusal = _reword_for_pause(refusals[task], task.pause) if task.pause else refusals[task]
            bookings.break_promise(task)
            if task.timing.start_at and task.displaced:
                message = TaskMessage.EXACT_TIME_TAKEN(cause=task.message)
                task_states.move(task, State.PREEMPTED, Reason(task.reason), message)
                continue
            task.is_parked = task in parked_until
            if task.is_parked:
                task.plan_at = parked_until[task]
            else:
                task.plan_at = None if has_time_come_free else _choose_next_try(task, refusal, now)
            messages_by_reason[refusal.reason][task] = refusal.message
        for reason, messages in messages_by_reason.items():
            task_states.move_all(messages, State.PENDING, reason)


def _reword_for_pause(refusal: Refusal, pause: Pause) -> Refusal:
    """The scheduler's words would speak of a host that the borrower has chosen, and of other ways to book."""
    message = TaskMessage.PAUSED_WITHOUT_PLACE(host=pause.host.name, give_up=pause.must_be_booked_by)
    if refusal.reason in QUOTA_REASONS:
        message = Message.join(message, refusal.message)
    return Refusal(Reason.PAUSED, message)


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


def _lock_unchanged(unlocked_tasks: Sequence[Task]) -> list[Task]:
    """Lock the pending tasks that are still as they were read. One that someone else has locked is about to change."""
    rows = Task.objects.filter(pk__in=[task.pk for task in unlocked_tasks], state=State.PENDING)
    locked_tasks = rows.select_for_update(no_key=True, skip_locked=True).in_bulk()
    unchanged = []
    for unlocked_task in unlocked_tasks:
        task = locked_tasks.get(unlocked_task.pk)
        if task and task.revision == unlocked_task.revision:
            task.timing = unlocked_task.timing
            unchanged.append(task)
    return unchanged


def _choose_next_try(task: Task, refusal: Refusal, now: datetime) -> datetime:
    retry_at = now + _RETRY_AFTER
    if refusal.reason == Reason.PROMISED_LATE:
        # These all come up in one pass. Otherwise lent time that opens would go to whichever came up first.
        return round_down(retry_at, MINUTE)
    earliest_start = task.timing.start_at or task.timing.not_before
    if earliest_start and now < earliest_start < retry_at:
        return earliest_start
    return retry_at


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
