"""Setting quotas, showing how much of them is used, and checking a single task against them.

`ledger` checks a task together with the other GPU time that counts in its quotas, and `storage` checks stored files.
"""

from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.db import transaction
from django.utils import timezone

from gputide.core.reason_codes import QUOTA_REASONS, Reason
from reservations.messages import AuditMessage, Message, QuotaMessage
from reservations.models import Quota, Task, Team, User
from reservations.services.base import events, permissions, wakeups
from reservations.services.base.change_words import describe_changes
from reservations.services.base.clock import instant
from reservations.services.base.refusals import Refusal
from reservations.services.quotas import allowances, ledger, storage
from reservations.services.quotas.allowances import describe_quota

Subject = User | Team | None
"""Whose quota it is. None means the quota for everyone."""


@dataclass(frozen=True)
class Standing:
    """How much of each of a quota's limits is used."""

    quota: Quota
    weekly_gpu_seconds: int
    week_ends_at: datetime
    gpus: float
    advance_gpu_seconds: int
    storage_bytes: int


@transaction.atomic
def change(actor: User, subject: Subject, **limits: Any) -> Quota:
    """Set some limits of a quota. What is booked already stays booked.

    A user's own quota replaces the one for everyone, so it begins as a copy of that.
    """
    permissions.require_admin(actor, "set a quota")
    limits_for_everyone = Quota.objects.filter(for_everyone=True).values(*Quota.LIMITS, "idle_gpus_exempt").first()
    first_limits = limits
    if limits_for_everyone and isinstance(subject, User):
        first_limits = {**limits_for_everyone, **limits}
    quota, _ = Quota.objects.update_or_create(**_lookup_for(subject), defaults=limits, create_defaults=first_limits)
    _audit_and_replan(actor, AuditMessage.QUOTA_SET(subject=str(quota), changes=describe_changes(limits)))
    return quota


@transaction.atomic
def remove(actor: User, subject: Subject) -> None:
    permissions.require_admin(actor, "remove a quota")
    for quota in Quota.objects.filter(**_lookup_for(subject)):
        _audit_and_replan(actor, AuditMessage.QUOTA_REMOVED(subject=str(quota)))
        quota.delete()


def find(subject: Subject) -> Quota | None:
    """Return the quota that was set for exactly this subject, if there is one."""
    return Quota.objects.filter(**_lookup_for(subject)).first()


def standings(user: User) -> list[Standing]:
    """Return how much is used of each quota that applies to a user."""
    now = timezone.now()
    return [_standing(quota, user, now) for quota in ledger.quotas_of_user(user)]


def _standing(quota: Quota, user: User, now: datetime) -> Standing:
    week = allowances.week_of(now.timestamp())
    allowance = ledger.load_allowance(quota, user.pk, now)
    return Standing(
        quota,
        weekly_gpu_seconds=round(allowance.gpu_seconds_in_week(week)),
        week_ends_at=instant(week.end),
        gpus=sum(use.gpus for use in allowance.booked_by_task.values() if use.start <= now.timestamp()),
        advance_gpu_seconds=round(sum(use.gpu_seconds for use in allowance.uses_in_advance())),
        storage_bytes=storage.used_bytes(quota, user),
    )


def find_tightest_time_limit(task: Task) -> Quota | None:
    """Return the quota that limits a task's run time the most, if any does."""
    limiting = [quota for quota in _quotas_of_task(task) if quota.longest_seconds]
    return min(limiting, key=attrgetter("longest_seconds"), default=None)


def explain_too_long(quota: Quota) -> Message:
    return QuotaMessage.LONGEST_TASK(whose=describe_quota(quota), seconds=quota.longest_seconds or 0)


def find_permanent_refusal(task: Task) -> Refusal | None:
    """Return a refusal if the task alone asks for more than one of its quotas, so that no waiting would help."""
    for quota in _quotas_of_task(task):
        if refusal := _exceeds_alone(task, quota):
            return refusal
    return None


def _exceeds_alone(task: Task, quota: Quota) -> Refusal | None:
    gpus = task.resources.gpus
    grace_seconds = task.timing.counted_grace_seconds
    stated_seconds = (task.timing.time_seconds or 0) + grace_seconds
    # A resumable task can spread its time over several weeks, and a share costs only a part of its card.
    least_gpu_seconds = min(1, gpus)
    if gpus and not task.timing.resumable and not task.resources.gpu_share_mib:
        least_gpu_seconds = max(1, stated_seconds * gpus)

    if quota.longest_seconds and stated_seconds > quota.longest_seconds:
        reason = Reason.QUOTA_LONGEST
        rule = explain_too_long(quota)
    elif quota.gpus is not None and gpus > quota.gpus and not quota.idle_gpus_exempt:
        reason = Reason.QUOTA_GPUS
        rule = QuotaMessage.GPUS_AT_ONCE(whose=describe_quota(quota), gpus=quota.gpus)
    elif quota.weekly_gpu_seconds is not None and least_gpu_seconds > quota.weekly_gpu_seconds:
        reason = Reason.QUOTA_WEEKLY
        rule = QuotaMessage.WEEKLY(whose=describe_quota(quota), gpu_seconds=quota.weekly_gpu_seconds)
    else:
        return None
    if grace_seconds and reason != Reason.QUOTA_GPUS:
        rule = Message.join(rule, QuotaMessage.GRACE_COUNTS(seconds=grace_seconds))
    return Refusal(reason, Message.join(rule, QuotaMessage.NEVER_LIFTS()), permanent=True)


def _quotas_of_task(task: Task) -> list[Quota]:
    if task.standby:
        return []
    return ledger.quotas_that_apply(task.user.quota_rows, task.user_id, [task.team_id])


def _lookup_for(subject: Subject) -> dict[str, Any]:
    if subject is None:
        return {"for_everyone": True}
    if isinstance(subject, User):
        return {"user": subject}
    return {"team": subject}


def _audit_and_replan(actor: User, message: Message) -> None:
    """Record a change of a quota, and have the tasks that wait for any quota planned again."""
    events.audit(actor, "quota_changed", message)
    wakeups.plan_again(Task.objects.filter(reason__in=QUOTA_REASONS))
    wakeups.wake_planner()
