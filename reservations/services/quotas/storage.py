"""Checking the files that users store against their quotas."""

from math import inf

from django.conf import settings
from django.db.models import Min, QuerySet, Sum

from reservations.messages import Message, QuotaMessage
from reservations.models import Content, PartialContent, Quota, Task, User
from reservations.services.base.errors import Conflict
from reservations.services.quotas import ledger
from reservations.services.quotas.allowances import describe_quota


def check(user: User, more_bytes: int = 0) -> None:
    """Refuse more files if a storage quota has no room for them.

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


def room_bytes(user: User) -> float:
    """Return how much more the user's tightest quota allows. It is negative if that quota is exceeded."""
    quotas = ledger.quotas_of_user(user)
    rooms = [quota.storage_bytes - used_bytes(quota, user) for quota in quotas if quota.storage_bytes is not None]
    return min(rooms, default=inf)


def used_bytes(quota: Quota, user: User) -> int:
    """Return the size of the distinct contents that count in a quota, with those that are still arriving."""
    users = _users_sharing(quota, user)
    stored = Content.objects.filter(user__in=users).aggregate(size=Sum("size_bytes", default=0))
    arriving = PartialContent.objects.filter(user__in=users).aggregate(size=Sum("size_bytes", default=0))
    return int(stored["size"] + arriving["size"])


def _users_sharing(quota: Quota, user: User) -> QuerySet[User]:
    return quota.team.members.all() if quota.team else User.objects.filter(pk=user.pk)
