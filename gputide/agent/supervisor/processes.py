"""Starting, signalling and ending a task's processes, from its supervisor."""

import ctypes
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial

import psutil

from gputide.agent.state import cgroups
from gputide.agent.state.state_files import Container, Launch
from gputide.agent.supervisor import open_files
from gputide.agent.supervisor.network import Network

_ENGINE_SECONDS = 10
_START_SECONDS = 2
_MS_BIND = 4096


class Processes:
    """A task's whole process tree."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._sandboxed = launch, launch.sandbox_options is not None
        self._first: subprocess.Popen[bytes] | None = None
        self._helper: int | None = None
        self.exit_code: int | None = None
        self.out_of_memory = False

    def start(self, output: int) -> None:
        launch, enter = self._launch, partial(_enter, self._launch)
        for source, target in launch.mounts:  # seen only in this supervisor's own mount namespace
            _bind(source, target)
        network = Network(launch.network_helper) if launch.network_helper else None
        argv, descriptors = launch.argv, [*network.descriptors] if network else []
        if launch.sandbox_options is not None:
            options = [*launch.sandbox_options, *(network.options if network else ())]
            descriptors.append(_in_memory("".join(f"{option}\0" for option in options)))
            argv = [argv[0], "--args", str(descriptors[-1]), *argv[1:]]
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
            preexec_fn=enter,  # safe, since no other thread has been started yet
        )
        if network:
            self._helper = network.connect(enter)

    def are_alive(self) -> bool:
        """The network's helper is not the task's, and stays to the end so that a task can upload as it stops."""
        return self.reap() and any(child.pid != self._helper for child in psutil.Process().children())

    def reap(self) -> bool:
        """Collect what has exited, and return whether any process is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if self._first and child[0] == self._first.pid:
                    code = self._first.returncode = os.waitstatus_to_exitcode(child[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def members(self) -> list[psutil.Process]:
        """Those that may be signalled. bubblewrap itself would die of it, and take the task's exit code with it."""
        spared = (self._helper, self._first.pid if self._sandboxed and self._first else None)
        return [process for process in psutil.Process().children(recursive=True) if process.pid not in spared]

    def kill(self) -> None:
        while self._first:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(-1 if self._sandboxed and os.getpid() == 1 else -self._first.pid, signal.SIGKILL)
            open_files.send(self.members(), signal.SIGKILL)
            if not self.reap():
                return
            time.sleep(0.005)


class ContainerProcesses(Processes):
    """A container's processes are its engine's children. They are signalled directly, so no daemon has to answer."""

    def __init__(self, launch: Launch, container: Container) -> None:
        super().__init__(launch)
        self._container = container
        self._init: psutil.Process | None = None

    def start(self, output: int) -> None:
        """Run time counts from the container's start, but a slow engine must not keep the deadline unwatched."""
        super().start(output)
        search = threading.Thread(target=self._find_init, daemon=True)
        search.start()
        give_up = time.monotonic() + _START_SECONDS
        while search.is_alive() and self.are_alive() and time.monotonic() < give_up:
            search.join(0.01)

    def _find_init(self) -> None:
        while self._init is None and self.exit_code is None:
            with suppress(ValueError, psutil.Error):
                pid = int(self._ask("inspect", "--format", "{{.State.Pid}}") or "0")
                self._init = psutil.Process(pid) if pid else None
            time.sleep(0.02)

    def are_alive(self) -> bool:
        self.reap()
        return self.exit_code is None

    def members(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return self._init.children(recursive=True) if self._init else []
        return []

    def kill(self) -> None:
        with suppress(psutil.Error):
            if self._init:
                self._init.kill()  # which ends its whole PID namespace
        give_up = time.monotonic() + 1
        while self.are_alive() and time.monotonic() < give_up:
            time.sleep(0.01)
        self.out_of_memory = self._ask("inspect", "--format", "{{.State.OOMKilled}}") == "true"
        # While the container may be alive and only its engine can end it, the GPUs are not given back.
        while self._ask("rm", "--force", "--volumes") is None and self._init is None and self.are_alive():
            time.sleep(1)
        while self.reap():  # the engine's own helpers
            open_files.send(super().members(), signal.SIGKILL)
            time.sleep(0.005)

    def _ask(self, *arguments: str) -> str | None:
        """None if the engine does not answer."""
        command = [self._container.engine, *arguments, self._container.name]
        with suppress(OSError, subprocess.SubprocessError):
            return subprocess.run(command, capture_output=True, text=True, timeout=_ENGINE_SECONDS).stdout.strip()
        return None


def _enter(launch: Launch) -> None:
    """In the task's first process: join its cgroups while that is still allowed, then give up root."""
    cgroups.join(launch.cgroups)
    if launch.user:
        os.setgroups([])
        os.setgid(launch.user[1])
        os.setuid(launch.user[0])


def _bind(source: str, target: str) -> None:
    mount = ctypes.CDLL(None, use_errno=True).mount
    if mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(_MS_BIND), None):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), source)


def _in_memory(text: str) -> int:
    descriptor = os.memfd_create("options")
    os.write(descriptor, text.encode())
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor
