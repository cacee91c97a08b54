"""Which files a task's processes are writing, according to Linux's /proc."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from gputide.agent.supervisor import signalling


class OpenFile(NamedTuple):
    """A file that is open for writing at the moment of a signal."""

    info: os.stat_result
    writer_dies: bool
    """Whether the signal ends the process that is writing it."""


def files_at_risk(processes: Sequence[psutil.Process], signal_number: int) -> Iterator[OpenFile]:
    """Yield the files that a signal could leave half-written. A file that is only appended to is always whole."""
    for process in processes:
        writer_dies = signalling.dies_of(process, signal_number)
        for info, is_appending in _files_open_for_writing(process):
            if not is_appending:
                yield OpenFile(info, writer_dies)


def appended_inodes(processes: Sequence[psutil.Process]) -> set[int]:
    """Return the inodes of the open files that every one of their writers only appends to."""
    appended = set()
    overwritten = set()
    for process in processes:
        for info, is_appending in _files_open_for_writing(process):
            if is_appending:
                appended.add(info.st_ino)
            else:
                overwritten.add(info.st_ino)
    return appended - overwritten


def _files_open_for_writing(process: psutil.Process) -> Iterator[tuple[os.stat_result, bool]]:
    """Yield the status of each regular file that the process can write, and whether it is open for appending."""
    with suppress(OSError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                fields = signalling.read_proc_fields(process, f"fdinfo/{descriptor.name}")
                flags = int(fields["flags"], base=8)
                if flags & os.O_ACCMODE == os.O_RDONLY:
                    continue
                info = descriptor.stat()
                if stat.S_ISREG(info.st_mode):
                    yield info, bool(flags & os.O_APPEND)
