"""Files that come back from tasks."""

import hashlib
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from io import BufferedReader
from typing import IO, cast

from django.core.files import File
from django.core.files.storage import default_storage
from django.db import transaction
from django.db.models import QuerySet, Sum
from django.utils import timezone

from gputide.core import changes
from gputide.core.errors import InputError
from gputide.core.limits import MAX_FILES
from gputide.core.paths import clean_path
from reservations.models import Deletion, Output, Reservation, Task
from reservations.models.base import new_id
from reservations.services import locks
from reservations.services.errors import Invalid

_CHUNK_BYTES = 256 * 1024
_BATCH = 500
_SET_ASIDE = f"{changes.HALF_WRITTEN}/"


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
            if reservation.task.resumable:
                _note_progress(reservation, outputs, now)
    except BaseException:
        default_storage.delete(name)
        raise


def content(output: Output) -> Iterator[bytes]:
    with default_storage.open(output.archive) as archive:
        archive.seek(output.offset)
        for position in range(0, output.size_bytes, _CHUNK_BYTES):
            yield archive.read(min(_CHUNK_BYTES, output.size_bytes - position))


def saved_folder(host_id: str, token: str) -> tuple[int, Iterator[bytes]]:
    """What a resumable task's earlier pieces have changed in its folder, as a tar, and the size of that."""
    with locks.attempt(host_id, token) as reservation:
        task = reservation.task
        deleted = [changes.deletion(path) for path in task.deletions.values_list("path", flat=True)]
        files = [
            changes.Entry(
                changes.header(o.path, o.size_bytes, o.executable, o.modified_at), o.size_bytes, partial(content, o)
            )
            for o in _carried(task)
        ]
    return changes.size_bytes([*deleted, *files]), changes.tar([*deleted, *files])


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
    reservation.has_progressed |= task.network or any(not o.path.startswith(_SET_ASIDE) for o in received)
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
        _delete_on_commit(unused)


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


def _delete_on_commit(name: str) -> None:
    transaction.on_commit(lambda: default_storage.delete(name), robust=True)
