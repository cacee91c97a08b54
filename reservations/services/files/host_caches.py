"""The caches in which hosts keep each user's contents. They are emptied when the user deletes files for good."""

from collections.abc import Collection

from django.db.models import F

from reservations.models import User


def empty(user_id: int) -> None:
    """Give the user's caches a new name. Hosts delete those with the old name when they next report."""
    User.objects.filter(pk=user_id).update(files_version=F("files_version") + 1)


def find_unwanted_ids(kept_ids: Collection[str]) -> list[str]:
    if not kept_ids:
        return []
    user_ids = {int(cache_id.partition("-")[0]) for cache_id in kept_ids}
    wanted_ids = {user.cache_id for user in User.objects.filter(pk__in=user_ids).only("files_version")}
    return sorted(set(kept_ids) - wanted_ids)
