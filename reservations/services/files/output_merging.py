"""Giving each file of a newly arrived tar its `Output` row, in place of the row of any earlier version.

A tar may have 100,000 files, so its rows are written in many brief transactions. Its `UnmergedArchive` row records how
far that has got. Whoever needs a task's files to be complete can therefore finish what a killed server has begun.
"""

import hashlib
import stat
import tarfile
from io import BufferedReader
from typing import NamedTuple, cast

from django.core.files.storage import default_storage
from django.db.models import QuerySet, Sum

from gputide.core import changes
from gputide.core.errors import InputError
from gputide.core.layout import MAX_UNIX_SECONDS, Layout
from gputide.core.limits import MAX_FILES
from gputide.core.paths import clean_path
from reservations.models import Deletion, Output, OutputLayout, Task, UnmergedArchive
from reservations.services.base import bulk_writes, locks
from reservations.services.base.errors import Invalid, logged_on_failure
from reservations.services.files import uploads

HALF_WRITTEN_PREFIX = f"{changes.HALF_WRITTEN}/"
_ENTRIES_AT_ONCE = 250


class Index(NamedTuple):
    outputs: list[Output]
    """An unsaved row for each file in a tar."""
    deleted: list[str]
    """The paths that the tar marks as deleted."""
    layout: Layout | None
    """An agent of an earlier release sends none."""


def names_in_use(task_id: str) -> set[str]:
    """Return the names of the archives that a task's files are in."""
    # An archive that is merged between these two queries is found by the second.
    unmerged = set(UnmergedArchive.objects.filter(task=task_id).values_list("name", flat=True))
    return unmerged | set(Output.objects.filter(task=task_id).values_list("archive", flat=True).distinct())


def finish(task_id: str, known_indexes: dict[str, Index] | None = None) -> None:
    """Merge a task's archives, in the order of their arrival. Several callers at once share the work.

    `known_indexes` has the indexes that the caller has read already, by the archive's name.
    """
    known_indexes = known_indexes or {}
    for archive in UnmergedArchive.objects.filter(task=task_id):
        index = known_indexes.get(archive.name) or read_index(archive.name)
        has_more = True
        while has_more:
            has_more = _merge_next_entries(archive.pk, index)
        _close(archive, index.layout)


def finish_interrupted() -> None:
    for task_id in set(UnmergedArchive.objects.values_list("task", flat=True)):
        with logged_on_failure(f"Task {task_id}"):
            finish(task_id)


def _merge_next_entries(archive_id: int, index: Index) -> bool:
    """Merge a batch of deletions or files, and return whether any are left. The deletions come first."""
    with locks.brief_transaction():
        archive = UnmergedArchive.objects.select_for_update().filter(pk=archive_id).first()
        if archive is None:
            return False
        first = archive.merged_count
        if deleted := index.deleted[first : first + _ENTRIES_AT_ONCE]:
            _forget_paths(archive.task_id, deleted)
            bulk_writes.insert([Deletion(task_id=archive.task_id, path=path) for path in set(deleted)])
            archive.merged_count += len(deleted)
        else:
            first -= len(index.deleted)
            outputs = index.outputs[first : first + _ENTRIES_AT_ONCE]
            for output in outputs:
                output.task_id = archive.task_id
            _forget_paths(archive.task_id, [output.path for output in outputs])
            bulk_writes.insert(outputs)
            archive.merged_count += len(outputs)
        archive.save(update_fields=["merged_count"])
    return archive.merged_count < len(index.deleted) + len(index.outputs)


def _forget_paths(task_id: str, paths: list[str]) -> None:
    Output.objects.filter(task=task_id, path__in=paths).delete()
    Deletion.objects.filter(task=task_id, path__in=paths).delete()


def _close(archive: UnmergedArchive, layout: Layout | None) -> None:
    """Record the task's layout and the size of its files, and delete the archives that are no longer in use."""
    # These are read with no lock. The rows cannot change before this archive is closed.
    outputs = Output.objects.filter(task=archive.task_id)
    sizes = {"output_bytes": _total_bytes(outputs)}
    if archive.task.timing.resumable:
        sizes["saved_bytes"] = _total_bytes(outputs.exclude(path__startswith=HALF_WRITTEN_PREFIX))
    used_names = set(outputs.values_list("archive", flat=True).distinct())

    with locks.task(archive.task_id):
        deleted_count, _ = UnmergedArchive.objects.filter(pk=archive.pk).delete()
        if deleted_count:
            Task.objects.filter(pk=archive.task_id).update(**sizes)
            _replace_layout(archive.task_id, layout)
            for unused_name in {archive.name, *archive.earlier_names} - used_names:
                uploads.delete_on_commit(unused_name)


def _replace_layout(task_id: str, layout: Layout | None) -> None:
    """Without a new layout the old one goes too, since its links could take the place of newer files."""
    OutputLayout.objects.filter(task=task_id).delete()
    if layout and (layout.folders or layout.links):
        OutputLayout.objects.create(task_id=task_id, folders=layout.folders, links=layout.links)


def _total_bytes(outputs: QuerySet[Output]) -> int:
    total: int = outputs.aggregate(size=Sum("size_bytes", default=0))["size"]
    return total


def read_index(name: str) -> Index:
    """Read a stored tar to its end, and refuse it unless it has only plain files."""
    outputs: dict[str, Output] = {}
    deleted = []
    layout = None
    try:
        with default_storage.open(name) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for count, info in enumerate(tar, 1):
                path = clean_path(info.name)
                is_plain_file = info.isfile() and not info.issparse() and path != "."
                # There may be as many deletions as files, and a layout.
                is_one_more_file = not changes.is_deletion(info)
                is_too_many = (is_one_more_file and len(outputs) == MAX_FILES) or count > 2 * MAX_FILES + 1
                if is_too_many or not is_plain_file:
                    raise InputError(f"Outputs are at most {MAX_FILES:,} plain files.")
                if own_layout := changes.read_layout(info):
                    layout = own_layout
                    continue
                if changes.is_deletion(info):
                    deleted.append(path)
                    continue
                member = cast(BufferedReader, tar.extractfile(info))
                outputs[path] = Output(
                    path=path,
                    size_bytes=info.size,
                    sha256=hashlib.file_digest(member, "sha256").hexdigest(),
                    executable=bool(info.mode & stat.S_IXUSR),
                    mode=info.mode & changes.PERMISSION_BITS,
                    modified_at=min(max(0, info.mtime), MAX_UNIX_SECONDS),
                    archive=name,
                    offset=info.offset_data,
                )
    except (InputError, tarfile.TarError) as error:
        raise Invalid("outputs", str(error)) from None
    return Index(list(outputs.values()), deleted, layout)
