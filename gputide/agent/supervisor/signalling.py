"""Sending signals to processes, and finding out from Linux's /proc how a process will react to one."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish", "busybox"}
_FREEZE_TIMEOUT_SECONDS = 0.1
_FROZEN_STATUSES = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE, psutil.STATUS_TRACING_STOP, psutil.STATUS_DEAD)
# These fields of /proc/PID/status are masks with one bit for each signal.
_CAUGHT = "SigCgt"
_IGNORED = "SigIgn"
_BLOCKED = "SigBlk"


def send(processes: Sequence[psutil.Process], signal_number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)


def find_listeners(processes: Sequence[psutil.Process], signal_number: int) -> list[psutil.Process]:
    """Return the processes to warn with a signal. It would kill any process that has no handler for it.

    A shell with an EXIT trap seems to handle every signal, and dies of it all the same. So shells are warned only if
    no other program listens.
    """
    listeners = [process for process in processes if _is_in_any_mask(process, signal_number, [_CAUGHT])]
    programs = [process for process in listeners if not _is_shell(process)]
    return programs or listeners


def may_save_on_sigterm(processes: Sequence[psutil.Process]) -> bool:
    """A data loader's workers handle SIGTERM only to exit, so copies of their parent's program do not count."""
    return any(not _runs_parents_program(process) for process in find_listeners(processes, signal.SIGTERM))


def _runs_parents_program(process: psutil.Process) -> bool:
    try:
        parent = process.parent()
        return parent is not None and parent.cmdline() == process.cmdline()
    except psutil.Error:
        return False


def dies_of(process: psutil.Process, signal_number: int) -> bool:
    if signal_number == signal.SIGKILL:
        return True
    return not _is_in_any_mask(process, signal_number, [_CAUGHT, _IGNORED, _BLOCKED])


@contextmanager
def frozen(list_processes: Callable[[], list[psutil.Process]]) -> Iterator[list[psutil.Process]]:
    """Freeze processes, so that none opens or closes a file between being inspected and being signalled."""
    processes: list[psutil.Process] = []
    give_up_at = time.monotonic() + _FREEZE_TIMEOUT_SECONDS
    try:
        while time.monotonic() < give_up_at:
            new_processes = [process for process in list_processes() if process not in processes]
            processes += new_processes
            send(new_processes, signal.SIGSTOP)
            if not new_processes and all(_is_frozen(process) for process in processes):
                break
        yield processes
    finally:
        send(processes, signal.SIGCONT)


def read_proc_fields(process: psutil.Process, file_name: str) -> dict[str, str]:
    """Read a file under /proc/PID whose lines have the form `name: value`."""
    text = Path(f"/proc/{process.pid}/{file_name}").read_text(errors="replace")
    fields = {}
    for line in text.splitlines():
        name, _, value = line.partition(":")
        fields[name] = value.strip()
    return fields


def _is_in_any_mask(process: psutil.Process, signal_number: int, mask_names: Sequence[str]) -> bool:
    try:
        status = read_proc_fields(process, "status")
    except OSError:
        return False
    signal_bit = 1 << (signal_number - 1)
    return any(int(status[name], base=16) & signal_bit for name in mask_names)


def _is_shell(process: psutil.Process) -> bool:
    try:
        return Path(process.exe()).name in _SHELLS
    except psutil.Error:
        return False


def _is_frozen(process: psutil.Process) -> bool:
    try:
        return process.status() in _FROZEN_STATUSES
    except psutil.Error:
        return True
