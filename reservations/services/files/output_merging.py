"""Giving each file of a newly arrived result its `Output` row, in place of the row of any earlier version.

A result may have 100,000 files, so its rows are written in many brief transactions. It waits as `UnmergedChanges` until
then. Whoever needs a task's files to be complete can therefore finish what a killed server has begun.
"""

import stat
from collections.abc import Sequence

from django.db.models import QuerySet, Sum

from gputide.core import manifests
from gputide.core.manifests import Entry
from reservations.models import Content, Deletion, Output, OutputLayout, Task, UnmergedChanges
from reservations.services.base import bulk_writes, locks
from reservations.services.base.errors import logged_on_failure
from reservations.services.store import collection, contents

_ENTRIES_AT_ONCE = 250


def queue(task: Task, entries: Sequence[Entry]) -> None:
    """Record a whole result, in the caller's transaction. Its contents must be kept until it has been merged."""
    deletions = [entry for entry in entries if entry.kind == "deleted"]
    deletions_and_files = deletions + [entry for entry in entries if entry.is_file]
    for first in range(0, len(deletions_and_files), _ENTRIES_AT_ONCE):
        batch = deletions_and_files[first : first + _ENTRIES_AT_ONCE]
        bulk_writes.insert([UnmergedChanges(task=task, manifest=manifests.encode(batch))])
    layout = [entry for entry in entries if entry.kind in ("folder", "link")]
    bulk_writes.insert([UnmergedChanges(task=task, manifest=manifests.encode(layout), is_last=True)])


def finish(task: Task) -> None:
    """Merge a task's results, in the order of their arrival. Several callers at once share the work."""
    replaced_ids: set[int] = set()
    for batch_id, is_last in task.unmerged_changes.values_list("pk", "is_last"):
        if is_last:
            _close(task, batch_id)
        else:
            replaced_ids |= _merge_batch(task, batch_id)
    collection.release_on_commit(task.user_id, replaced_ids)


def finish_interrupted() -> None:
    for task in Task.objects.filter(pk__in=UnmergedChanges.objects.values("task")):
        with logged_on_failure(f"Task {task.pk}"):
            finish(task)


def _take_batch(batch_id: int) -> list[Entry] | None:
    """Delete a batch and return its entries, unless another caller has done that."""
    batch = UnmergedChanges.objects.select_for_update().filter(pk=batch_id).first()
    if batch is None:
        return None
    batch.delete()
    return manifests.decode(bytes(batch.manifest))


def _merge_batch(task: Task, batch_id: int) -> set[int]:
    """Return the ids of the contents that the batch replaces."""
    with locks.brief_transaction():
        entries = _take_batch(batch_id)
        if entries is None:
            return set()
        entry_by_path = {entry.path: entry for entry in entries}
        earlier_outputs = task.outputs.filter(path__in=entry_by_path)
        replaced_ids = set(earlier_outputs.values_list("content", flat=True))
        earlier_outputs.delete()
        task.deletions.filter(path__in=entry_by_path).delete()

        files = [entry for entry in entry_by_path.values() if entry.is_file]
        stored = contents.find(Content.objects.filter(user=task.user_id), {file.sha256 for file in files})
        bulk_writes.insert([_build_output(task, file, stored[file.sha256].id) for file in files])
        deleted_paths = [entry.path for entry in entry_by_path.values() if not entry.is_file]
        bulk_writes.insert([Deletion(task=task, path=path) for path in deleted_paths])
    return replaced_ids


def _build_output(task: Task, file: Entry, content_id: int) -> Output:
    return Output(
        task_id=task.pk,
        path=file.path,
        content_id=content_id,
        sha256=file.sha256,
        size_bytes=file.size_bytes,
        executable=bool(file.mode & stat.S_IXUSR),
        mode=file.permissions,
        modified_at=file.modified_at,
    )


def _close(task: Task, batch_id: int) -> None:
    """Record the task's layout and the size of its files."""
    # These are read with no lock. The rows cannot change before this batch is taken.
    sizes = {"output_bytes": _total_bytes(task.outputs.all())}
    if task.timing.resumable:
        sizes["saved_bytes"] = _total_bytes(task.outputs.exclude(path__startswith=f"{manifests.HALF_WRITTEN}/"))

    with locks.task(task.pk):
        entries = _take_batch(batch_id)
        if entries is None:
            return
        Task.objects.filter(pk=task.pk).update(**sizes)
        # An empty layout replaces the old one too, since its links could take the place of newer files.
        OutputLayout.objects.filter(task=task).delete()
        if entries:
            layout = manifests.layout_of(entries)
            OutputLayout.objects.create(
                task=task, folders=layout.folders, links=layout.links, torn_folders=layout.torn_folders
            )


def _total_bytes(outputs: QuerySet[Output]) -> int:
    total: int = outputs.aggregate(size=Sum("size_bytes", default=0))["size"]
    return total
