"""Setting quotas, and what they say of a task by itself. `ledger` and `storage` have their other rules."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from gputide.core.reason_codes import QUOTA_REASONS, Reason
from reservations.messages import AuditMessage, Message, QuotaMessage
from reservations.models import Quota, Task, Team, User
from reservations.services.base import events, permissions, wakeups
from reservations.services.base.clock import instant
from reservations.services.base.refusals import Refusal
from reservations.services.quotas import allowances, ledger, storage
from reservations.services.quotas.allowances import whose

Subject = User | Team | None
"""None is everyone."""


@dataclass(frozen=True)
class Standing:
    quota: Quota
    weekly_gpu_seconds: int
    week_ends_at: datetime
    gpus: float
    advance_gpu_seconds: int
    storage_bytes: int


@transaction.atomic
def change(actor: User, subject: Subject, **limits: Any) -> Quota:
    """A user's first begins as a copy of everyone's, which it replaces. What is booked already stays booked."""
    permissions.require_admin(actor, "set a quota")
    common = Quota.objects.filter(for_everyone=True).values(*Quota.LIMITS, "idle_gpus_exempt").first()
    start = dict(common) if common and isinstance(subject, User) else {}
    quota, _ = Quota.objects.update_or_create(**_key(subject), defaults=limits, create_defaults=start | limits)
    _note(actor, AuditMessage.QUOTA_SET(subject=str(quota), changes=events.listed(limits)))
    return quota


@transaction.atomic
def remove(actor: User, subject: Subject) -> None:
    permissions.require_admin(actor, "remove a quota")
    for quota in Quota.objects.filter(**_key(subject)):
        _note(actor, AuditMessage.QUOTA_REMOVED(subject=str(quota)))
        quota.delete()


def of(subject: Subject) -> Quota | None:
    return Quota.objects.filter(**_key(subject)).first()


def standings(user: User) -> list[Standing]:
    now, found = timezone.now(), []
    week = allowances.week_of(now.timestamp())
    for quota in ledger.of_user(user):
        used = ledger.allowance(quota, user.pk, now)
        gpus = sum(use.gpus for use in used.booked.values() if use.start <= now.timestamp())
        ahead = round(sum(use.gpu_seconds for use in used.in_advance()))
        found.append(
            Standing(quota, round(used.in_week(week)), instant(week.end), gpus, ahead, storage.used_bytes(quota, user))
        )
    return found


def longest(task: Task) -> Quota | None:
    """The one that limits its time the most."""
    limiting = [quota for quota in _of_task(task) if quota.longest_seconds]
    return min(limiting, key=lambda quota: quota.longest_seconds or 0, default=None)


def too_long(quota: Quota) -> Message:
    return QuotaMessage.LONGEST_TASK(whose=whose(quota), seconds=quota.longest_seconds or 0)


def never_allows(task: Task) -> Refusal | None:
    """Return a refusal if the task alone asks for more than one of its quotas, so that no waiting would help."""
    for quota in _of_task(task):
        if refusal := _exceeds_alone(task, quota):
            return refusal
    return None


def _exceeds_alone(task: Task, quota: Quota) -> Refusal | None:
    gpus = task.resources.gpus
    grace_seconds = task.timing.counted_grace_seconds
    stated_seconds = (task.timing.time_seconds or 0) + grace_seconds
    # A resumable task can spread its time over several weeks, and a share costs only a part of its card.
    least_gpu_seconds = 1
    if not task.timing.resumable and not task.resources.gpu_share_mib:
        least_gpu_seconds = max(1, stated_seconds * gpus)

    if quota.longest_seconds and stated_seconds > quota.longest_seconds:
        reason = Reason.QUOTA_LONGEST
        rule = too_long(quota)
    elif quota.gpus is not None and gpus > quota.gpus and not quota.idle_gpus_exempt:
        reason = Reason.QUOTA_GPUS
        rule = QuotaMessage.GPUS_AT_ONCE(whose=whose(quota), gpus=quota.gpus)
    elif quota.weekly_gpu_seconds is not None and least_gpu_seconds > quota.weekly_gpu_seconds:
        reason = Reason.QUOTA_WEEKLY
        rule = QuotaMessage.WEEKLY(whose=whose(quota), gpu_seconds=quota.weekly_gpu_seconds)
    else:
        return None
    if grace_seconds and reason != Reason.QUOTA_GPUS:
        rule = Message.join(rule, QuotaMessage.GRACE_COUNTS(seconds=grace_seconds))
    return Refusal(reason, Message.join(rule, QuotaMessage.NEVER_LIFTS()), permanent=True)


def _of_task(task: Task) -> list[Quota]:
    return [] if task.standby else ledger.of(task.user.quota_rows, task.user_id, [task.team_id])


def _key(subject: Subject) -> dict[str, Any]:
    return {"for_everyone": True} if subject is None else {"user" if isinstance(subject, User) else "team": subject}


def _note(actor: User, message: Message) -> None:
    events.audit(actor, "quota_changed", message)
    wakeups.try_again(Task.objects.filter(reason__in=QUOTA_REASONS), None)
    wakeups.planner()
