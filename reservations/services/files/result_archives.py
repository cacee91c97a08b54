"""Receiving a result from an older agent, which sends it as one tar. The tar is taken apart as it arrives."""

import hashlib
import tarfile
from typing import IO, cast

from gputide.core import bundles, manifests, streams
from gputide.core.errors import InputError
from gputide.core.limits import MAX_FILES
from gputide.core.manifests import Entry
from gputide.core.paths import clean_path
from gputide.core.protocol import IfShort
from reservations.models import Task
from reservations.services.base.errors import Conflict, Invalid, Unavailable
from reservations.services.files import host_access, host_contents, output_merging, result_room, results, tars
from reservations.services.store import contents

_PACK_BYTES = 4 * 2**20


def receive(host_id: str, token: str, body: IO[bytes], size_bytes: int) -> None:
    """Store what fits. The files that do not are named in a refusal, which the agent puts in the task's log."""
    task = host_access.task_of_attempt(host_id, token)
    output_merging.finish(task)
    room = result_room.measure(task, missing_bytes=size_bytes, result_bytes=size_bytes, replaced_paths=())
    unpacker = _Unpacker(task, room.size_bytes)
    if room.limit == result_room.QUOTA and room.size_bytes < size_bytes:
        unpacker.replaceable_bytes_by_path = dict(task.outputs.values_list("path", "size_bytes"))
    try:
        unpacker.unpack(body)
    except (InputError, tarfile.TarError) as error:
        host_contents.end_transfer(task)
        raise Invalid("outputs", str(error)) from None

    entries = unpacker.entries
    if unpacker.left_out:
        if_short: IfShort = "set_aside" if _may_resume(task) else "keep"
        entries = results.what_fits(task, entries, (), if_short)
    results.accept(host_id, token, entries)
    if unpacker.left_out:
        raise Conflict("no_room", "the others have come back, but " + "; ".join(room.explain(unpacker.left_out)))


def _may_resume(task: Task) -> bool:
    attempt = task.reservation
    has_ended_by_itself = attempt and attempt.ended_at and not attempt.was_interrupted
    return task.timing.resumable and not has_ended_by_itself


class _Unpacker:
    def __init__(self, task: Task, room_bytes: float) -> None:
        self._task = task
        self._room_bytes = room_bytes
        self._small_data_by_hash: dict[str, bytes] = {}
        self._small_bytes = 0
        self._file_count = 0
        self.replaceable_bytes_by_path: dict[str, int] = {}
        self.entries: list[Entry] = []
        self.left_out: list[Entry] = []

    def unpack(self, body: IO[bytes]) -> None:
        with tarfile.open(fileobj=body, mode="r|", bufsize=streams.BLOCK_BYTES // 4) as tar:
            for count, info in enumerate(tar, 1):
                path = clean_path(info.name)
                is_plain_file = info.isfile() and not info.issparse() and path != "."
                # There may be as many deletions as files.
                if not is_plain_file or self._file_count > MAX_FILES or count > 2 * MAX_FILES:
                    raise InputError(f"Outputs are at most {MAX_FILES:,} plain files.")
                if tars.DELETION_HEADERS.items() <= info.pax_headers.items():
                    self.entries.append(Entry(path, "deleted"))
                else:
                    self._add_file(path, info, cast(IO[bytes], tar.extractfile(info)))
            # tarfile takes a transfer that stops between two files for the end of the archive.
            if tar.fileobj is None or not tar.fileobj.read(1):
                raise InputError("The transfer was cut short.")
        self._store_small_contents()

    def _add_file(self, path: str, info: tarfile.TarInfo, content: IO[bytes]) -> None:
        self._file_count += 1
        more_bytes = info.size - self.replaceable_bytes_by_path.pop(path, 0)
        if more_bytes > self._room_bytes:
            self.left_out.append(Entry(path, size_bytes=info.size))
            return
        self._room_bytes -= more_bytes
        entry = Entry(
            path,
            sha256=self._store(content, info.size),
            size_bytes=info.size,
            mode=info.mode & manifests.PERMISSION_BITS,
            modified_at=manifests.storable_time(info.mtime),
        )
        self.entries.append(entry)

    def _store(self, content: IO[bytes], size_bytes: int) -> str:
        if size_bytes > bundles.MAX_SMALL_BYTES:
            sha256 = contents.store_stream(self._task.user_id, content, size_bytes)
            self._keep([sha256])
            return sha256
        data = content.read()
        sha256 = hashlib.sha256(data).hexdigest()
        self._small_data_by_hash[sha256] = data
        self._small_bytes += size_bytes
        if self._small_bytes >= _PACK_BYTES or len(self._small_data_by_hash) == bundles.MAX_CONTENTS:
            self._store_small_contents()
        return sha256

    def _store_small_contents(self) -> None:
        contents.store_small(self._task.user_id, self._small_data_by_hash)
        self._keep(list(self._small_data_by_hash))
        self._small_data_by_hash = {}
        self._small_bytes = 0

    def _keep(self, hashes: list[str]) -> None:
        if host_contents.keep(self._task, hashes):
            raise Unavailable("file_replaced", "An earlier copy of a file has just been deleted. Send it again.")
