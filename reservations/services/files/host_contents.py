"""Receiving the contents that a host sends for a task, and keeping them until a result or a live copy has them."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import IO

from django.db.models import Exists, OuterRef, QuerySet

from gputide.core.manifests import Entry
from reservations.models import KeptContent, LiveCopy, Task, UnmergedChanges
from reservations.services.base import bulk_writes, locks
from reservations.services.base.errors import logged_on_failure
from reservations.services.files import host_access, result_room
from reservations.services.store import collection, contents, partials

_ROWS_AT_ONCE = 1000
_MADE_WAY = "The copy has been deleted, to make room for the task's results."


def receive_bundle(task: Task, body: IO[bytes]) -> list[str]:
    """Store a bundle's contents, and return the hashes that came with other bytes than theirs."""
    bundle = contents.read_bundle(body)
    result_room.check_quota(task, sum(len(data) for data in bundle.data_by_hash.values()))
    contents.store_small(task.user_id, bundle.data_by_hash)
    keep(task, bundle.data_by_hash)
    return bundle.damaged_hashes


def receive_chunk(task: Task, sha256: str, chunk: IO[bytes], *, chunk_bytes: int, offset: int, size_bytes: int) -> int:
    """Store a chunk of a large content, and return how many of its bytes the server has."""
    if host_access.find_known(task, [sha256]):
        return size_bytes
    check_room = partial(result_room.check_quota, task)
    partial_content = partials.begin(task.user_id, sha256, size_bytes, check_room=check_room, task_id=task.pk)
    received_bytes = partials.append(partial_content, offset, chunk, chunk_bytes)
    if received_bytes == size_bytes:
        keep(task, [sha256])
    return received_bytes


def keep(task: Task, hashes: Collection[str], live_copy: LiveCopy | None = None) -> list[str]:
    """Keep contents from being deleted. Return the hashes of those for which that came too late."""
    gone_hashes = []
    for batch in contents.in_batches(hashes):
        with locks.store_briefly(task.user_id):
            found = contents.find(task.user.contents.all(), batch)
            content_ids = {stored.id for stored in found.values()}
            already_kept = task.kept_contents.filter(content__in=content_ids, live_copy=live_copy)
            new_ids = content_ids - set(already_kept.values_list("content", flat=True))
            bulk_writes.insert([KeptContent(task=task, content_id=pk, live_copy=live_copy) for pk in new_ids])
        gone_hashes += [sha256 for sha256 in batch if sha256 not in found]
    return gone_hashes


def let_go(user_id: int, kept: QuerySet[KeptContent]) -> None:
    """Stop keeping contents. Those that nothing else uses are deleted."""
    content_ids: list[int] = []
    while batch := dict(kept.values_list("pk", "content")[:_ROWS_AT_ONCE]):
        with locks.brief_transaction():
            kept.filter(pk__in=batch).delete()
        content_ids += batch.values()
    collection.release_on_commit(user_id, content_ids)


def discard_other_partials(task: Task, files: Sequence[Entry]) -> None:
    """Give up the large contents that an earlier transfer began, and that these files do not have."""
    begun_hashes = set(task.partial_contents.values_list("sha256", flat=True))
    other_hashes = begun_hashes.difference(file.sha256 for file in files)
    if other_hashes:
        partials.discard(task.user_id, task.partial_contents.filter(sha256__in=other_hashes))


def let_go_of_others(task: Task, files: Sequence[Entry]) -> None:
    """Give up all that the task's host has sent for live copies or in broken transfers, except for these files."""
    hashes = {file.sha256 for file in files}
    keep(task, hashes)
    task.live_copies.exclude(taken_at=None).update(taken_at=None, problem=_MADE_WAY)
    kept_rows = task.kept_contents.values_list("pk", "content__sha256", "live_copy")
    other_ids = [row_id for row_id, sha256, live_copy_id in kept_rows if live_copy_id or sha256 not in hashes]
    for batch in contents.in_batches(other_ids):
        let_go(task.user_id, KeptContent.objects.filter(pk__in=batch))


def end_transfer(task: Task) -> None:
    """Give up whatever the task's host has sent that is in no result and in no live copy."""
    is_being_merged = Exists(UnmergedChanges.objects.filter(task=OuterRef("task")))
    let_go(task.user_id, task.kept_contents.filter(~is_being_merged, live_copy=None))
    if task.partial_contents.exists():
        partials.discard(task.user_id, task.partial_contents.all())


def end_abandoned_transfers() -> None:
    """Do that for each task whose attempt is over."""
    sending_ids = set(KeptContent.objects.filter(live_copy=None).values_list("task", flat=True).distinct())
    sending_ids.update(Task.objects.filter(partial_contents__isnull=False).values_list("pk", flat=True))
    for task in Task.objects.filter(pk__in=sending_ids).exclude(pk__in=locks.open_reservations().values("task")):
        with logged_on_failure(f"Task {task.pk}"):
            end_transfer(task)
