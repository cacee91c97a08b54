"""Starting, listing and killing a task's processes, from its supervisor."""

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
from gputide.agent.supervisor import leftovers, network, signalling

_KILL_POLL_SECONDS = 0.005
_CONTAINER_POLL_SECONDS = 0.01
_CONTAINER_START_SECONDS = 2
_CONTAINER_EXIT_SECONDS = 1
_INSPECT_RETRY_SECONDS = 0.02
_REMOVE_RETRY_SECONDS = 1
_ENGINE_TIMEOUT_SECONDS = 10
_MS_BIND = 4096
_EVERY_PROCESS = -1
_SIGNAL_EXIT_CODE_BASE = 128


class TaskProcesses:
    """A task's whole process tree."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._is_sandboxed = launch.sandbox_options is not None
        self._first_process: subprocess.Popen[bytes] | None = None
        self._network_helper_pids: list[int] = []
        self.exit_code: int | None = None
        """The exit code of the first process, once it has been reaped."""
        self.out_of_memory = False

    def start(self, output_descriptor: int) -> None:
        launch = self._launch
        take_task_identity = partial(_take_task_identity, launch)
        # These mounts are visible only in this supervisor's own mount namespace.
        for source, target in launch.mounts:
            _bind_mount(source, target)

        connection = network.SandboxNetwork(launch, take_task_identity) if network.is_needed(launch) else None
        argv = launch.argv
        descriptors = list(connection.bwrap_descriptors) if connection else []
        if launch.sandbox_options is not None:
            network_options = connection.bwrap_options if connection else []
            options_descriptor = _write_to_memory_file(launch.sandbox_options + network_options)
            descriptors.append(options_descriptor)
            argv = [argv[0], "--args", str(options_descriptor), *argv[1:]]
        if launch.user:
            os.fchown(output_descriptor, *launch.user)  # Otherwise the task could not open /dev/stdout.

        self._first_process = subprocess.Popen(
            argv,
            env=launch.env,
            cwd=launch.cwd,
            stdin=subprocess.DEVNULL,
            stdout=output_descriptor,
            stderr=output_descriptor,
            pass_fds=descriptors,
            start_new_session=True,
            preexec_fn=take_task_identity,  # This is safe, since no other thread has been started yet.
        )
        if connection:
            self._network_helper_pids = connection.connect(output_descriptor)

    def are_alive(self) -> bool:
        """Return whether any of the task's processes is left.

        The network's helpers do not count. They stay to the end, so that a task can upload while it stops.
        """
        if not self.reap():
            return False
        return any(child.pid not in self._network_helper_pids for child in psutil.Process().children())

    def reap(self) -> bool:
        """Collect the children that have exited, and return whether the supervisor has any child left."""
        while True:
            try:
                pid, wait_status = os.waitpid(_EVERY_PROCESS, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if self._first_process and pid == self._first_process.pid:
                return_code = os.waitstatus_to_exitcode(wait_status)
                self._first_process.returncode = return_code
                # A negative code is a signal's number, which is reported as a shell would report it.
                self.exit_code = return_code if return_code >= 0 else _SIGNAL_EXIT_CODE_BASE - return_code

    def signal_targets(self) -> list[psutil.Process]:
        """Return the processes that may be signalled.

        bubblewrap is not among them. It would die of the signal, and the task's exit code would be lost.
        """
        spared_pids = list(self._network_helper_pids)
        if self._is_sandboxed and self._first_process:
            spared_pids.append(self._first_process.pid)
        return [process for process in psutil.Process().children(recursive=True) if process.pid not in spared_pids]

    def kill(self) -> None:
        """Kill every process of the task, and wait until they are all gone."""
        if self._first_process is None:
            return
        # PID 1 of a sandbox's namespace can kill all of the namespace at once. Otherwise the process group goes first.
        owns_namespace = self._is_sandboxed and os.getpid() == 1
        target = _EVERY_PROCESS if owns_namespace else -self._first_process.pid
        while True:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)
            signalling.send(self.signal_targets(), signal.SIGKILL)
            if not self.reap():
                return
            time.sleep(_KILL_POLL_SECONDS)


class ContainerProcesses(TaskProcesses):
    """The processes of a container, which are children of its engine.

    They are signalled directly, so that a stop does not depend on an answer from the engine's daemon.
    """

    def __init__(self, launch: Launch, container: Container) -> None:
        super().__init__(launch)
        self._container = container
        self._init_process: psutil.Process | None = None

    def start(self, output_descriptor: int) -> None:
        """Start the container and wait for it, since run time counts from its start.

        The wait is short, because a slow engine must not leave the deadline unwatched.
        """
        super().start(output_descriptor)
        search = threading.Thread(target=self._find_init_process, daemon=True)
        search.start()
        give_up_at = time.monotonic() + _CONTAINER_START_SECONDS
        while search.is_alive() and self.are_alive() and time.monotonic() < give_up_at:
            search.join(_CONTAINER_POLL_SECONDS)

    def _find_init_process(self) -> None:
        while self._init_process is None and self.exit_code is None:
            with suppress(ValueError, psutil.Error):
                answer = self._call_engine("inspect", "--format", "{{.State.Pid}}")
                pid = int(answer) if answer else 0
                if pid:
                    self._init_process = psutil.Process(pid)
            time.sleep(_INSPECT_RETRY_SECONDS)

    def are_alive(self) -> bool:
        self.reap()
        return self.exit_code is None

    def signal_targets(self) -> list[psutil.Process]:
        if self._init_process is None:
            return []
        try:
            return self._init_process.children(recursive=True)
        except psutil.Error:
            return []

    def kill(self) -> None:
        if self._init_process:
            with suppress(psutil.Error):
                self._init_process.kill()  # This ends its whole PID namespace.
        give_up_at = time.monotonic() + _CONTAINER_EXIT_SECONDS
        while self.are_alive() and time.monotonic() < give_up_at:
            time.sleep(_CONTAINER_POLL_SECONDS)
        self.out_of_memory = self._call_engine("inspect", "--format", "{{.State.OOMKilled}}") == "true"
        self._remove_container()

        # Any children that are left are the engine's own helpers.
        while self.reap():
            signalling.send(super().signal_targets(), signal.SIGKILL)
            time.sleep(_KILL_POLL_SECONDS)

    def _remove_container(self) -> None:
        """Remove the container. While it may be alive and only its engine can end it, keep trying.

        The GPUs are not given back until this returns.
        """
        while self._call_engine("rm", "--force", "--volumes") is None:
            may_still_run = self._init_process is None and self.are_alive()
            if not may_still_run:
                return
            time.sleep(_REMOVE_RETRY_SECONDS)

    def _call_engine(self, *arguments: str) -> str | None:
        """Run one of the engine's commands on the container. Return its output, or None if it does not answer."""
        command = [self._container.engine, *arguments, self._container.name]
        try:
            result = subprocess.run(command, capture_output=True, text=True, timeout=_ENGINE_TIMEOUT_SECONDS)
        except (OSError, subprocess.SubprocessError):
            return None
        return result.stdout.strip()


def _take_task_identity(launch: Launch) -> None:
    """In a new child, join the task's cgroups while that is still allowed, and then give up root."""
    cgroups.join(launch.cgroups)
    if launch.mark and not launch.container:  # An engine's helpers may be shared by several containers.
        leftovers.mark_this_process(launch.mark)
    if launch.user:
        uid, gid = launch.user
        os.setgroups([])
        os.setgid(gid)
        os.setuid(uid)


def _bind_mount(source: str, target: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    result = libc.mount(os.fsencode(source), os.fsencode(target), None, ctypes.c_ulong(_MS_BIND), None)
    if result != 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number), source)


def _write_to_memory_file(options: list[str]) -> int:
    """Return a descriptor from which bubblewrap can read these options."""
    text = "".join(f"{option}\0" for option in options)
    descriptor = os.memfd_create("options")
    os.write(descriptor, text.encode())
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor
