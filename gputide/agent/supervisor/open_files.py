"""What a task's processes are doing at the moment of a signal, as Linux's /proc tells it."""

import os
import signal
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish", "busybox"}
_FREEZE_SECONDS = 0.1
_STILL = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE, psutil.STATUS_TRACING_STOP, psutil.STATUS_DEAD)


class OpenFile(NamedTuple):
    info: os.stat_result
    doomed: bool
    """The signal ends the process that is writing it."""


def listeners(processes: Sequence[psutil.Process], number: int) -> list[psutil.Process]:
    """Those to warn with a signal. It would kill any process that has no handler for it.

    A shell with an EXIT trap seems to handle every signal, and dies of it all the same. So shells are warned only if
    no program listens.
    """
    listening = [process for process in processes if _in_masks(process, number, "SigCgt")]
    return [process for process in listening if not _is_shell(process)] or listening


@contextmanager
def frozen(members: Callable[[], list[psutil.Process]]) -> Iterator[list[psutil.Process]]:
    """Hold processes still, so that none opens or closes a file between being looked at and being signalled."""
    held: list[psutil.Process] = []
    give_up = time.monotonic() + _FREEZE_SECONDS
    try:
        while time.monotonic() < give_up:
            new = [process for process in members() if process not in held]
            held += new
            send(new, signal.SIGSTOP)
            if not new and all(map(_is_still, held)):
                break
        yield held
    finally:
        send(held, signal.SIGCONT)


def send(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def open_files(processes: Sequence[psutil.Process], number: int) -> Iterator[OpenFile]:
    """The files that they are writing. One that is only appended to, like a log, is whole at any moment."""
    for process in processes:
        doomed = number == signal.SIGKILL or not _in_masks(process, number, "SigCgt", "SigIgn", "SigBlk")
        yield from (OpenFile(info, doomed) for info, appends in _written_by(process) if not appends)


def appended_inodes(processes: Sequence[psutil.Process]) -> set[int]:
    written = [(info.st_ino, appends) for process in processes for info, appends in _written_by(process)]
    return {inode for inode, _ in written} - {inode for inode, appends in written if not appends}


def _written_by(process: psutil.Process) -> Iterator[tuple[os.stat_result, bool]]:
    with suppress(OSError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                flags = int(_fields(f"/proc/{process.pid}/fdinfo/{descriptor.name}")["flags"], 8)
                if flags & os.O_ACCMODE and stat.S_ISREG((info := descriptor.stat()).st_mode):
                    yield info, bool(flags & os.O_APPEND)


def _in_masks(process: psutil.Process, number: int, *masks: str) -> bool:
    with suppress(OSError):
        status = _fields(f"/proc/{process.pid}/status")
        return any(int(status[mask], 16) >> (number - 1) & 1 for mask in masks)
    return False


def _fields(path: str) -> dict[str, str]:
    lines = Path(path).read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _is_shell(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return Path(process.exe()).name in _SHELLS
    return False


def _is_still(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() in _STILL
    return True
