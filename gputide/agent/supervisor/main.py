"""One detached process for each task. It alone keeps the deadline, whatever becomes of the agent or the server.

In a sandbox it is PID 1 of a namespace of its own, so no process of the task can leave it, and the kernel kills them
all if it dies. Unconfined, it adopts the task's orphans instead.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from gputide.agent.state import cgroups, state_files
from gputide.agent.state.state_files import AttemptFolder, HeldGrant, Launch, Status
from gputide.agent.supervisor import logfile
from gputide.agent.supervisor.masking import Masker
from gputide.agent.supervisor.processes import ContainerProcesses, Processes
from gputide.agent.supervisor.stopping import Stopper

_TICK_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36
# SIGWINCH is how systemd stops the task's scope. SIGURG must not be among these, since file leases send it.
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGWINCH)


class Deadline:
    def __init__(self, folder: AttemptFolder, held: HeldGrant) -> None:
        self._folder, self._held = folder, held
        self._cut, self.grace_seconds = folder.cut(), held.grant.grace_seconds
        self.started_at = self.now()

    def now(self) -> float:
        return self._held.now()

    def refresh(self) -> None:
        with suppress(OSError):
            held = self._folder.grant()
            if held and held.grant.number >= self._held.grant.number:
                self._held = held
            self._cut = min(self._cut, self._folder.cut(), key=lambda cut: cut.kill_by)

    def cut_for(self) -> str:
        """Why the host itself has brought the stop forward, if it has."""
        return self._cut.reason if self._cut.stop_by <= self.stop_at() else ""

    def is_revoked(self) -> bool:
        return not self._folder.permit_file.exists()

    def stop_at(self) -> float:
        return min(self.started_at + self._held.grant.run_seconds, self._held.grant.stop_by, self._cut.stop_by)

    def kill_at(self, stopped_at: float) -> float:
        return min(stopped_at + self._held.grant.grace_seconds, self._held.grant.kill_by, self._cut.kill_by)


def supervise(folder: AttemptFolder, launch: Launch, deadline: Deadline, masker: Masker) -> Status:
    shutdown = threading.Event()
    for number in _SHUTDOWN_SIGNALS:
        signal.signal(number, lambda *_: shutdown.set())
    if deadline.now() >= deadline.stop_at() or deadline.is_revoked():
        return Status(ended_at=deadline.now(), stopped=True, cut_for=deadline.cut_for())

    reader, writer = os.pipe()
    processes = ContainerProcesses(launch, launch.container) if launch.container else Processes(launch)
    try:
        stopper, stopped = Stopper(folder, launch, processes), True
    except OSError as error:
        return Status(ended_at=deadline.now(), lost=True, error=f"The host cannot watch its files: {error.strerror}.")
    try:
        try:
            processes.start(writer)
        except (OSError, subprocess.SubprocessError) as error:
            return Status(ended_at=deadline.now(), lost=True, error=f"The host could not start it: {error}.")
        deadline.started_at = deadline.now()
        os.close(writer)
        stopper.begin()
        pump = threading.Thread(
            target=logfile.pump, args=(reader, folder.log, launch.preamble.encode(), masker), daemon=True
        )
        pump.start()
        with suppress(OSError):
            state_files.write(folder.status_file, Status(started_at=deadline.started_at), durable=False)
        stopped = _watch(processes, stopper, deadline, shutdown)
    finally:
        cgroups.unthrottle(launch.cgroups)
        warned = deadline.now() <= stopper.warned_of + deadline.grace_seconds
        stopper.kill(interrupting=stopped or warned or shutdown.is_set())
    ended_at = deadline.now()
    stopper.note_half_written()
    pump.join(5)
    return Status(
        deadline.started_at,
        ended_at,
        processes.exit_code,
        stopped,
        lost=shutdown.is_set(),
        cut_for=deadline.cut_for() if stopped or warned else "",
        out_of_memory=processes.out_of_memory or cgroups.ran_out_of_memory(launch.cgroups),
        peak_memory_mib=cgroups.peak_memory_mib(launch.cgroups),
        cpus_used=None if launch.container else _cpus_used(ended_at - deadline.started_at),
        warned=warned,
    )


def _cpus_used(seconds: float) -> float | None:
    """Every process of the task has been waited for here, or by one that has."""
    times = os.times()
    return round((times.children_user + times.children_system) / seconds, 2) if seconds >= 1 else None


def _watch(processes: Processes, stopper: Stopper, deadline: Deadline, shutdown: threading.Event) -> bool:
    """Return once whatever is left of the task is to be killed, and say whether it was stopped."""
    while True:
        processes.reap()
        if processes.exit_code is not None:
            return False
        deadline.refresh()
        if deadline.is_revoked() or shutdown.is_set() or deadline.now() >= deadline.stop_at():
            break
        stopper.warn_if_due(deadline.now(), deadline.stop_at())
        time.sleep(max(0, min(_TICK_SECONDS, deadline.stop_at() - deadline.now())))
    stopped_at = min(deadline.now(), deadline.stop_at())
    stopper.terminate()
    # The grace is for every process: a shell dies at once, while the program that it started is still saving.
    while (
        processes.are_alive()
        and not deadline.is_revoked()
        and (left := deadline.kill_at(stopped_at) - deadline.now()) > 0
    ):
        time.sleep(min(_TICK_SECONDS, left))
        deadline.refresh()
    return True


def main() -> None:
    if not (word := sys.stdin.buffer.read()):  # the agent has thought better of it, or has died
        return
    path, secrets = msgspec.msgpack.decode(word, type=tuple[bytes, dict[str, str]])
    folder = AttemptFolder(Path(os.fsdecode(path)))
    os.chdir(folder.path)  # by which the agent tells whose a process is
    launch, held = folder.launch(), folder.grant()
    if launch is None or held is None:
        sys.exit(f"{folder.path} holds no launch or no grant.")
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    status = supervise(folder, launch.knowing(secrets), Deadline(folder, held), Masker(secrets.values()))
    cgroups.remove(launch.cgroups)
    state_files.write(folder.status_file, status)
