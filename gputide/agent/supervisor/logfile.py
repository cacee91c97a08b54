"""An attempt's log on the host: numbered segments, of which the first and the last few are kept."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from gputide.agent.supervisor.masking import Masker
from gputide.core.limits import LOG_CHUNK_BYTES, LOG_HEAD_BYTES, LOG_TAIL_BYTES

_HEAD_SEGMENTS = LOG_HEAD_BYTES // LOG_CHUNK_BYTES
_TAIL_SEGMENTS = LOG_TAIL_BYTES // LOG_CHUNK_BYTES + 1


def pump(descriptor: int, folder: Path, preamble: bytes, masker: Masker) -> None:
    """Copy a pipe into the log until it closes."""
    offset = _append(folder, 0, preamble)
    while data := os.read(descriptor, LOG_CHUNK_BYTES):
        offset = _append(folder, offset, masker.feed(data))
    _append(folder, offset, masker.rest())


def _append(folder: Path, offset: int, data: bytes) -> int:
    """Return the new end. A full disk loses output, but never blocks the task."""
    with suppress(OSError):
        while data:
            number, position = divmod(offset, LOG_CHUNK_BYTES)
            if position == 0 and number - _TAIL_SEGMENTS >= _HEAD_SEGMENTS:
                (folder / str(number - _TAIL_SEGMENTS)).unlink(missing_ok=True)
            with (folder / str(number)).open("r+b" if position else "wb") as segment:
                segment.seek(position)
                written = segment.write(data[: LOG_CHUNK_BYTES - position])
            offset, data = offset + written, data[written:]
    return offset


def copy(folder: Path, file: IO[bytes]) -> None:
    offset = 0
    while (part := read(folder, offset))[1]:
        if part[0] > offset:
            file.write(f"\n[gputide: {part[0] - offset:,} bytes of a long log are not kept]\n".encode())
        offset = part[0] + file.write(part[1])


def read(folder: Path, offset: int) -> tuple[int, bytes]:
    """Return the next bytes that are kept from `offset` on, and where they begin."""
    for number in sorted(int(path.name) for path in folder.glob("*")):
        start = max(offset, number * LOG_CHUNK_BYTES)
        if start < (number + 1) * LOG_CHUNK_BYTES:
            with suppress(FileNotFoundError), (folder / str(number)).open("rb") as segment:
                segment.seek(start % LOG_CHUNK_BYTES)
                return start, segment.read()
    return offset, b""


def tail(folder: Path, size_bytes: int) -> str:
    data = b""
    for path in sorted(folder.glob("*"), key=lambda path: -int(path.name))[:2]:
        with path.open("rb") as segment:
            segment.seek(max(0, path.stat().st_size - size_bytes))
            data = segment.read(size_bytes) + data
    return data[-size_bytes:].decode(errors="replace")
