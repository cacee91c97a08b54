"""The quotas of some tasks, with all the GPU time that counts in them.

A plan is made against a ledger that takes no lock. The code that then stores a booking checks it again, against a
ledger that has locked the quotas.
"""

from collections.abc import Iterable, Mapping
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
    """Checks the bookings of some tasks against their quotas, and counts each one that it allows."""

    def __init__(self, tasks: Iterable[Task], now: datetime, *, lock: bool = False) -> None:
        self._tasks = {task.pk: task for task in tasks}
        self._now = now
        user_ids = [task.user_id for task in self._tasks.values()]
        team_ids = [task.team_id for task in self._tasks.values() if task.team_id]
        self._quotas = _load_quotas(user_ids, team_ids, lock=lock)
        # The key is a quota's id and a user's. A team's quota has None as its user, because all members share it.
        self._allowances: dict[tuple[int, int | None], Allowance] = {}
        self.excesses: dict[str, Excess] = {}
        """For each task that this ledger has turned down, the rule that it would break."""

    def take(self, booking: scheduler.Booking) -> bool:
        """Count a booking in place of its task's old one if every quota allows it, and return whether they do."""
        task = self._tasks[booking.task]
        if not self._allowances_for(task):
            return True
        use = Use(
            start=booking.start,
            end=booking.start + booking.run_seconds + task.timing.counted_grace_seconds,
            gpus=allowances.gpu_count(booking),
            earliest_start=_earliest_start(task),
        )
        return self._count_if_allowed(task, use)

    def take_unplaced(self, task: Task) -> bool:
        """Do the same for a task that has no place yet. One with an exact time counts as soon as it is accepted."""
        if not task.timing.start_at:
            return True
        return self._count_if_allowed(task, _use_of_unplaced(task))

    def fitted(self, request: scheduler.Request) -> scheduler.Request:
        """Shorten a request to what is left of its quotas, as far as its task would settle for less time."""
        task = self._tasks[request.task]
        weekly_seconds = self.room_seconds(task, max(request.not_before, self._now.timestamp()))
        # A piece can be cut to what may be booked in advance, too.
        piece_seconds = weekly_seconds
        if task.resources.gpus:
            for allowance in self._allowances_for(task):
                piece_seconds = min(piece_seconds, allowance.advance_gpu_seconds_left() / task.resources.gpus)
        if piece_seconds == inf:
            return request

        def capped(times: Mapping[str, scheduler.RunTime], seconds: float) -> Mapping[str, scheduler.RunTime]:
            if seconds == inf:
                return times
            most_seconds = floor(seconds - task.timing.counted_grace_seconds)
            return {kind: run_time.at_most(most_seconds) for kind, run_time in times.items()}

        run_times = capped(request.run_times, piece_seconds if request.runs_in_pieces else weekly_seconds)
        return replace(request, run_times=run_times, piece_times=capped(request.piece_times, piece_seconds))

    def room_seconds(self, task: Task, moment: float) -> float:
        """Return how much more run time the task's weekly quotas allow in the week of `moment`."""
        if not task.resources.gpus:
            return inf
        left_per_quota = [allowance.weekly_gpu_seconds_left(moment) for allowance in self._allowances_for(task)]
        return min(left_per_quota, default=inf) / task.resources.gpus

    def _count_if_allowed(self, task: Task, use: Use) -> bool:
        task_allowances = self._allowances_for(task)
        for allowance in task_allowances:
            if excess := allowance.find_excess(task.pk, use):
                self.excesses[task.pk] = excess
                return False
        for allowance in task_allowances:
            allowance.booked_by_task[task.pk] = use
        return True

    def _allowances_for(self, task: Task) -> list[Allowance]:
        """Return the allowances that a task counts in, loading each on first use. A standby task counts in none."""
        if task.standby:
            return []
        task_allowances = []
        for quota in quotas_that_apply(self._quotas, task.user_id, [task.team_id]):
            key = (quota.pk, None if quota.team_id else task.user_id)
            if key not in self._allowances:
                self._allowances[key] = load_allowance(quota, task.user_id, self._now)
            task_allowances.append(self._allowances[key])
        return task_allowances


def quotas_that_apply(quotas: list[Quota], user_id: int, team_ids: Iterable[str | None]) -> list[Quota]:
    """Pick the user's own quota, or else the one for everyone, and the quotas of these teams."""
    personal_quotas = [quota for quota in quotas if quota.user_id == user_id]
    if not personal_quotas:
        personal_quotas = [quota for quota in quotas if quota.for_everyone]
    team_quotas = [quota for quota in quotas if quota.team_id and quota.team_id in team_ids]
    return personal_quotas + team_quotas


def quotas_of_user(user: User, *, lock: bool = False) -> list[Quota]:
    """Return the quota that applies to a user, and the quotas of all of their teams."""
    team_ids = [team.pk for team in user.own_teams]
    quotas = _load_quotas([user.pk], team_ids, lock=True) if lock else user.quota_rows
    return quotas_that_apply(quotas, user.pk, team_ids)


def load_allowance(quota: Quota, user_id: int, now: datetime) -> Allowance:
    """Read all the GPU time that counts in a quota: the whole team's for a team's quota, and otherwise the user's."""
    under_quota = Q(team=quota.team_id) if quota.team_id else Q(user=user_id)
    allowance = Allowance(quota, now.timestamp())
    _add_unplaced_tasks(allowance, under_quota)
    granted_ids = _add_occupying_reservations(allowance, under_quota)
    # An attempt that ends between these two steps must not count twice.
    _add_ended_attempts(allowance, under_quota, now, already_counted_ids=granted_ids)
    return allowance


def _load_quotas(user_ids: Iterable[int], team_ids: Iterable[str], *, lock: bool) -> list[Quota]:
    """Read every quota that could apply. A quota's row is its lock, which is taken after those of hosts and tasks."""
    quotas = Quota.objects.filter(Q(for_everyone=True) | Q(user__in=set(user_ids)) | Q(team__in=set(team_ids)))
    if lock:
        quotas = quotas.select_for_update(no_key=True)
    return list(quotas.order_by("pk"))


def _add_unplaced_tasks(allowance: Allowance, under_quota: Q) -> None:
    pending = Task.objects.filter(under_quota, closed_at=None, state=State.PENDING)
    for task in pending.filter(timing__start_at__isnull=False).select_related("timing", "resources"):
        allowance.booked_by_task[task.pk] = _use_of_unplaced(task)


def _add_occupying_reservations(allowance: Allowance, under_quota: Q) -> list[str]:
    """Count the planned and the granted reservations, and return the ids of the granted ones."""
    # These two expressions are `TaskTiming.counted_grace_seconds` and `_earliest_start`, in SQL.
    grace = Greatest(F("task__timing__grace_seconds") - GRACE_SECONDS, 0, output_field=PositiveIntegerField())
    earliest = Case(When(task__timing__start_at=None, then=Coalesce("task__timing__not_before", "task__created_at")))
    occupying = Reservation.objects.filter(under_quota, stage__in=Reservation.OCCUPYING, is_standby=False)
    annotated = occupying.annotate(counted_seconds=F("run_seconds") + grace, earliest_start=earliest)
    rows = annotated.values_list("pk", "task", "stage", "starts_at", "counted_seconds", "gpu_count", "earliest_start")
    granted_ids = []
    for reservation_id, task_id, stage, starts_at, counted_seconds, gpu_count, earliest_start in rows:
        start = starts_at.timestamp()
        allowance.booked_by_task[task_id] = Use(
            start=start,
            end=start + counted_seconds,
            gpus=gpu_count,
            earliest_start=earliest_start.timestamp() if earliest_start else inf,
        )
        if stage == Reservation.Stage.GRANTED:
            granted_ids.append(reservation_id)
    return granted_ids


def _add_ended_attempts(allowance: Allowance, under_quota: Q, now: datetime, already_counted_ids: list[str]) -> None:
    """Count the attempts that ended this week. The database sums the closed ones that also began this week."""
    week_start = instant(allowances.week_of(now.timestamp()).start)
    ended = Reservation.objects.filter(under_quota, ended_at__gt=week_start).exclude(pk__in=already_counted_ids)
    unclosed = list(ended.filter(stage=Reservation.Stage.ENDED))
    closed = ended.exclude(pk__in=[attempt.pk for attempt in unclosed])
    charged = closed.filter(started_at__gte=week_start).aggregate(total=Sum("charged_gpu_seconds", default=0))
    allowance.charged_this_week = charged["total"]
    begun_earlier = list(closed.filter(started_at__lt=week_start))
    for attempt in unclosed + begun_earlier:
        if attempt.started_at:
            start = attempt.started_at.timestamp()
            use = Use(start=start, end=start + attempt.charged_seconds(now), gpus=attempt.gpu_count)
            allowance.other_ended_uses.append(use)


def _earliest_start(task: Task) -> float:
    if task.timing.start_at:
        return inf
    return (task.timing.not_before or task.created_at).timestamp()


def _use_of_unplaced(task: Task) -> Use:
    """Return what a task with an exact time counts as while it has no place."""
    timing = task.timing
    assert timing.start_at
    start = timing.start_at.timestamp()
    default_seconds = settings.RULES.default_run_seconds
    if timing.time_seconds:
        run_seconds = timing.time_seconds
    elif timing.max_time_seconds:
        run_seconds = min(default_seconds, timing.max_time_seconds)
    else:
        run_seconds = default_seconds
    return Use(start=start, end=start + run_seconds + timing.counted_grace_seconds, gpus=task.resources.gpus)
