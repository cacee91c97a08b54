"""The quotas of some tasks, with all the GPU time that counts in them.

A plan is made against a ledger with no lock. Whoever then writes a booking checks it against one that is locked.
"""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from math import floor, inf

from django.conf import settings
from django.db.models import Case, F, PositiveIntegerField, Q, Sum, When
from django.db.models.functions import Coalesce, Greatest

import scheduler
from reservations.models import Quota, Reservation, State, Task, User
from reservations.services.base.clock import instant
from reservations.services.quotas import allowances
from reservations.services.quotas.allowances import Allowance, Excess, Use
from scheduler.rules import GRACE_SECONDS


class QuotaLedger:
    def __init__(self, tasks: Iterable[Task], now: datetime, *, lock: bool = False) -> None:
        self._tasks, self._now = {task.pk: task for task in tasks}, now
        self._quotas = applying([t.user_id for t in self._tasks.values()], self._team_ids(), lock=lock)
        self._allowances: dict[tuple[int, int | None], Allowance] = {}
        self.excesses: dict[str, Excess] = {}
        """By task, for those that `take` has turned down."""

    def take(self, booking: scheduler.Booking) -> bool:
        """Count a booking in place of its task's old one, if every quota allows it."""
        task = self._tasks[booking.task]
        if not self._of(task):
            return True
        end = booking.start + booking.run_seconds + task.timing.counted_grace_seconds
        return self._take(task, Use(booking.start, end, allowances.gpu_count(booking), _floats_from(task)))

    def take_unplaced(self, task: Task) -> bool:
        """The same for an exact time that has no place yet. It counts from the moment that it is accepted."""
        return self._take(task, _unplaced(task)) if task.timing.start_at else True

    def fitted(self, request: scheduler.Request) -> scheduler.Request:
        """A task that would settle for what is left of a quota asks for no more than that."""
        task = self._tasks[request.task]
        room = self.room_seconds(task, max(request.not_before, self._now.timestamp()))
        if task.timing.resumable:
            room = min([room, *(allowance.advance_room() / task.resources.gpus for allowance in self._of(task))])
        room -= task.timing.counted_grace_seconds
        if room == inf:
            return request
        return replace(request, run_times={kind: time.at_most(floor(room)) for kind, time in request.run_times.items()})

    def room_seconds(self, task: Task, moment: float) -> float:
        """Of more run time, in that week."""
        return min((allowance.weekly_room(moment) for allowance in self._of(task)), default=inf) / max(
            task.resources.gpus, 1
        )

    def _take(self, task: Task, use: Use) -> bool:
        for allowance in self._of(task):
            if excess := allowance.excess(task.pk, use):
                self.excesses[task.pk] = excess
                return False
        for allowance in self._of(task):
            allowance.booked[task.pk] = use
        return True

    def _of(self, task: Task) -> list[Allowance]:
        found = []
        for quota in () if task.standby else of(self._quotas, task.user_id, [task.team_id]):
            key = quota.pk, None if quota.team_id else task.user_id
            if key not in self._allowances:
                self._allowances[key] = allowance(quota, task.user_id, self._now)
            found.append(self._allowances[key])
        return found

    def _team_ids(self) -> list[str]:
        return [task.team_id for task in self._tasks.values() if task.team_id]


def applying(user_ids: Iterable[int], team_ids: Iterable[str], *, lock: bool = False) -> list[Quota]:
    """A quota's row is its lock. It is taken after those of hosts and tasks."""
    rows = Quota.objects.filter(Q(for_everyone=True) | Q(user__in=set(user_ids)) | Q(team__in=set(team_ids)))
    return list((rows.select_for_update(no_key=True) if lock else rows).order_by("pk"))


def of(quotas: list[Quota], user_id: int, team_ids: Iterable[str | None]) -> list[Quota]:
    own = [quota for quota in quotas if quota.user_id == user_id] or [quota for quota in quotas if quota.for_everyone]
    return own + [quota for quota in quotas if quota.team_id and quota.team_id in team_ids]


def of_user(user: User, *, lock: bool = False) -> list[Quota]:
    """With those of all of their teams."""
    team_ids = [team.pk for team in user.own_teams]
    return of(applying([user.pk], team_ids, lock=True) if lock else user.quota_rows, user.pk, team_ids)


def allowance(quota: Quota, user_id: int, now: datetime) -> Allowance:
    theirs = Q(team=quota.team_id) if quota.team_id else Q(user=user_id)
    found, week_start = Allowance(quota, now.timestamp()), instant(allowances.week_of(now.timestamp()).start)
    pending = Task.objects.filter(theirs, closed_at=None, state=State.PENDING)
    for task in pending.filter(timing__start_at__isnull=False).select_related("timing", "resources"):
        found.booked[task.pk] = _unplaced(task)
    holding = Reservation.objects.filter(theirs, stage__in=Reservation.OCCUPYING, is_standby=False).annotate(
        counted_seconds=F("run_seconds")
        + Greatest(F("task__timing__grace_seconds") - GRACE_SECONDS, 0, output_field=PositiveIntegerField()),
        floats_from=Case(
            When(task__timing__start_at=None, then=Coalesce("task__timing__not_before", "task__created_at"))
        ),
    )
    counted = []  # one that ends between these queries must not count twice
    columns = "pk", "task", "stage", "starts_at", "counted_seconds", "gpu_count", "floats_from"
    for pk, task_id, stage, starts_at, seconds, gpus, floats_from in holding.values_list(*columns):
        start = starts_at.timestamp()
        found.booked[task_id] = Use(start, start + seconds, gpus, floats_from.timestamp() if floats_from else inf)
        counted += [pk] * (stage == Reservation.Stage.GRANTED)
    ended = Reservation.objects.filter(theirs, ended_at__gt=week_start).exclude(pk__in=counted)
    uncharged = list(ended.filter(stage=Reservation.Stage.ENDED))
    closed = ended.exclude(pk__in=[row.pk for row in uncharged])
    charged = closed.filter(started_at__gte=week_start).aggregate(total=Sum("charged_gpu_seconds", default=0))
    found.charged_this_week = charged["total"]
    for row in [*uncharged, *closed.filter(started_at__lt=week_start)]:
        if row.started_at:
            start = row.started_at.timestamp()
            found.spent.append(Use(start, start + row.charged_seconds(now), row.gpu_count))
    return found


def _floats_from(task: Task) -> float:
    return inf if task.timing.start_at else (task.timing.not_before or task.created_at).timestamp()


def _unplaced(task: Task) -> Use:
    assert task.timing.start_at
    start, default = task.timing.start_at.timestamp(), settings.RULES.default_run_seconds
    run_seconds = task.timing.time_seconds or min(default, task.timing.max_time_seconds or default)
    return Use(start, start + run_seconds + task.timing.counted_grace_seconds, task.resources.gpus)
