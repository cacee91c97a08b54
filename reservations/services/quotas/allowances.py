"""One quota against the GPU time that counts in it. Instants are Unix seconds."""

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

_AT_ONCE_SECONDS = 60
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Use:
    """Without launch and turnover, so that what someone asks for is what counts."""

    start: float
    end: float
    gpus: float
    floats_from: float = inf
    """For a task with no exact time: the earliest that it may start."""

    @property
    def gpu_seconds(self) -> float:
        return self.gpus * (self.end - self.start)

    def within(self, span: Span) -> float:
        return self.gpus * max(0, min(self.end, span.end) - max(self.start, span.start))


@dataclass(frozen=True)
class Excess:
    """A rule of a quota that a use would break."""

    reason: Reason
    rule: Message
    lifts_at: float | None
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
    quota: Quota
    now: float
    charged_this_week: float = 0
    spent: list[Use] = field(default_factory=list)
    """What is not in that sum: attempts that are not closed yet, or that began in an earlier week."""
    booked: dict[str, Use] = field(default_factory=dict)
    """By task."""

    def excess(self, task_id: str, use: Use) -> Excess | None:
        """What stands against the task having this use, in place of the one that it has."""
        is_new = task_id not in self.booked
        return (
            self._at_once(task_id, use, is_new=is_new)
            or self._weekly(task_id, use)
            or self._advance(task_id, use, was=self.booked.get(task_id))
        )

    def in_week(self, week: Span, without: str = "") -> float:
        charged = self.charged_this_week if week.start <= self.now < week.end else 0
        return charged + sum(use.within(week) for use in [*self.spent, *self._others(without)])

    def in_advance(self, without: str = "") -> list[Use]:
        return sorted(filter(self._is_ahead, self._others(without)), key=lambda use: use.start)

    def weekly_room(self, moment: float, without: str = "") -> float:
        most = self.quota.weekly_gpu_seconds
        return inf if most is None else most - self.in_week(week_of(moment), without)

    def advance_room(self, without: str = "") -> float:
        most = self.quota.advance_gpu_seconds
        return inf if most is None else most - sum(use.gpu_seconds for use in self.in_advance(without))

    def _at_once(self, task_id: str, use: Use, *, is_new: bool) -> Excess | None:
        most = self.quota.gpus
        if most is None or (self.quota.idle_gpus_exempt and not self._is_ahead(use)):
            return None
        # Tasks with no exact time move and run on, so any of them may come to run beside a new one.
        since, floating, meeting = max(use.floats_from, self.now), [], []
        for other in self._others(task_id):
            if is_new and other.floats_from <= since < inf:
                floating.append(other)
            elif other.start < use.end and use.start < other.end:
                meeting.append(other)
        peak = max((sum(b.gpus for b in meeting if b.start <= a.start < b.end) for a in meeting), default=0)
        if use.gpus + peak + sum(other.gpus for other in floating) <= most + _ROUNDING:
            return None
        code = QuotaMessage.GPUS_AT_ONCE_UNLESS_IDLE if self.quota.idle_gpus_exempt else QuotaMessage.GPUS_AT_ONCE
        rule = code(whose=whose(self.quota), gpus=most)
        first_end = min((other.end for other in [*floating, *meeting]), default=None)
        return Excess(Reason.QUOTA_GPUS, rule, first_end, None if first_end is None else QuotaMessage.AS_TASKS_END())

    def _weekly(self, task_id: str, use: Use) -> Excess | None:
        most = self.quota.weekly_gpu_seconds
        for week in _weeks(use) if most is not None else ():
            if most is not None and use.within(week) > self.weekly_room(week.start, task_id) + _ROUNDING:
                rule = QuotaMessage.WEEKLY_USED_UP(whose=whose(self.quota), gpu_seconds=most)
                return Excess(Reason.QUOTA_WEEKLY, rule, week.end if use.within(week) <= most else None)
        return None

    def _advance(self, task_id: str, use: Use, was: Use | None) -> Excess | None:
        most, lacking = self.quota.advance_gpu_seconds, use.gpu_seconds - self.advance_room(task_id)
        is_only_moved = was and use.gpu_seconds <= was.gpu_seconds + _ROUNDING
        if most is None or is_only_moved or not self._is_ahead(use) or lacking <= _ROUNDING:
            return None
        rule = QuotaMessage.IN_ADVANCE(whose=whose(self.quota), gpu_seconds=most)
        for other in self.in_advance(task_id):
            if (lacking := lacking - other.gpu_seconds) <= _ROUNDING:
                return Excess(Reason.QUOTA_ADVANCE, rule, other.start, QuotaMessage.AS_TASKS_START())
        return Excess(
            Reason.QUOTA_ADVANCE, rule, None, QuotaMessage.WHEN_IT_STARTS_AT_ONCE() if use.floats_from < inf else None
        )

    def _is_ahead(self, use: Use) -> bool:
        return use.start > self.now + _AT_ONCE_SECONDS

    def _others(self, task_id: str) -> Iterator[Use]:
        return (use for other_id, use in self.booked.items() if other_id != task_id)


def whose(quota: Quota) -> Message:
    return QuotaMessage.TEAM_QUOTA(team=str(quota.team)) if quota.team_id else QuotaMessage.YOUR_QUOTA()


def week_of(moment: float) -> Span:
    """From Monday to Monday, in the site's zone."""
    day = datetime.fromtimestamp(moment, settings.SITE_ZONE).date()
    monday = datetime.combine(day - timedelta(days=day.weekday()), time(), settings.SITE_ZONE)
    return Span(monday.timestamp(), (monday + timedelta(days=7)).timestamp())


def _weeks(use: Use) -> Iterator[Span]:
    week = week_of(use.start)
    while week.start < use.end:
        yield week
        week = week_of(week.end)


def gpu_count(booking: scheduler.Booking) -> float:
    if not booking.share_mib:
        return len(booking.gpus)
    card = Gpu.objects.get(host=booking.host, uuid=booking.gpus[0])
    return min(1, booking.share_mib / (card.memory_mib or 1))
