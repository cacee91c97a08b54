"""Checking the files that users store against their quotas."""

from django.conf import settings
from django.db.models import Min, QuerySet, Sum

from reservations.messages import Message, QuotaMessage
from reservations.models import Quota, Task, Upload, User
from reservations.services.base.errors import Conflict
from reservations.services.quotas import ledger
from reservations.services.quotas.allowances import describe_quota


def check(user: User, more_bytes: int = 0) -> None:
    """Refuse more files if a storage quota has no room for them. Results count in it, but are never refused.

    With `more_bytes`, call this in the transaction that stores those bytes.
    """
    for quota in ledger.quotas_of_user(user, lock=bool(more_bytes)):
        if quota.storage_bytes is None:
            continue
        if more_bytes > quota.storage_bytes:
            message = QuotaMessage.STORAGE_TOO_SMALL(
                whose=describe_quota(quota), most_bytes=quota.storage_bytes, more_bytes=more_bytes
            )
            raise Conflict("quota_storage", message)
        used = used_bytes(quota, user)
        if used + more_bytes <= quota.storage_bytes:
            continue
        if more_bytes:
            rule = QuotaMessage.STORAGE_WOULD_OVERFLOW(
                whose=describe_quota(quota), most_bytes=quota.storage_bytes, used_bytes=used, more_bytes=more_bytes
            )
        else:
            rule = QuotaMessage.STORAGE_FULL(
                whose=describe_quota(quota), most_bytes=quota.storage_bytes, used_bytes=used
            )
        raise Conflict("quota_storage", Message.join(rule, _how_room_is_made(quota, user)))


def _how_room_is_made(quota: Quota, user: User) -> Message:
    with_files = Task.objects.filter(user__in=_users_sharing(quota, user), files_deleted_at=None)
    if first_end := with_files.aggregate(first_end=Min("closed_at"))["first_end"]:
        return QuotaMessage.LIFTS_BY_DELETING_OR_EXPIRY(expiry=first_end + settings.KEEP_FILES)
    return QuotaMessage.LIFTS_BY_DELETING()


def used_bytes(quota: Quota, user: User) -> int:
    """Return the size of the uploads and results that count in a quota."""
    users = _users_sharing(quota, user)
    uploaded = Upload.objects.filter(user__in=users).aggregate(size=Sum("size_bytes", default=0))
    results = Task.objects.filter(user__in=users, output_bytes__gt=0).aggregate(size=Sum("output_bytes", default=0))
    return int(uploaded["size"] + results["size"])


def _users_sharing(quota: Quota, user: User) -> QuerySet[User]:
    return quota.team.members.all() if quota.team else User.objects.filter(pk=user.pk)
