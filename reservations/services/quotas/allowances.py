"""Checking one quota against the GPU time that counts in it. Instants are Unix seconds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from math import inf

from django.conf import settings

import scheduler
from gputide.core.reason_codes import Reason
from gputide.core.spans import Span
from reservations.messages import Message, QuotaMessage
from reservations.models import Gpu, Quota
from reservations.services.base.clock import instant
from reservations.services.base.refusals import Refusal

# A use that starts within this time counts as starting now, and not as booked in advance.
_STARTS_NOW_SECONDS = 60
# Sums of floats are compared with this much tolerance.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Use:
    """GPU time that counts in a quota. It leaves out launch and turnover, so that only what was asked for counts."""

    start: float
    end: float
    gpus: float
    earliest_start: float = inf
    """The earliest that the planner may move a task to. It is infinite for a task with an exact time."""

    @property
    def gpu_seconds(self) -> float:
        return self.gpus * (self.end - self.start)

    def gpu_seconds_within(self, span: Span) -> float:
        overlap_seconds = min(self.end, span.end) - max(self.start, span.start)
        return self.gpus * max(0, overlap_seconds)


@dataclass(frozen=True)
class Excess:
    """A rule of a quota that a use would break."""

    reason: Reason
    rule: Message
    lifts_at: float | None
    """When the rule would allow the use, if that is known."""
    lifts_as: Message | None = None
    """What has to happen for the rule to be met. It is set where `lifts_at` depends on the plan."""

    def refusal(self, *, lasting: bool = False) -> Refusal:
        """A `lasting` message stays true as the plan changes, so a long queue is not rewritten with each change."""
        return Refusal(self.reason, Message.join(self.rule, self._when_it_lifts(lasting=lasting)))

    def _when_it_lifts(self, *, lasting: bool) -> Message:
        if self.lifts_as is None:
            if self.lifts_at is None:
                return QuotaMessage.ASK_FOR_LESS()
            return QuotaMessage.LIFTS_AT(at=instant(self.lifts_at))
        if self.lifts_at is None or lasting:
            return QuotaMessage.LIFTS(when=self.lifts_as)
        return QuotaMessage.LIFTS_BY(when=self.lifts_as, at=instant(self.lifts_at))


@dataclass
class Allowance:
    """A quota, with the GPU time that one user or team has used and booked under it."""

    quota: Quota
    now: float
    charged_this_week: float = 0
    """The GPU-seconds of the closed attempts that began this week."""
    other_ended_uses: list[Use] = field(default_factory=list)
    """The ended attempts that are not in that sum, because they are not closed yet or began in an earlier week."""
    booked_by_task: dict[str, Use] = field(default_factory=dict)

    def find_excess(self, task_id: str, use: Use) -> Excess | None:
        """Return the first rule that would be broken if the task had this use in place of its current one."""
        if excess := self._check_gpus_at_once(task_id, use):
            return excess
        if excess := self._check_weekly_limit(task_id, use):
            return excess
        return self._check_advance_limit(task_id, use)

    def gpu_seconds_in_week(self, week: Span, except_task: str = "") -> float:
        is_this_week = week.start <= self.now < week.end
        charged = self.charged_this_week if is_this_week else 0
        uses = [*self.other_ended_uses, *self._booked_uses(except_task)]
        return charged + sum(use.gpu_seconds_within(week) for use in uses)

    def uses_in_advance(self, except_task: str = "") -> list[Use]:
        """Return the booked uses that are not due yet, earliest first."""
        uses = [use for use in self._booked_uses(except_task) if self._is_in_advance(use)]
        return sorted(uses, key=lambda use: use.start)

    def weekly_gpu_seconds_left(self, moment: float, except_task: str = "") -> float:
        limit = self.quota.weekly_gpu_seconds
        if limit is None:
            return inf
        return limit - self.gpu_seconds_in_week(week_of(moment), except_task)

    def advance_gpu_seconds_left(self, except_task: str = "") -> float:
        limit = self.quota.advance_gpu_seconds
        if limit is None:
            return inf
        return limit - sum(use.gpu_seconds for use in self.uses_in_advance(except_task))

    def _check_gpus_at_once(self, task_id: str, use: Use) -> Excess | None:
        limit = self.quota.gpus
        if limit is None:
            return None
        if self.quota.idle_gpus_exempt and not self._is_in_advance(use):
            return None
        movable, overlapping = self._competing_uses(task_id, use)
        if use.gpus + _peak_gpus(overlapping) + sum(other.gpus for other in movable) <= limit + _TOLERANCE:
            return None
        code = QuotaMessage.GPUS_AT_ONCE_UNLESS_IDLE if self.quota.idle_gpus_exempt else QuotaMessage.GPUS_AT_ONCE
        rule = code(whose=describe_quota(self.quota), gpus=limit)
        competing = movable + overlapping
        if not competing:
            return Excess(Reason.QUOTA_GPUS, rule, lifts_at=None)
        first_end = min(other.end for other in competing)
        return Excess(Reason.QUOTA_GPUS, rule, lifts_at=first_end, lifts_as=QuotaMessage.AS_TASKS_END())

    def _competing_uses(self, task_id: str, use: Use) -> tuple[list[Use], list[Use]]:
        """Return the other uses that could be moved beside this one, and those of the rest that overlap it.

        Tasks with no exact time move and run on. So when such a task is first booked, any other such task that may
        start as early counts in full, wherever it lies in the plan now.
        """
        is_new_and_movable = task_id not in self.booked_by_task and use.earliest_start < inf
        earliest_start = max(use.earliest_start, self.now)
        movable = []
        overlapping = []
        for other in self._booked_uses(except_task=task_id):
            if is_new_and_movable and other.earliest_start <= earliest_start:
                movable.append(other)
            elif other.start < use.end and use.start < other.end:
                overlapping.append(other)
        return movable, overlapping

    def _check_weekly_limit(self, task_id: str, use: Use) -> Excess | None:
        limit = self.quota.weekly_gpu_seconds
        if limit is None:
            return None
        for week in _weeks_touched(use):
            wanted = use.gpu_seconds_within(week)
            if wanted > self.weekly_gpu_seconds_left(week.start, except_task=task_id) + _TOLERANCE:
                rule = QuotaMessage.WEEKLY_USED_UP(whose=describe_quota(self.quota), gpu_seconds=limit)
                return Excess(Reason.QUOTA_WEEKLY, rule, lifts_at=week.end if wanted <= limit else None)
        return None

    def _check_advance_limit(self, task_id: str, use: Use) -> Excess | None:
        limit = self.quota.advance_gpu_seconds
        if limit is None or not self._is_in_advance(use):
            return None
        current_use = self.booked_by_task.get(task_id)
        if current_use and use.gpu_seconds <= current_use.gpu_seconds + _TOLERANCE:
            return None  # The booking only moves, and does not grow.
        lacking_gpu_seconds = use.gpu_seconds - self.advance_gpu_seconds_left(except_task=task_id)
        if lacking_gpu_seconds <= _TOLERANCE:
            return None

        rule = QuotaMessage.IN_ADVANCE(whose=describe_quota(self.quota), gpu_seconds=limit)
        # Each booking stops counting when it starts, so find the start that makes enough room.
        for other in self.uses_in_advance(except_task=task_id):
            lacking_gpu_seconds -= other.gpu_seconds
            if lacking_gpu_seconds <= _TOLERANCE:
                return Excess(Reason.QUOTA_ADVANCE, rule, lifts_at=other.start, lifts_as=QuotaMessage.AS_TASKS_START())
        if use.earliest_start < inf:
            return Excess(Reason.QUOTA_ADVANCE, rule, lifts_at=None, lifts_as=QuotaMessage.WHEN_IT_STARTS_AT_ONCE())
        return Excess(Reason.QUOTA_ADVANCE, rule, lifts_at=None)

    def _is_in_advance(self, use: Use) -> bool:
        return use.start > self.now + _STARTS_NOW_SECONDS

    def _booked_uses(self, except_task: str) -> Iterator[Use]:
        return (use for task_id, use in self.booked_by_task.items() if task_id != except_task)


def describe_quota(quota: Quota) -> Message:
    """Name a quota for a message, as the reader's own or as their team's."""
    return QuotaMessage.TEAM_QUOTA(team=str(quota.team)) if quota.team_id else QuotaMessage.YOUR_QUOTA()


def week_of(moment: float) -> Span:
    """Return the week that a moment lies in, from Monday to Monday in the site's time zone."""
    day = datetime.fromtimestamp(moment, settings.SITE_ZONE).date()
    monday = day - timedelta(days=day.weekday())
    start = datetime.combine(monday, time(), settings.SITE_ZONE)
    end = start + timedelta(days=7)
    return Span(start.timestamp(), end.timestamp())


def gpu_count(booking: scheduler.Booking) -> float:
    """Return how many GPUs a booking counts as. A share counts as its fraction of the GPU's memory."""
    if not booking.share_mib:
        return len(booking.gpus)
    gpu = Gpu.objects.get(host=booking.host, uuid=booking.gpus[0])
    return min(1, booking.share_mib / (gpu.memory_mib or 1))


def _weeks_touched(use: Use) -> Iterator[Span]:
    week = week_of(use.start)
    while week.start < use.end:
        yield week
        week = week_of(week.end)


def _peak_gpus(uses: list[Use]) -> float:
    """Return the most GPUs that these uses have at any one time. That peak is always at the start of one of them."""
    peak: float = 0
    for starting in uses:
        gpus_then = sum(use.gpus for use in uses if use.start <= starting.start < use.end)
        peak = max(peak, gpus_then)
    return peak
