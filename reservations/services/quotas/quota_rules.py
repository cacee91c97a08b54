"""Setting quotas, and what they say of a task by itself. `ledger` and `storage` have their other rules."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

import scheduler
from gputide.core.units import counted, describe_duration
from reservations.models import Quota, Task, Team, User
from reservations.services.base import events, permissions, wakeups
from reservations.services.base.clock import instant
from reservations.services.quotas import allowances, ledger, storage
from reservations.services.quotas.allowances import gpu_hours, whose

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
    _note(actor, f"Set the quota of {quota}: {events.listed(limits)}.")
    return quota


@transaction.atomic
def remove(actor: User, subject: Subject) -> None:
    permissions.require_admin(actor, "remove a quota")
    for quota in Quota.objects.filter(**_key(subject)):
        _note(actor, f"Removed the quota of {quota}.")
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


def too_long(quota: Quota) -> str:
    return f"{whose(quota)} is {describe_duration(quota.longest_seconds or 0)} for one task."


def never_allows(task: Task) -> scheduler.Refusal | None:
    stated_seconds = (task.timing.time_seconds or 0) + task.timing.counted_grace_seconds
    in_one_go = 0 if task.timing.resumable or task.resources.gpu_share_mib else stated_seconds * task.resources.gpus
    for quota in _of_task(task):
        if quota.longest_seconds and stated_seconds > quota.longest_seconds:
            reason, rule = "quota_longest", too_long(quota)
        elif quota.gpus is not None and task.resources.gpus > quota.gpus and not quota.idle_gpus_exempt:
            reason, rule = "quota_gpus", f"{whose(quota)} is {counted(quota.gpus, 'GPU')} at once."
        elif (weekly := quota.weekly_gpu_seconds) is not None and max(in_one_go, 1) > weekly:
            reason, rule = "quota_weekly", f"{whose(quota)} is {gpu_hours(weekly)} a week."
        else:
            continue
        if task.timing.counted_grace_seconds and reason != "quota_gpus":
            rule += f" {describe_duration(task.timing.counted_grace_seconds)} of its grace count as time."
        return scheduler.Refusal(reason, f"{rule} Waiting does not lift that: ask for less, or ask an admin.", True)
    return None


def _of_task(task: Task) -> list[Quota]:
    return [] if task.standby else ledger.of(task.user.quota_rows, task.user_id, [task.team_id])


def _key(subject: Subject) -> dict[str, Any]:
    return {"for_everyone": True} if subject is None else {"user" if isinstance(subject, User) else "team": subject}


def _note(actor: User, message: str) -> None:
    events.audit(actor, "quota_changed", message)
    wakeups.try_again(Task.objects.filter(reason__startswith="quota_"), None)
    wakeups.planner()
