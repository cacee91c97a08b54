"""Choosing the tasks that a planning pass looks at."""

from datetime import datetime

from django.db.models import F, Q, QuerySet, Window
from django.db.models.functions import RowNumber

import scheduler
from gputide.core.reason_codes import Reason
from reservations.models import Reservation, State, Task
from reservations.services.base.clock import seconds

_MAX_PENDING = 2000
_MAX_OVERDUE = 20
_MAX_MOVABLE = 1000


def due(now: datetime) -> QuerySet[Task]:
    """Return the pending tasks that wait for no other task, and have not just been tried."""
    ready = Task.objects.filter(state=State.PENDING, array_size=0).exclude(ready_at=None)
    return ready.filter(Q(plan_at=None) | Q(plan_at__lte=now))


def load_pending(now: datetime) -> list[Task]:
    """Return the tasks that are due, and with them those that have waited longest, so that these lose no place."""
    # Users take turns, so that one with a very long queue does not fill every pass.
    oldest_first = ["created_at", "array_index"]
    turn = Window(RowNumber(), partition_by=["user", "standby"], order_by=oldest_first)
    in_turn = due(now).annotate(turn=turn).order_by("standby", "-displaced", "turn", *oldest_first)
    tasks: list[Task] = list(in_turn.select_related(*Task.DETAILS).prefetch_related("user")[:_MAX_PENDING])
    if not tasks:
        return []
    overdue = Task.objects.filter(
        state=State.PENDING, reason=Reason.FULLY_BOOKED, ready_at__lt=now - seconds(scheduler.OVERDUE_SECONDS)
    )
    tasks += overdue.select_related("user", *Task.DETAILS).order_by("created_at")[:_MAX_OVERDUE]
    return list(dict.fromkeys(tasks))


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
