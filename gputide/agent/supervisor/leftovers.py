"""Finding and killing an unconfined task's processes, after their supervisor has been killed.

A process can clear its environment and leave its session. So each task is also marked by a resource limit that Linux
no longer enforces, the one on file locks. Every descendant inherits that.
"""

import hashlib
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import signalling

_MARK_BYTES = 7
_POLL_SECONDS = 0.02


def mark_for(folder: AttemptFolder) -> int:
    """Return the number that marks the processes of an attempt and of its preparation."""
    digest = hashlib.sha256(bytes(folder.box)).digest()
    return int.from_bytes(digest[:_MARK_BYTES])


def mark_this_process(mark: int) -> None:
    if sys.platform == "linux":
        with suppress(psutil.Error, OSError, ValueError):  # The owner has set a lower limit.
            psutil.Process().rlimit(psutil.RLIMIT_LOCKS, (mark, mark))


def was_launched_from_another_folder(folder: AttemptFolder) -> bool:
    """Return whether the folder is a copy. The processes that it names then belong to the original."""
    launch = folder.read_launch()
    return launch is not None and launch.mark not in (0, mark_for(folder))


def kill(folder: AttemptFolder, variable: str, value: str) -> None:
    """Kill the processes that have the attempt's mark, its cgroups or this variable, and wait until they are gone."""
    while processes := _find(folder, variable, value):
        signalling.send(processes, signal.SIGKILL)
        time.sleep(_POLL_SECONDS)


def _find(folder: AttemptFolder, variable: str, value: str) -> list[psutil.Process]:
    mark = mark_for(folder)
    pids_in_cgroups = _read_pids_in_cgroups(folder)
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_marked = process.pid in pids_in_cgroups or _has_mark(process, mark)
            is_of_attempt = is_marked or process.environ().get(variable) == value
            if is_of_attempt and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def _has_mark(process: psutil.Process, mark: int) -> bool:
    if sys.platform != "linux":
        return False
    # Unlike the system call, this file also shows the limits of a process that has become another user.
    return f" {mark} " in Path(f"/proc/{process.pid}/limits").read_text()


def _read_pids_in_cgroups(folder: AttemptFolder) -> set[int]:
    launch = folder.read_launch()
    pids: set[int] = set()
    for group in launch.cgroups if launch else []:
        with suppress(OSError):
            pids.update(int(pid) for pid in Path(group, "cgroup.procs").read_text().split())
    return pids
