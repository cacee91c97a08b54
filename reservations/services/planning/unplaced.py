"""Tasks that have no place: why, when they are tried again, and when they stop waiting."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import scheduler
from reservations.models import Host, State, Task
from reservations.services.base import locks, wakeups
from reservations.services.planning import bookings, scheduler_requests
from reservations.services.states import task_states

RETRY_AFTER = timedelta(minutes=1)


def refuse(refusals: Mapping[Task, scheduler.Refusal], now: datetime) -> None:
    """`now` is when the snapshot was taken."""
    # Time that came free since then has not been offered to these tasks.
    retry_at = None if Host.objects.filter(freed_at__gt=now).exists() else now + RETRY_AFTER
    unchanged = []
    for seen, refusal in refusals.items():
        own_time = seen.timing.start_at or seen.timing.not_before
        is_soon = retry_at and own_time and now < own_time < retry_at
        if (seen.reason, seen.message) == (refusal.reason, refusal.message) and not is_soon:
            unchanged.append(seen.pk)
        else:
            _refuse(seen, refusal, own_time if is_soon else retry_at)
    if unchanged:
        wakeups.try_again(Task.objects.filter(pk__in=unchanged), retry_at)


def _refuse(seen: Task, refusal: scheduler.Refusal, retry_at: datetime | None) -> None:
    with locks.task(seen.pk) as task:
        if task.revision != seen.revision:
            return
        bookings.break_promise(task)
        if task.timing.start_at and task.displaced:
            task_states.move(
                task, State.PREEMPTED, task.reason, f"{task.message} Nothing else is free at its exact time."
            )
        else:
            task.plan_at = retry_at
            task_states.move(task, State.PENDING, refusal.reason, refusal.message)


def expire(seen: Task, now: datetime) -> bool:
    """End a pending task whose own time limits have passed."""
    limits = {
        "exact time": seen.timing.start_at and seen.timing.start_at + scheduler_requests.EXACT_TOLERANCE,
        "latest start": scheduler_requests.latest_start(seen),
        "deadline": seen.timing.deadline,
    }
    passed = next((name for name, limit in limits.items() if limit and limit < now), None)
    if passed:
        with locks.task(seen.pk) as task:
            if task.revision == seen.revision:
                bookings.break_promise(task)
                state = State.PREEMPTED if task.displaced or task.attempt else State.FAILED
                verb = "go on" if task.saved_seconds else "run"
                task_states.move(task, state, "expired", f"Its {passed} passed before it could {verb}. {task.message}")
    return passed is not None
