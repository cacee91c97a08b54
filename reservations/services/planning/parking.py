"""Keeping a user's long queue of waiting tasks out of the planner's way.

Waiting tasks are tried again whenever time comes free. Of a user's tasks that are alike and wait for the same reason,
only the first few are. The rest are parked: they are tried when tasks of that user get places, and otherwise rarely.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from gputide.core.reason_codes import Reason
from reservations.models import State, Task
from reservations.services.base import wakeups
from reservations.services.base.refusals import Refusal

MAX_UNPARKED = 16
"""This many tasks of each queue stay unparked."""
_SHORTEST_PARKING = timedelta(minutes=1)
# A longer queue is parked for longer, so that about as many of its tasks come up in a second.
_PARKING_PER_TASK = timedelta(seconds=0.5)


def choose_parked(refusals: Mapping[Task, Refusal], now: datetime) -> dict[Task, datetime]:
    """Return those of these refused tasks that are to be parked, each with the time of its next try."""
    queues: dict[tuple[tuple[str, object], ...], list[Task]] = defaultdict(list)
    for task, refusal in refusals.items():
        # Where promises come late, the learned policy must see the whole queue to choose from it.
        if _may_be_parked(task) and refusal.reason != Reason.PROMISED_LATE:
            queues[_describe_queue(task, refusal)].append(task)

    parked_until = {}
    for lookups, tasks in queues.items():
        others = Task.objects.filter(*lookups, state=State.PENDING).exclude(pk__in=[task.pk for task in tasks])
        free_places = max(0, MAX_UNPARKED - others.filter(is_parked=False).count())
        oldest_first = sorted(tasks, key=lambda task: (task.created_at, task.array_index or 0))
        to_park = oldest_first[free_places:]
        if to_park:
            longest_parking = _PARKING_PER_TASK * (others.count() + len(tasks))
            for task in to_park:
                parked_until[task] = now + _SHORTEST_PARKING + longest_parking * random.random()
    return parked_until


def unpark_after(booked_tasks: Sequence[Task]) -> None:
    """Make parked tasks due, after waiting tasks of the same user have got places. The more have, the more are due."""
    booked_counts = Counter(task.user_id for task in booked_tasks if task.reason != Reason.SUBMITTED)
    for user_id, booked_count in booked_counts.items():
        parked = Task.objects.filter(user=user_id, closed_at=None, state=State.PENDING, is_parked=True)
        next_ids = list(parked.order_by("created_at", "array_index").values_list("pk", flat=True)[: 2 * booked_count])
        if next_ids:
            wakeups.plan_again(Task.objects.filter(pk__in=next_ids))
            wakeups.wake_planner()


def _may_be_parked(task: Task) -> bool:
    """A task that has lost its place, or that has limits in time of its own, must not miss its chance."""
    timing = task.timing
    return not (task.displaced or timing.start_at or timing.latest_start or timing.deadline)


def _describe_queue(task: Task, refusal: Refusal) -> tuple[tuple[str, object], ...]:
    """Return the lookups that find the tasks which are like this one, and wait for the same reason."""
    return (
        ("user", task.user_id),
        ("team", task.team_id),
        ("reason", refusal.reason),
        ("resources__gpus", task.resources.gpus),
        ("resources__gpu_model", task.resources.gpu_model),
        ("resources__only_host", task.resources.only_host_id),
    )
