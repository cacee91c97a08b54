"""An attempt's log on the host. It is a folder of numbered segments, of which the first and the last few are kept."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from gputide.agent.supervisor.masking import Masker
from gputide.core.limits import LOG_CHUNK_BYTES, LOG_HEAD_BYTES, LOG_TAIL_BYTES

_HEAD_SEGMENTS = LOG_HEAD_BYTES // LOG_CHUNK_BYTES
_TAIL_SEGMENTS = LOG_TAIL_BYTES // LOG_CHUNK_BYTES + 1


class LogPart(NamedTuple):
    offset: int
    data: bytes


def write_from_pipe(descriptor: int, folder: Path, preamble: bytes, masker: Masker) -> None:
    """Copy a pipe into the log until the pipe closes."""
    offset = _append(folder, 0, preamble)
    while data := os.read(descriptor, LOG_CHUNK_BYTES):
        offset = _append(folder, offset, masker.feed(data))
    _append(folder, offset, masker.finish())


def _append(folder: Path, offset: int, data: bytes) -> int:
    """Write at the log's end, and return the new end. A full disk loses output, but never blocks the task."""
    with suppress(OSError):
        while data:
            number, position = divmod(offset, LOG_CHUNK_BYTES)
            expired_number = number - _TAIL_SEGMENTS
            if position == 0 and expired_number >= _HEAD_SEGMENTS:
                (folder / str(expired_number)).unlink(missing_ok=True)
            with (folder / str(number)).open("r+b" if position else "wb") as segment:
                segment.seek(position)
                written_bytes = segment.write(data[: LOG_CHUNK_BYTES - position])
            offset += written_bytes
            data = data[written_bytes:]
    return offset


def copy_to_file(folder: Path, file: IO[bytes]) -> None:
    """Write all that is kept of the log to a file, with a note where a part is missing."""
    offset = 0
    while True:
        part = read(folder, offset)
        if not part.data:
            return
        if part.offset > offset:
            file.write(f"\n[gputide: {part.offset - offset:,} bytes of a long log are not kept]\n".encode())
        written_bytes = file.write(part.data)
        offset = part.offset + written_bytes


def read(folder: Path, offset: int) -> LogPart:
    """Return the next part that is kept, at `offset` or after it. It has no data at the end of the log."""
    for number in _segment_numbers(folder):
        start = max(offset, number * LOG_CHUNK_BYTES)
        segment_end = (number + 1) * LOG_CHUNK_BYTES
        if start < segment_end:
            with suppress(FileNotFoundError), (folder / str(number)).open("rb") as segment:
                segment.seek(start % LOG_CHUNK_BYTES)
                return LogPart(start, segment.read())
    return LogPart(offset, b"")


def tail(folder: Path, size_bytes: int) -> str:
    """Return the end of the log, from its last two segments at most."""
    return tail_after(folder, 0, size_bytes).data.decode(errors="replace")


def tail_after(folder: Path, offset: int, size_bytes: int) -> LogPart:
    """Return at most `size_bytes` of the end of the log, and nothing from before `offset`."""
    numbers = _segment_numbers(folder)[-2:]
    if not numbers:
        return LogPart(offset, b"")
    end = numbers[-1] * LOG_CHUNK_BYTES + (folder / str(numbers[-1])).stat().st_size
    start = max(offset, end - size_bytes, numbers[0] * LOG_CHUNK_BYTES)
    data = b""
    while start + len(data) < end and (more := read(folder, start + len(data)).data):
        data += more
    return LogPart(start, data[: end - start])


def _segment_numbers(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*"))
