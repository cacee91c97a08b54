"""Files that come back from tasks."""

import hashlib
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from io import BufferedReader
from pathlib import PurePosixPath
from typing import IO, NamedTuple, cast

from django.core.files import File
from django.core.files.storage import default_storage
from django.db.models import QuerySet, Sum
from django.utils import timezone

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
_BATCH = 500
_SET_ASIDE = f"{changes.HALF_WRITTEN}/"


class Tar(NamedTuple):
    size_bytes: int
    content: Iterator[bytes]


def receive(host_id: str, token: str, tar: IO[bytes], size_bytes: int) -> None:
    """Store an attempt's files. Those of earlier attempts stay, unless one has the same name or was deleted."""
    with locks.attempt(host_id, token):
        pass  # refuse a stranger before storing anything
    now = timezone.now()
    name = default_storage.save(f"outputs/{new_id()}.tar", File(tar))
    try:
        if default_storage.size(name) != size_bytes:
            raise Invalid("outputs", "The transfer was cut short.")
        outputs, deleted = _index(name)
        with locks.attempt(host_id, token) as reservation:
            _merge(reservation.task, outputs, deleted, name)
            if reservation.task.timing.resumable:
                _note_progress(reservation, outputs, now)
    except BaseException:
        default_storage.delete(name)
        raise


def content(output: Output, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    end = output.size_bytes if end is None else min(end, output.size_bytes)
    return _part(output.archive, output.offset + start, end - start)


def _part(archive_name: str, offset: int, size_bytes: int) -> Iterator[bytes]:
    with default_storage.open(archive_name) as archive:
        archive.seek(offset)
        for position in range(0, size_bytes, _CHUNK_BYTES):
            yield archive.read(min(_CHUNK_BYTES, size_bytes - position))


def saved_folder(host_id: str, token: str) -> Tar:
    """What a resumable task's earlier pieces have changed in its folder."""
    with locks.attempt(host_id, token) as reservation:
        task = reservation.task
        deleted = [changes.deletion(path) for path in task.deletions.values_list("path", flat=True)]
        return _tar([*deleted, *map(_entry, _carried(task))])


def handed_down(host_id: str, token: str) -> Tar:
    """The outputs of the tasks that a task comes after. A later one's file replaces an earlier one's."""
    with locks.attempt(host_id, token) as reservation:
        sources = list(reservation.task.origin.dependencies.exclude(path=""))
    return _tar([_entry(output, source.path) for source in sources for output in _carried(source.earlier)])


def as_tar(task: Task) -> Tar:
    return _tar([*map(_entry, task.outputs.order_by("path").iterator())])


def _entry(output: Output, folder: str = ".") -> changes.Entry:
    name, size_bytes = str(PurePosixPath(folder, output.path)), output.size_bytes
    header = changes.header(name, size_bytes, output.executable, output.modified_at)
    return changes.Entry(header, size_bytes, partial(_part, output.archive, output.offset, size_bytes))


def _tar(entries: list[changes.Entry]) -> Tar:
    return Tar(changes.size_bytes(entries), in_blocks(changes.tar(entries)))


def as_zip(task: Task) -> Iterator[bytes]:
    """Made as it is sent, so a large result needs neither memory nor disk."""
    sink = _Sink()
    with zipfile.ZipFile(cast(IO[bytes], sink), "w") as archive:
        for output in task.outputs.order_by("path"):
            info = zipfile.ZipInfo(output.path, (task.ended_at or task.created_at).timetuple()[:6])
            info.file_size = output.size_bytes
            info.external_attr = (stat.S_IFREG | (0o755 if output.executable else 0o644)) << 16
            with archive.open(info, "w") as member:
                for chunk in content(output):
                    member.write(chunk)
                    yield sink.take()
    yield sink.take()


class _Sink:
    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _carried(task: Task) -> QuerySet[Output]:
    return task.outputs.exclude(path__startswith=_SET_ASIDE)


def _note_progress(reservation: Reservation, received: list[Output], now: datetime) -> None:
    task = reservation.task
    reservation.saved_seconds = max(1, round(reservation.ran_seconds(now)))
    # A task with a network may keep its state elsewhere.
    reservation.has_progressed |= task.program.network or any(not o.path.startswith(_SET_ASIDE) for o in received)
    reservation.save()
    task.saved_bytes = _carried(task).aggregate(size=Sum("size_bytes", default=0))["size"]
    task.save(update_fields=["saved_bytes"])


def _merge(locked_task: Task, outputs: list[Output], deleted: list[str], archive: str) -> None:
    stored = locked_task.outputs.values_list("archive", flat=True).distinct()
    archives = {archive, *stored.all()}
    written = [output.path for output in outputs]
    for first in range(0, max(len(deleted), len(written)), _BATCH):
        locked_task.outputs.filter(path__in=deleted[first : first + _BATCH]).delete()
        locked_task.deletions.filter(path__in=written[first : first + _BATCH]).delete()
    deletions = [Deletion(task=locked_task, path=path) for path in deleted]
    Deletion.objects.bulk_create(deletions, batch_size=_BATCH, ignore_conflicts=True)
    for output in outputs:
        output.task = locked_task
    Output.objects.bulk_create(
        outputs,
        batch_size=_BATCH,
        update_conflicts=True,
        unique_fields=["task", "path"],
        update_fields=["size_bytes", "sha256", "executable", "modified_at", "archive", "offset"],
    )
    for unused in archives - set(stored.all()):
        uploads.delete_on_commit(unused)
    locked_task.output_bytes = locked_task.outputs.aggregate(size=Sum("size_bytes", default=0))["size"]
    locked_task.save(update_fields=["output_bytes"])


def _index(name: str) -> tuple[list[Output], list[str]]:
    """The files, and the names of those that were deleted."""
    outputs: dict[str, Output] = {}
    deleted = []
    try:
        with default_storage.open(name) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for count, info in enumerate(tar, 1):
                path = clean_path(info.name)
                if (
                    count > 2 * MAX_FILES
                    or len(outputs) == MAX_FILES
                    or not info.isfile()
                    or info.issparse()
                    or path == "."
                ):
                    raise InputError(f"Outputs are at most {MAX_FILES:,} plain files.")
                if changes.is_deletion(info):
                    deleted.append(path)
                    continue
                outputs[path] = Output(
                    path=path,
                    size_bytes=info.size,
                    sha256=hashlib.file_digest(cast(BufferedReader, tar.extractfile(info)), "sha256").hexdigest(),
                    executable=bool(info.mode & stat.S_IXUSR),
                    modified_at=min(max(0, info.mtime), 2**33),
                    archive=name,
                    offset=info.offset_data,
                )
    except (InputError, tarfile.TarError) as error:
        raise Invalid("outputs", str(error)) from None
    return list(outputs.values()), deleted
