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
from functools import partial
from pathlib import Path

import psutil

from gputide.agent import cgroups, disk, logfile
from gputide.agent.disk import AttemptFolder, HeldGrant, Launch, Status

_TICK_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36


class Deadline:
    def __init__(self, folder: AttemptFolder, held: HeldGrant) -> None:
        self._folder, self._held = folder, held
        self.started_at = self.now()

    def now(self) -> float:
        return self._held.now()

    def refresh(self) -> None:
        with suppress(OSError):
            held = self._folder.grant()
            if held and held.grant.number >= self._held.grant.number:
                self._held = held

    def is_revoked(self) -> bool:
        return not self._folder.permit_file.exists()

    def stop_at(self) -> float:
        return min(self.started_at + self._held.grant.run_seconds, self._held.grant.stop_by)

    def kill_at(self, stopped_at: float) -> float:
        return min(stopped_at + self._held.grant.grace_seconds, self._held.grant.kill_by)


class Processes:
    """A task's whole process tree."""

    def __init__(self, launch: Launch, output: int) -> None:
        self._sandboxed = launch.sandbox_options is not None
        self.exit_code: int | None = None
        if launch.mount:  # seen only in this supervisor's own mount namespace
            subprocess.run(["mount", "--bind", *launch.mount], check=True, capture_output=True)
        argv, descriptors = launch.argv, []
        if launch.sandbox_options is not None:
            descriptors.append(_in_memory("".join(f"{option}\0" for option in launch.sandbox_options)))
            argv = [argv[0], "--args", str(descriptors[0]), *argv[1:]]
        if launch.user:
            os.fchown(output, *launch.user)  # or the task could not open /dev/stdout
        self._first = subprocess.Popen(
            argv,
            env=launch.env,
            cwd=launch.cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,
            preexec_fn=partial(_enter, launch),  # safe, since no other thread has been started yet
        )

    def reap(self) -> bool:
        """Collect what has exited, and return whether any process is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._first.pid:
                    code = self._first.returncode = os.waitstatus_to_exitcode(child[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def send(self, number: int) -> None:
        for process in psutil.Process().children(recursive=True):
            # bubblewrap itself would die of the signal, and take the task's exit code with it.
            if not (self._sandboxed and process.pid == self._first.pid):
                with suppress(psutil.Error):
                    process.send_signal(number)

    def kill(self) -> None:
        while True:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(-1 if self._sandboxed and os.getpid() == 1 else -self._first.pid, signal.SIGKILL)
            self.send(signal.SIGKILL)
            if not self.reap():
                return
            time.sleep(0.005)


def supervise(folder: AttemptFolder, launch: Launch, deadline: Deadline) -> Status:
    shutdown = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: shutdown.set())
    if deadline.now() >= deadline.stop_at() or deadline.is_revoked():
        return Status(ended_at=deadline.now(), stopped=True)

    reader, writer = os.pipe()
    try:
        processes = Processes(launch, writer)
    except (OSError, subprocess.SubprocessError) as error:
        return Status(ended_at=deadline.now(), error=f"The host could not start it: {error}")
    try:
        deadline.started_at = deadline.now()
        os.close(writer)
        pump = threading.Thread(target=logfile.pump, args=(reader, folder.log), daemon=True)
        pump.start()
        with suppress(OSError):
            disk.write(folder.status_file, Status(started_at=deadline.started_at), durable=False)
        stopped = _watch(processes, deadline, shutdown)
    finally:
        cgroups.unthrottle(launch.cgroups)
        processes.kill()
    ended_at = deadline.now()
    pump.join(5)
    return Status(
        deadline.started_at,
        ended_at,
        processes.exit_code,
        stopped,
        lost=shutdown.is_set(),
        out_of_memory=cgroups.ran_out_of_memory(launch.cgroups),
        peak_memory_mib=cgroups.peak_memory_mib(launch.cgroups),
    )


def _watch(processes: Processes, deadline: Deadline, shutdown: threading.Event) -> bool:
    """Return once whatever is left of the task is to be killed, and say whether it was stopped."""
    while True:
        processes.reap()
        if processes.exit_code is not None:
            return False
        deadline.refresh()
        if deadline.is_revoked() or shutdown.is_set() or deadline.now() >= deadline.stop_at():
            break
        time.sleep(max(0, min(_TICK_SECONDS, deadline.stop_at() - deadline.now())))
    stopped_at = min(deadline.now(), deadline.stop_at())
    processes.send(signal.SIGTERM)
    # The grace is for every process: a shell dies at once, while the program that it started is still saving.
    while (
        processes.reap() and not deadline.is_revoked() and (left := deadline.kill_at(stopped_at) - deadline.now()) > 0
    ):
        time.sleep(min(_TICK_SECONDS, left))
        deadline.refresh()
    return True


def _enter(launch: Launch) -> None:
    """In the task's first process: join its cgroups while that is still allowed, then give up root."""
    cgroups.join(launch.cgroups)
    if launch.user:
        os.setgroups([])
        os.setgid(launch.user[1])
        os.setuid(launch.user[0])


def _in_memory(text: str) -> int:
    descriptor = os.memfd_create("options")
    os.write(descriptor, text.encode())
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def main(path: Path) -> None:
    folder = AttemptFolder(path)
    launch, held = folder.launch(), folder.grant()
    if launch is None or held is None:
        sys.exit(f"{path} holds no launch or no grant.")
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    status = supervise(folder, launch, Deadline(folder, held))
    cgroups.remove(launch.cgroups)
    disk.write(folder.status_file, status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
