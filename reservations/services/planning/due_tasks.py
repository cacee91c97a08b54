"""Choosing the tasks that a planning pass looks at."""

from datetime import datetime

from django.db.models import F, Q, QuerySet, Window
from django.db.models.functions import RowNumber

import scheduler
from gputide.core.reason_codes import Reason
from reservations.models import Reservation, State, Task
from reservations.services.base.clock import seconds

# A task that is submitted during a pass waits for that pass to end, so passes are kept short.
_MAX_PENDING = 1000
_MAX_OVERDUE = 20
_MAX_MOVABLE = 1000


def due(now: datetime) -> QuerySet[Task]:
    """Return the pending tasks that wait for no other task, and have not just been tried."""
    ready = Task.objects.filter(state=State.PENDING, array_size=0).exclude(ready_at=None)
    return ready.filter(Q(plan_at=None) | Q(plan_at__lte=now))


def load_pending(now: datetime) -> tuple[list[Task], bool]:
    """Return tasks that are due, and whether more may be due than one pass takes.

    With them come those that have waited longest, so that these lose no place.
    """
    # Users take turns, so that one with a very long queue does not fill every pass.
    oldest_first = ["created_at", "array_index"]
    turn = Window(RowNumber(), partition_by=["user", "standby"], order_by=oldest_first)
    in_turn = due(now).annotate(turn=turn).order_by("standby", "-displaced", "turn", *oldest_first)
    due_ids = list(in_turn.values_list("pk", flat=True)[:_MAX_PENDING])
    if not due_ids:
        return [], False

    overdue = Task.objects.filter(
        state=State.PENDING, reason=Reason.FULLY_BOOKED, ready_at__lt=now - seconds(scheduler.OVERDUE_SECONDS)
    )
    overdue_ids = list(overdue.order_by("created_at").values_list("pk", flat=True)[:_MAX_OVERDUE])
    task_ids = list(dict.fromkeys(due_ids + overdue_ids))
    tasks_by_id = Task.objects.select_related(*Task.DETAILS).prefetch_related("user").in_bulk(task_ids)
    tasks = [tasks_by_id[task_id] for task_id in task_ids]
    still_pending = [task for task in tasks if task.state == State.PENDING]
    return still_pending, len(due_ids) == _MAX_PENDING


def load_movable(now: datetime) -> list[Reservation]:
    """Return the planned reservations that could start sooner."""
    planned = Reservation.objects.filter(stage=Reservation.Stage.PLANNED, starts_at__gt=now, is_standby=False)
    # An exact time stays as it is, and a hold stays where its holder has been told that it is.
    candidates = planned.filter(task__timing__start_at=None, task__is_hold=False)
    # A task that waits for its own earliest start cannot move forward, and must not use up the pass.
    candidates = candidates.exclude(task__timing__not_before__gte=F("starts_at"))
    reservations = list(candidates.select_related(*Reservation.TASK_DETAILS).order_by("starts_at")[:_MAX_MOVABLE])
    for reservation in reservations:
        reservation.task.reservation = reservation
    return reservations
