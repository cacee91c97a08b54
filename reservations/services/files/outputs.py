"""Storing and reading the files that come back from tasks.

Each attempt's files are stored as the one tar in which they arrived. An `Output` row says where in it a file is.
"""

import hashlib
import stat
import tarfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from io import BufferedReader
from pathlib import PurePosixPath
from typing import IO, NamedTuple, cast

from django.core.files import File
from django.core.files.storage import default_storage
from django.db.models import QuerySet, Sum
from django.utils import timezone
from stream_zip import ZIP_AUTO, MemberFile, stream_zip

from gputide.core import changes
from gputide.core.changes import in_blocks
from gputide.core.errors import InputError
from gputide.core.limits import MAX_FILES
from gputide.core.paths import clean_path
from reservations.models import Deletion, Output, Reservation, Task
from reservations.models.base import new_id
from reservations.services.base import locks
from reservations.services.base.errors import Invalid
from reservations.services.files import uploads

_CHUNK_BYTES = 256 * 1024
_ROWS_AT_ONCE = 500
_HALF_WRITTEN_PREFIX = f"{changes.HALF_WRITTEN}/"
_MAX_UNIX_SECONDS = 2**33


class Tar(NamedTuple):
    size_bytes: int
    content: Iterator[bytes]


def receive(host_id: str, token: str, tar: IO[bytes], size_bytes: int) -> None:
    """Store an attempt's files. A file of an earlier attempt stays, unless this one replaces or deletes it."""
    with locks.attempt(host_id, token):
        pass  # This refuses a host that does not have the attempt, before anything is stored.
    now = timezone.now()
    name = default_storage.save(f"outputs/{new_id()}.tar", File(tar))
    try:
        if default_storage.size(name) != size_bytes:
            raise Invalid("outputs", "The transfer was cut short.")
        outputs, deleted = _index_archive(name)
        with locks.attempt(host_id, token) as reservation:
            _merge_outputs(reservation.task, outputs, deleted, name)
            if reservation.task.timing.resumable:
                _record_progress(reservation, outputs, now)
    except BaseException:
        default_storage.delete(name)
        raise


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
    with locks.attempt(host_id, token) as reservation:
        task = reservation.task
        deletion_entries = [changes.deletion(path) for path in task.deletions.values_list("path", flat=True)]
        file_entries = [_tar_entry(output) for output in _whole_outputs(task)]
        return _build_tar(deletion_entries + file_entries)


def outputs_of_earlier_tasks(host_id: str, token: str) -> Tar:
    """Return a tar of the outputs of the tasks that a task comes after. Of two files with one name, the later wins."""
    with locks.attempt(host_id, token) as reservation:
        dependencies = list(reservation.task.origin.dependencies.exclude(path=""))
    entries = []
    for dependency in dependencies:
        entries += [_tar_entry(output, dependency.path) for output in _whole_outputs(dependency.earlier)]
    return _build_tar(entries)


def as_tar(task: Task) -> Tar:
    return _build_tar([_tar_entry(output) for output in task.outputs.order_by("path").iterator()])


def _tar_entry(output: Output, folder: str = ".") -> changes.Entry:
    name = str(PurePosixPath(folder, output.path))
    header = changes.header(name, output.size_bytes, output.executable, output.modified_at)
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
    permissions = 0o755 if output.executable else 0o644
    method = ZIP_AUTO(output.size_bytes, level=0)  # This compresses nothing, and uses ZIP64 where it is needed.
    return output.path, modified_at, stat.S_IFREG | permissions, method, content(output)


def _whole_outputs(task: Task) -> QuerySet[Output]:
    """Return a task's outputs, without those that were half written at a stop."""
    return task.outputs.exclude(path__startswith=_HALF_WRITTEN_PREFIX)


def _record_progress(reservation: Reservation, received: list[Output], now: datetime) -> None:
    task = reservation.task
    reservation.saved_seconds = max(1, round(reservation.ran_seconds(now)))
    has_saved_a_file = any(not output.path.startswith(_HALF_WRITTEN_PREFIX) for output in received)
    if has_saved_a_file or task.program.network:  # A task with a network may keep its state elsewhere.
        reservation.has_progressed = True
    reservation.save()
    task.saved_bytes = _total_bytes(_whole_outputs(task))
    task.save(update_fields=["saved_bytes"])


def _merge_outputs(locked_task: Task, outputs: list[Output], deleted: list[str], archive: str) -> None:
    """Add an archive's files and deletions to a task's rows, and delete the archives that no row needs any more."""
    stored_archives = _archives_in_use(locked_task) | {archive}
    written = [output.path for output in outputs]
    for first in range(0, max(len(deleted), len(written)), _ROWS_AT_ONCE):
        locked_task.outputs.filter(path__in=deleted[first : first + _ROWS_AT_ONCE]).delete()
        locked_task.deletions.filter(path__in=written[first : first + _ROWS_AT_ONCE]).delete()
    deletions = [Deletion(task=locked_task, path=path) for path in deleted]
    Deletion.objects.bulk_create(deletions, batch_size=_ROWS_AT_ONCE, ignore_conflicts=True)
    for output in outputs:
        output.task = locked_task
    Output.objects.bulk_create(
        outputs,
        batch_size=_ROWS_AT_ONCE,
        update_conflicts=True,
        unique_fields=["task", "path"],
        update_fields=["size_bytes", "sha256", "executable", "modified_at", "archive", "offset"],
    )
    for unused in stored_archives - _archives_in_use(locked_task):
        uploads.delete_on_commit(unused)
    locked_task.output_bytes = _total_bytes(locked_task.outputs.all())
    locked_task.save(update_fields=["output_bytes"])


def _archives_in_use(task: Task) -> set[str]:
    return set(task.outputs.values_list("archive", flat=True).distinct())


def _total_bytes(outputs: QuerySet[Output]) -> int:
    total: int = outputs.aggregate(size=Sum("size_bytes", default=0))["size"]
    return total


def _index_archive(name: str) -> tuple[list[Output], list[str]]:
    """Return an unsaved row for each file in a stored tar, and the paths that the tar marks as deleted."""
    outputs: dict[str, Output] = {}
    deleted = []
    try:
        with default_storage.open(name) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for count, info in enumerate(tar, 1):
                path = clean_path(info.name)
                is_plain_file = info.isfile() and not info.issparse() and path != "."
                # There may be as many deletions as files.
                is_too_many = len(outputs) == MAX_FILES or count > 2 * MAX_FILES
                if is_too_many or not is_plain_file:
                    raise InputError(f"Outputs are at most {MAX_FILES:,} plain files.")
                if changes.is_deletion(info):
                    deleted.append(path)
                    continue
                member = cast(BufferedReader, tar.extractfile(info))
                outputs[path] = Output(
                    path=path,
                    size_bytes=info.size,
                    sha256=hashlib.file_digest(member, "sha256").hexdigest(),
                    executable=bool(info.mode & stat.S_IXUSR),
                    modified_at=min(max(0, info.mtime), _MAX_UNIX_SECONDS),
                    archive=name,
                    offset=info.offset_data,
                )
    except (InputError, tarfile.TarError) as error:
        raise Invalid("outputs", str(error)) from None
    return list(outputs.values()), deleted
