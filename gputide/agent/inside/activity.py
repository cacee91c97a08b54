"""Noticing whether anyone is using a task: typing in a session, or running something that computes."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

_CHECK_SECONDS = 5
# An idle editor or notebook server uses less than this share of one CPU. Work on a GPU keeps a CPU busy too.
_BUSY_SHARE = 0.05
# In /proc/PID/stat after the name, these are a process's own CPU times and those of the children that it has reaped.
_TIME_FIELDS = slice(11, 15)


class Activity:
    """The agent reads the time of the last activity from the file's date."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._recorded_at = 0.0

    def record(self) -> None:
        if time.monotonic() >= self._recorded_at + 1:
            self._recorded_at = time.monotonic()
            with suppress(OSError):
                self._file.touch()

    async def watch_processor(self) -> None:
        used_before = _cpu_seconds_of_task()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            used_now = _cpu_seconds_of_task()
            if used_now - used_before > _BUSY_SHARE * _CHECK_SECONDS:
                self.record()
            used_before = used_now


def _cpu_seconds_of_task() -> float:
    """A task sees only its own processes."""
    ticks = 0
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[_TIME_FIELDS]))
    return ticks / os.sysconf("SC_CLK_TCK")
