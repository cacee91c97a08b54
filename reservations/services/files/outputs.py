"""Storing and reading the files that come back from tasks.

Each attempt's files are stored as the one tar in which they arrived. An `Output` row says where in it a file is.
"""

import stat
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from django.core.files import File
from django.core.files.storage import default_storage
from django.db.models import QuerySet
from django.utils import timezone
from stream_zip import ZIP_AUTO, MemberFile, stream_zip

from gputide.core import changes
from gputide.core.changes import in_blocks
from gputide.core.layout import Layout
from reservations.models import Output, OutputLayout, Reservation, Task, UnmergedArchive
from reservations.models.base import new_id
from reservations.services.base import locks
from reservations.services.base.errors import Invalid
from reservations.services.files import output_merging
from reservations.services.files.output_merging import HALF_WRITTEN_PREFIX

_CHUNK_BYTES = 256 * 1024


class Tar(NamedTuple):
    size_bytes: int
    content: Iterator[bytes]


def receive(host_id: str, token: str, tar: IO[bytes], size_bytes: int) -> None:
    """Store an attempt's files. A file of an earlier attempt stays, unless this one replaces or deletes it."""
    task = _task_of_attempt(host_id, token)
    now = timezone.now()
    name = default_storage.save(f"outputs/{new_id()}.tar", File(tar))
    try:
        if default_storage.size(name) != size_bytes:
            raise Invalid("outputs", "The transfer was cut short.")
        index = output_merging.read_index(name)
        earlier_names = sorted(output_merging.names_in_use(task.pk))
        with locks.attempt(host_id, token) as reservation:
            UnmergedArchive.objects.create(task=task, name=name, earlier_names=earlier_names)
            if task.timing.resumable:
                _record_progress(reservation, index.outputs, now)
    except BaseException:
        default_storage.delete(name)
        raise
    output_merging.finish(task.pk, {name: index})


def _task_of_attempt(host_id: str, token: str) -> Task:
    """Return the task, with no lock on it. A host that does not have the attempt is refused."""
    with locks.attempt(host_id, token) as reservation:
        return reservation.task


def content(output: Output, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Yield a file's bytes from `start` up to `end`, in chunks."""
    end = output.size_bytes if end is None else min(end, output.size_bytes)
    return _read_range(output.archive, output.offset + start, end - start)


def _read_range(archive_name: str, offset: int, size_bytes: int) -> Iterator[bytes]:
    with default_storage.open(archive_name) as archive:
        archive.seek(offset)
        for position in range(0, size_bytes, _CHUNK_BYTES):
            yield archive.read(min(_CHUNK_BYTES, size_bytes - position))


def saved_folder(host_id: str, token: str) -> Tar:
    """Return a tar of what a resumable task's earlier attempts have changed in its folder."""
    task = _task_of_attempt(host_id, token)
    output_merging.finish(task.pk)
    deletion_entries = [changes.deletion(path) for path in task.deletions.values_list("path", flat=True)]
    return _build_tar(deletion_entries + _entries_for_a_host(task))


def outputs_of_earlier_tasks(host_id: str, token: str) -> Tar:
    """Return a tar of the outputs of the tasks that a task comes after. Of two files with one name, the later wins."""
    task = _task_of_attempt(host_id, token)
    entries = []
    for dependency in task.origin.dependencies.exclude(path=""):
        output_merging.finish(dependency.earlier_id)
        entries += _entries_for_a_host(dependency.earlier, dependency.path)
    return _build_tar(entries)


def as_tar(task: Task) -> Tar:
    return _build_tar([_tar_entry(output) for output in task.outputs.order_by("path").iterator()])


def layout_of(task: Task) -> Layout:
    stored = OutputLayout.objects.filter(task=task).first()
    return Layout(stored.folders, stored.links) if stored else Layout()


def _entries_for_a_host(task: Task, folder: str = ".") -> list[changes.Entry]:
    """Return a task's whole files with their own permissions, and then its layout if it has one."""
    entries = [_tar_entry(output, folder, output.mode) for output in _whole_outputs(task)]
    layout = layout_of(task)
    if layout.folders or layout.links:
        entries.append(changes.layout_entry(layout.under(folder)))
    return entries


def _tar_entry(output: Output, folder: str = ".", mode: int | None = None) -> changes.Entry:
    name = str(PurePosixPath(folder, output.path))
    mode = mode or changes.usual_mode(executable=output.executable)
    header = changes.header(name, output.size_bytes, mode, output.modified_at)
    read_content = partial(_read_range, output.archive, output.offset, output.size_bytes)
    return changes.Entry(header, output.size_bytes, read_content)


def _build_tar(entries: list[changes.Entry]) -> Tar:
    return Tar(changes.size_bytes(entries), in_blocks(changes.tar(entries)))


def as_zip(task: Task) -> Iterable[bytes]:
    """Return a ZIP of a task's outputs. It is made as it is sent, so a large result needs neither memory nor disk."""
    modified_at = task.ended_at or task.created_at
    members = (_zip_member(output, modified_at) for output in task.outputs.order_by("path"))
    return stream_zip(members, extended_timestamps=False)


def _zip_member(output: Output, modified_at: datetime) -> MemberFile:
    permissions = changes.usual_mode(executable=output.executable)
    method = ZIP_AUTO(output.size_bytes, level=0)  # This compresses nothing, and uses ZIP64 where it is needed.
    return output.path, modified_at, stat.S_IFREG | permissions, method, content(output)


def _whole_outputs(task: Task) -> QuerySet[Output]:
    """Return a task's outputs, without those that were half written at a stop."""
    return task.outputs.exclude(path__startswith=HALF_WRITTEN_PREFIX)


def _record_progress(reservation: Reservation, received: list[Output], now: datetime) -> None:
    reservation.saved_seconds = max(1, round(reservation.ran_seconds(now)))
    has_saved_a_file = any(not output.path.startswith(HALF_WRITTEN_PREFIX) for output in received)
    if has_saved_a_file or reservation.task.program.network:  # A task with a network may keep its state elsewhere.
        reservation.has_progressed = True
    reservation.save()
