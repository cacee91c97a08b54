"""How much of a task's result the user's quota and the server's disk have room for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from django.conf import settings
from django.db.models import Sum

from gputide.core.errors import shown
from gputide.core.manifests import Entry
from gputide.core.units import counted, describe_bytes
from reservations.models import Task
from reservations.services.base import disk_reserve
from reservations.services.base.errors import Conflict, Unavailable
from reservations.services.quotas import storage

QUOTA = "your storage quota"

_MAX_FILES_NAMED = 20


@dataclass(frozen=True)
class Room:
    size_bytes: float
    limit: str
    """What sets that size, in words that can begin a clause."""

    def choose(self, size_by_hash: Mapping[str, int]) -> list[str]:
        """Return the contents that fit. The smallest go first, so that one huge file costs none of the others."""
        if sum(size_by_hash.values()) <= self.size_bytes:
            return list(size_by_hash)
        chosen = []
        total_bytes = 0
        for sha256 in sorted(size_by_hash, key=lambda sha256: size_by_hash[sha256]):
            total_bytes += size_by_hash[sha256]
            if total_bytes > self.size_bytes:
                break
            chosen.append(sha256)
        return chosen

    def explain(self, left_out: Sequence[Entry]) -> list[str]:
        """Name the largest of the files that did not fit, and count the rest."""
        by_size = sorted(left_out, key=lambda file: file.size_bytes, reverse=True)
        notes = [
            f"{shown(file.path)} ({describe_bytes(file.size_bytes)}) was not returned: {self.limit} has no room for it"
            for file in by_size[:_MAX_FILES_NAMED]
        ]
        if others := by_size[_MAX_FILES_NAMED:]:
            size = describe_bytes(sum(file.size_bytes for file in others))
            notes.append(f"{counted(len(others), 'more file')} ({size}) had no room either")
        return notes


def measure(task: Task, *, missing_bytes: int, result_bytes: int, replaced_paths: Iterable[str]) -> Room:
    """Return the room for what is missing of a result. The task's partial contents must all belong to it."""
    if not missing_bytes:
        return Room(inf, "")
    # A content that has begun to arrive counts both as used and as missing.
    begun = task.partial_contents.aggregate(size=Sum("size_bytes", default=0), done=Sum("received_bytes", default=0))
    on_disk = Room(_room_on_disk(missing_bytes - begun["done"], result_bytes) + begun["done"], "the server's disk")
    quota_bytes = storage.room_bytes(task.user) + begun["size"]
    if quota_bytes < missing_bytes:
        quota_bytes += _replaced_bytes(task, replaced_paths)
    in_quota = Room(max(0, quota_bytes), QUOTA)
    return min(on_disk, in_quota, key=lambda room: room.size_bytes)


def check_quota(task: Task, more_bytes: int) -> None:
    """Refuse contents that `measure` cannot have given room to, even if they replace all of the task's outputs."""
    if more_bytes > max(0, storage.room_bytes(task.user) + task.output_bytes):
        raise Conflict("quota_storage", "The user's storage quota has no room for that.")


def _replaced_bytes(task: Task, paths: Iterable[str]) -> int:
    """A checkpoint needs no room beside the one that it replaces."""
    replaced_paths = set(paths)
    sizes = task.outputs.values_list("path", "size_bytes").iterator()
    return sum(size_bytes for path, size_bytes in sizes if path in replaced_paths)


def _room_on_disk(missing_bytes: int, result_bytes: int) -> float:
    """A result that does not fit waits on its host if the disk is nearly full, since an admin has to make room then.

    Otherwise the result itself is too large. It is cut down, and leaves some room for other people's logs and results.
    """
    if settings.FILES_URL:
        return inf
    room_bytes = disk_reserve.room_bytes()
    reserve_bytes = disk_reserve.reserve_bytes()
    if missing_bytes <= room_bytes:
        return room_bytes
    if result_bytes <= reserve_bytes or room_bytes < reserve_bytes / 4:
        raise Unavailable("server_disk_full", disk_reserve.find_shortage(missing_bytes))
    return max(0, room_bytes - reserve_bytes / 2)
