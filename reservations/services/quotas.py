"""Setting quotas, and the rules of theirs that need no calendar. `ledger` has the others."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Min, QuerySet, Sum
from django.utils import timezone

import scheduler
from gputide.core.units import counted, describe_bytes, describe_duration
from reservations.models import Quota, Task, Team, Upload, User
from reservations.services import accounts, allowances, events, ledger, queue, wakeups
from reservations.services.allowances import gpu_hours, whose
from reservations.services.clock import instant, spoken
from reservations.services.errors import Conflict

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
    accounts.require_admin(actor, "set a quota")
    common = Quota.objects.filter(for_everyone=True).values(*Quota.LIMITS, "idle_gpus_exempt").first()
    start = dict(common) if common and isinstance(subject, User) else {}
    quota, _ = Quota.objects.update_or_create(**_key(subject), defaults=limits, create_defaults=start | limits)
    listed = ", ".join(f"{name} = {value}" for name, value in limits.items())
    _note(actor, f"Set the quota of {quota}: {listed}.")
    return quota


@transaction.atomic
def remove(actor: User, subject: Subject) -> None:
    accounts.require_admin(actor, "remove a quota")
    for quota in Quota.objects.filter(**_key(subject)):
        _note(actor, f"Removed the quota of {quota}.")
        quota.delete()


def standings(user: User) -> list[Standing]:
    now, found = timezone.now(), []
    week = allowances.week_of(now.timestamp())
    for quota in _of_user(user):
        used = ledger.allowance(quota, user.pk, now)
        gpus = sum(use.gpus for use in used.booked.values() if use.start <= now.timestamp())
        ahead = round(sum(use.gpu_seconds for use in used.in_advance()))
        found.append(Standing(quota, round(used.in_week(week)), instant(week.end), gpus, ahead, _stored(quota, user)))
    return found


def longest(task: Task) -> Quota | None:
    """The one that limits its time the most."""
    limiting = [quota for quota in _of_task(task) if quota.longest_seconds]
    return min(limiting, key=lambda quota: quota.longest_seconds or 0, default=None)


def too_long(quota: Quota) -> str:
    return f"{whose(quota)} is {describe_duration(quota.longest_seconds or 0)} for one task."


def never_allows(task: Task) -> scheduler.Refusal | None:
    in_one_go = 0 if task.resumable else (task.time_seconds or 0) * task.gpus
    for quota in _of_task(task):
        if quota.longest_seconds and (task.time_seconds or 0) > quota.longest_seconds:
            reason, rule = "quota_longest", too_long(quota)
        elif quota.gpus is not None and task.gpus > quota.gpus and not quota.idle_gpus_exempt:
            reason, rule = "quota_gpus", f"{whose(quota)} is {counted(quota.gpus, 'GPU')} at once."
        elif (weekly := quota.weekly_gpu_seconds) is not None and max(in_one_go, 1) > weekly:
            reason, rule = "quota_weekly", f"{whose(quota)} is {gpu_hours(weekly)} a week."
        else:
            continue
        return scheduler.Refusal(reason, f"{rule} Waiting does not lift that: ask for less, or ask an admin.", True)
    return None


def check_storage(user: User, more_bytes: int = 0) -> None:
    """With `more_bytes`, call it in the transaction that stores them. Results count, but are never refused."""
    for quota in _of_user(user, lock=bool(more_bytes)):
        if quota.storage_bytes is not None and (used := _stored(quota, user)) + more_bytes > quota.storage_bytes:
            kept = Task.objects.filter(user__in=_sharing(quota, user), files_deleted_at=None)
            first = kept.aggregate(first=Min("closed_at"))["first"]
            expiry = f", or as tasks' files expire, from {spoken(first + settings.KEEP_FILES)}" if first else ""
            more = f", and this is {describe_bytes(more_bytes)} more" if more_bytes else ""
            raise Conflict(
                "quota_storage",
                f"{whose(quota)} is {describe_bytes(quota.storage_bytes)} of storage. {describe_bytes(used)} is "
                f"used{more}. That lifts as you delete files with `gputide rm` and `gputide data rm`{expiry}.",
            )


def _stored(quota: Quota, user: User) -> int:
    users = _sharing(quota, user)
    uploaded = Upload.objects.filter(user__in=users).aggregate(size=Sum("size_bytes", default=0))
    returned = Task.objects.filter(user__in=users).aggregate(size=Sum("output_bytes", default=0))
    return int(uploaded["size"] + returned["size"])


def _sharing(quota: Quota, user: User) -> QuerySet[User]:
    return quota.team.members.all() if quota.team else User.objects.filter(pk=user.pk)


def _of_user(user: User, *, lock: bool = False) -> list[Quota]:
    team_ids = list(user.teams.values_list("pk", flat=True))
    return ledger.of(ledger.applying([user.pk], team_ids, lock=lock), user.pk, team_ids)


def _of_task(task: Task) -> list[Quota]:
    return ledger.of(ledger.applying([task.user_id], filter(None, [task.team_id])), task.user_id, [task.team_id])


def _key(subject: Subject) -> dict[str, Any]:
    return {"for_everyone": True} if subject is None else {"user" if isinstance(subject, User) else "team": subject}


def _note(actor: User, message: str) -> None:
    events.audit(actor, "quota_changed", message)
    queue.try_again(Task.objects.filter(reason__startswith="quota_"), None)
    wakeups.planner()
