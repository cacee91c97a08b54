"""A task's log: all of its attempts in order, as bytes."""

import re

from gputide.core.limits import LOG_HEAD_BYTES, LOG_TAIL_BYTES
from reservations.models import Reservation, Task
from reservations.services.base import locks, wakeups
from reservations.services.base.errors import Conflict

_JOIN_BELOW_BYTES = _TAIL_BYTES = 16 * 1024
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def receive(host_id: str, token: str, offset: int, data: bytes) -> None:
    """`offset` counts from the attempt's first byte. What is stored already is dropped, and a gap is a trimmed part."""
    with locks.attempt(host_id, token) as reservation:
        if reservation.stage == Reservation.Stage.PLANNED:
            raise Conflict("not_granted", "That attempt was never granted.")
        task, start = reservation.task, reservation.log_offset + offset
        if fresh := data[max(0, task.log_bytes - start) :]:
            _append(task, max(start, task.log_bytes), fresh)


def note(locked_task: Task, text: str) -> None:
    """Add a line of gputide's own, between attempts."""
    add(locked_task, _line(text))


def add(locked_task: Task, data: bytes) -> None:
    last = locked_task.log_chunks.order_by("end").last()
    newline = b"\n" if last and not bytes(last.data).endswith(b"\n") else b""
    _append(locked_task, locked_task.log_bytes, newline + data)


def read(task: Task, offset: int) -> tuple[bytes, int]:
    """Return what is kept from `offset` on, with a line in place of each trimmed part, and the offset to go on from."""
    parts = []
    for chunk in task.log_chunks.filter(end__gt=offset).order_by("end"):
        if chunk.start > offset:
            parts.append(b"\n" + _line(f"{chunk.start - offset:,} bytes of a long log are not kept"))
        parts.append(bytes(chunk.data)[max(0, offset - chunk.start) :])
        offset = chunk.end
    return b"".join(parts), offset


def last_lines(task: Task, count: int) -> list[str]:
    """As a terminal would have left them, and printable."""
    data, _ = read(task, max(0, task.log_bytes - _TAIL_BYTES))
    lines = _ESCAPES.sub("", data.decode(errors="replace")).rstrip().split("\n")[-count:] if data.strip() else []
    visible = (line.rstrip("\r").rpartition("\r")[2].expandtabs()[:300] for line in lines)
    return ["".join(filter(str.isprintable, line)) for line in visible]


def _append(task: Task, start: int, data: bytes) -> None:
    task.log_bytes = start + len(data)
    task.save(update_fields=["log_bytes"])
    # A program that prints a line a second would otherwise leave a row for each.
    if small := task.log_chunks.filter(end=start, start__gt=start - _JOIN_BELOW_BYTES).first():
        small.data, small.end = bytes(small.data) + data, task.log_bytes
        small.save()
    else:
        task.log_chunks.create(start=start, end=task.log_bytes, data=data)
    if task.log_bytes > LOG_HEAD_BYTES + LOG_TAIL_BYTES:
        task.log_chunks.filter(start__gte=LOG_HEAD_BYTES, end__lte=task.log_bytes - LOG_TAIL_BYTES).delete()
    wakeups.waiters(task.log_channel)


def _line(text: str) -> bytes:
    return f"[gputide: {text}]\n".encode()
