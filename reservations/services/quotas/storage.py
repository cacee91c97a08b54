"""What users store, against their quotas."""

from django.conf import settings
from django.db.models import Min, QuerySet, Sum

from gputide.core.units import describe_bytes
from reservations.models import Quota, Task, Upload, User
from reservations.services.base.clock import spoken
from reservations.services.base.errors import Conflict
from reservations.services.quotas import ledger
from reservations.services.quotas.allowances import whose


def check(user: User, more_bytes: int = 0) -> None:
    """With `more_bytes`, call it in the transaction that stores them. Results count, but are never refused."""
    for quota in ledger.of_user(user, lock=bool(more_bytes)):
        if quota.storage_bytes is not None and (used := used_bytes(quota, user)) + more_bytes > quota.storage_bytes:
            if more_bytes > quota.storage_bytes:
                rule = f"{whose(quota)} is {describe_bytes(quota.storage_bytes)} of storage"
                raise Conflict(
                    "quota_storage", f"{rule}, and this alone is {describe_bytes(more_bytes)}. Ask an admin."
                )
            kept = Task.objects.filter(user__in=_sharing(quota, user), files_deleted_at=None)
            first = kept.aggregate(first=Min("closed_at"))["first"]
            expiry = f", or as tasks' files expire, from {spoken(first + settings.KEEP_FILES)}" if first else ""
            more = f", and this is {describe_bytes(more_bytes)} more" if more_bytes else ""
            raise Conflict(
                "quota_storage",
                f"{whose(quota)} is {describe_bytes(quota.storage_bytes)} of storage. {describe_bytes(used)} is "
                f"used{more}. That lifts as you delete files with `gputide rm` and `gputide data rm`{expiry}.",
            )


def used_bytes(quota: Quota, user: User) -> int:
    users = _sharing(quota, user)
    uploaded = Upload.objects.filter(user__in=users).aggregate(size=Sum("size_bytes", default=0))
    returned = Task.objects.filter(user__in=users, output_bytes__gt=0).aggregate(size=Sum("output_bytes", default=0))
    return int(uploaded["size"] + returned["size"])


def _sharing(quota: Quota, user: User) -> QuerySet[User]:
    return quota.team.members.all() if quota.team else User.objects.filter(pk=user.pk)
