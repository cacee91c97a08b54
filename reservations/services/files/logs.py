"""Storing and reading a task's log, which is the bytes of all of its attempts in order.

Of a long log, only the beginning and the end are kept. Offsets still count the bytes that were dropped.
"""

import re

from gputide.core.limits import LOG_HEAD_BYTES, LOG_TAIL_BYTES
from reservations.models import Reservation, Task
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import Conflict

# New bytes are joined to the last chunk while it is smaller than this. Otherwise a program that prints a line a second
# would leave a row for each line.
_SMALL_CHUNK_BYTES = 16 * 1024
_BYTES_READ_FOR_LAST_LINES = 16 * 1024
_MAX_LINE_CHARACTERS = 300
_TERMINAL_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def receive(host_id: str, token: str, offset: int, data: bytes) -> None:
    """Store a part of an attempt's log that its host has sent. `offset` counts from the attempt's first byte.

    Bytes that are stored already are skipped. A gap before `offset` is a part that the host has dropped.
    """
    with locks.attempt(host_id, token) as reservation:
        if reservation.stage == Reservation.Stage.PLANNED:
            raise Conflict("not_granted", "That attempt was never granted.")
        task = reservation.task
        start = reservation.log_offset + offset
        already_stored_bytes = max(0, task.log_bytes - start)
        if new_data := data[already_stored_bytes:]:
            _append(task, start + already_stored_bytes, new_data)


def note(locked_task: Task, text: str) -> None:
    """Add a line of gputide's own to the log, between attempts."""
    add(locked_task, _format_own_line(text))


def add(locked_task: Task, data: bytes) -> None:
    """Add bytes to the end of the log, beginning on a new line."""
    last_chunk = locked_task.log_chunks.order_by("end").last()
    if last_chunk and not bytes(last_chunk.data).endswith(b"\n"):
        data = b"\n" + data
    _append(locked_task, locked_task.log_bytes, data)


def read(task: Task, offset: int) -> tuple[bytes, int]:
    """Return what is kept from `offset` on, with a line in place of each dropped part, and the offset to go on from."""
    parts = []
    for chunk in task.log_chunks.filter(end__gt=offset).order_by("end"):
        if chunk.start > offset:
            parts.append(b"\n" + _format_own_line(f"{chunk.start - offset:,} bytes of a long log are not kept"))
        skipped_bytes = max(0, offset - chunk.start)
        parts.append(bytes(chunk.data)[skipped_bytes:])
        offset = chunk.end
    return b"".join(parts), offset


def last_lines(task: Task, count: int) -> list[str]:
    """Return the log's last lines as a terminal would have left them, with only printable characters."""
    data, _ = read(task, max(0, task.log_bytes - _BYTES_READ_FOR_LAST_LINES))
    if not data.strip():
        return []
    text = _TERMINAL_ESCAPES.sub("", data.decode(errors="replace"))
    lines = text.rstrip().split("\n")
    return [_visible_text(line) for line in lines[-count:]]


def _visible_text(line: str) -> str:
    # A progress bar redraws its line after each carriage return, so only the last drawing is visible.
    _, _, last_drawing = line.rstrip("\r").rpartition("\r")
    shortened = last_drawing.expandtabs()[:_MAX_LINE_CHARACTERS]
    return "".join(character for character in shortened if character.isprintable())


def _append(task: Task, start: int, data: bytes) -> None:
    task.log_bytes = start + len(data)
    task.save(update_fields=["log_bytes"])
    if small_chunk := task.log_chunks.filter(end=start, start__gt=start - _SMALL_CHUNK_BYTES).first():
        small_chunk.data = bytes(small_chunk.data) + data
        small_chunk.end = task.log_bytes
        small_chunk.save()
    else:
        task.log_chunks.create(start=start, end=task.log_bytes, data=data)
    if task.log_bytes > LOG_HEAD_BYTES + LOG_TAIL_BYTES:
        middle_chunks = task.log_chunks.filter(start__gte=LOG_HEAD_BYTES, end__lte=task.log_bytes - LOG_TAIL_BYTES)
        middle_chunks.delete()
    wakeups.wake_waiters(task.log_channel)


def _format_own_line(text: str) -> bytes:
    return f"[gputide: {text}]\n".encode()
