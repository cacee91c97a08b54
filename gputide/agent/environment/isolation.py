"""Starting a task under a supervisor. Each subclass of `Isolation` is one way to keep the task apart from its host."""

import os
import pwd
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gputide.agent.environment import device_nodes, scopes, task_python, task_variables, way_in
from gputide.agent.environment.provisions import WRITABLE_FOLDERS, Provisions
from gputide.agent.state import file_locks, state_files
from gputide.agent.state.state_files import AttemptFolder, Launch, Pausing, Status
from gputide.agent.supervisor import crashes, leftovers, watchdog
from gputide.core.errors import GputideError
from gputide.core.host_patterns import EVERY_HOST
from gputide.core.protocol import Assignment, GpuReport

CONFINED_PATHS = {
    "work": "/task",
    "home": "/home/task",
    "tmp": "/tmp",
    "run": "/run/gputide",
    "bin": "/opt/gputide/bin",
    "packages": "/opt/gputide/packages",
    "models": "/var/cache/gputide",
    "data": "/data",
    "way-in": way_in.FOLDER_IN_TASK,
}
"""Where a task in a sandbox or a container finds each of its folders."""
MIN_MEMORY_MIB = 64
"""The least memory for a container, and the least size of /dev/shm."""
# The shell only looks the task's program up, and says so if there is none. It never interprets the arguments.
_EXEC_PREFIX = ["/bin/sh", "-c", 'exec "$@"', "gputide"]
# Conda packages bring scripts that set variables, such as the paths to their compilers and libraries.
_ACTIVATE_CONDA = """for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script"; done
exec "$@" """
# With faulthandler, a crash inside a library leaves a traceback too.
_SUPERVISOR_COMMAND = [sys.executable, "-P", "-X", "faulthandler", "-m", watchdog.SUPERVISOR_MODULE]


def confined_path(folder_name: str) -> str:
    """Return where a confined task finds one of the folders in `Provisions.host_paths`."""
    top_name, slash, subfolder = folder_name.partition("/")
    return CONFINED_PATHS[top_name] + slash + subfolder


class Isolation(ABC):
    name: str
    network: bool
    """Whether tasks that ask for a network get one."""
    allowed_hosts: Sequence[str] = ()
    """If there are any, that network reaches only these."""
    is_confined = True
    shared_folders: Sequence[Path] = ()
    user: tuple[int, int] | None = None
    """The user ID and group ID that tasks run as. None means the agent's own."""

    def __init__(self) -> None:
        self.python = task_python.find()
        self.cgroups = scopes.find()

    @property
    def reachable_hosts(self) -> Sequence[str]:
        """Patterns for the hosts that a task with a network reaches."""
        if not self.network:
            return ()
        return self.allowed_hosts or (EVERY_HOST,)

    def task_command(self, assignment: Assignment, provisions: Provisions) -> list[str]:
        # The launcher looks the program up as the plain shell does.
        command = [*(self._launcher(assignment, provisions) or _EXEC_PREFIX), *assignment.command]
        if provisions.has_conda and not provisions.is_trusted:
            return ["/bin/bash", "-c", _ACTIVATE_CONDA, "gputide", *command]
        return command

    def _launcher(self, assignment: Assignment, provisions: Provisions) -> list[str]:
        if not provisions.way_in:
            return []
        return way_in.launcher(has_whole_network=assignment.network and EVERY_HOST in self.reachable_hosts)

    def load_supervisor(self, folder: AttemptFolder) -> subprocess.Popen:
        """Start a supervisor that waits for `start`, since Python takes as long to load as the rest of a launch.

        The supervisor exits if its input is closed. It has a lock of its own, which `start` makes the attempt's.
        """
        folder.next_lock_file.unlink(missing_ok=True)
        lock_descriptor = file_locks.try_lock(folder.next_lock_file)
        assert lock_descriptor is not None
        try:
            with folder.supervisor_log.open("ab") as log:
                return subprocess.Popen(
                    self.cgroups.command_prefix() + self._command_prefix() + _SUPERVISOR_COMMAND,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock_descriptor],
                    start_new_session=True,
                )
        finally:
            os.close(lock_descriptor)

    def start(
        self,
        folder: AttemptFolder,
        assignment: Assignment,
        gpus: Sequence[GpuReport],
        provisions: Provisions,
        supervisor: subprocess.Popen | None = None,
    ) -> subprocess.Popen:
        """Have a supervisor start the task, and return it. Pass one from `load_supervisor` if there is one.

        The lock is put in place before the launch file, so a launched attempt never looks as if it had no supervisor.
        """
        if folder.is_supervised():
            raise GputideError(f"{folder.path} already has a supervisor.")
        supervisor = supervisor or self.load_supervisor(folder)
        assert supervisor.stdin
        # A broken pipe means that the supervisor has died. The attempt is then found to be lost.
        with suppress(BrokenPipeError), supervisor.stdin:
            folder.next_lock_file.replace(folder.lock_file)
            state_files.write(folder.status_file, Status(), durable=False)
            folder.permit_file.touch()
            groups = self._create_cgroups(folder, assignment, supervisor)
            pausing = None
            if provisions.pause_room:
                groups += self.cgroups.create_for_freezer(assignment.token)
                (gpu,) = gpus
                pausing = Pausing(str(provisions.pause_room), "" if gpu.simulated else gpu.uuid, assignment.memory_mib)
            device_nodes.create(gpus)

            # CUDA numbers GPUs by their place on the PCI bus, as NVML's index does.
            gpus_in_cuda_order = sorted(gpus, key=lambda gpu: gpu.index)
            launch = replace(
                self._build_launch(folder, assignment, gpus_in_cuda_order, provisions),
                cgroups=groups,
                preamble=provisions.preamble,
                signal=assignment.signal,
                signal_lead_seconds=assignment.signal_lead_seconds,
                resumable=assignment.resumable,
                mark=leftovers.mark_for(folder),
                pausing=pausing,
            )
            state_files.write(folder.launch_file, launch)
            message = msgspec.msgpack.encode((bytes(folder.path), assignment.secrets))
            supervisor.stdin.write(message)
        return supervisor

    def create_task_folders(self, folder: AttemptFolder) -> None:
        """Create the folders that the task sees, and its log. Call this once its inputs have arrived."""
        for name in (*WRITABLE_FOLDERS, "bin", "packages", "models"):
            self.create_folder_for_task(folder.box / name)
        folder.log.mkdir(exist_ok=True)
        for name in ("python", "python3"):
            (folder.box / "bin" / name).symlink_to(self.python)
        writable_paths = [folder.box / name for name in WRITABLE_FOLDERS]
        self.give_to_task_user(*writable_paths)

    def create_folder_for_task(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        if self.user:
            os.chown(path, *self.user)

    def give_to_task_user(self, *paths: Path) -> None:
        """Make the task's user the owner of these folders and of all that is in them."""
        if self.user:
            uid, gid = self.user
            subprocess.run(["chown", "-hR", f"{uid}:{gid}", *paths], check=True)

    def fetch_image(self, assignment: Assignment, abort_check: Callable[[], None]) -> None:
        """Fetch the task's container image, if it has one. `abort_check` may raise to abandon that."""
        if assignment.image:
            raise OSError("it runs no containers")

    def path_for_task(self, folder: AttemptFolder, name: str) -> str:
        """Return where the task finds one of the folders of its box."""
        return CONFINED_PATHS[name]

    def enforced_limits(self, task_disk_mib: int | None) -> list[str]:
        """Return the names of the limits that apply to tasks. The agent checks the one on disk space itself."""
        limits = list(self.cgroups.enforced)
        if task_disk_mib:
            limits.append("disk")
        return limits

    def _create_cgroups(self, folder: AttemptFolder, assignment: Assignment, supervisor: subprocess.Popen) -> list[str]:
        try:
            return self.cgroups.create(assignment.token, assignment.cpus, assignment.memory_mib, supervisor)
        except OSError:
            # A systemd scope disappears when its supervisor dies, so a crash may be the real cause.
            if output := crashes.read_supervisor_output(folder):
                raise crashes.SupervisorCrashed(output) from None
            raise

    @abstractmethod
    def kill_leftovers(self, folder: AttemptFolder, token: str) -> None:
        """Kill whatever of an attempt has outlived its supervisor."""

    @abstractmethod
    def _command_prefix(self) -> list[str]:
        """Return the words to put before a supervisor's command."""

    @abstractmethod
    def _build_launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        """Return the part of a launch that depends on the kind of isolation."""


class Unconfined(Isolation):
    """Runs tasks as plain processes of the agent's own user. They can read and reach whatever the agent can."""

    name = "none"
    network = True
    is_confined = False

    def path_for_task(self, folder: AttemptFolder, name: str) -> str:
        return str(folder.box / name)

    def kill_leftovers(self, folder: AttemptFolder, token: str) -> None:
        leftovers.kill(folder, task_variables.TOKEN_VARIABLE, token)

    def _command_prefix(self) -> list[str]:
        return []

    def _build_launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        task_paths = {name: str(path) for name, path in provisions.host_paths(folder.box).items()}
        data_folder = folder.box / "data"
        data_folder.mkdir(exist_ok=True)
        for name, cached_path in provisions.datasets.items():
            link = data_folder / name
            link.unlink(missing_ok=True)
            link.symlink_to(cached_path)
            task_paths[f"data/{name}"] = str(link)
        env = task_variables.build(
            assignment, folder, gpus, provisions, task_paths=task_paths, user_name=_own_user_name(), confined=False
        )
        return Launch(argv=self.task_command(assignment, provisions), env=env, cwd=task_paths["work"])


def find_task_account(user_name: str) -> tuple[int, int] | None:
    """Return the user ID and group ID to run tasks as, or None if the agent is not root and cannot change user."""
    if os.geteuid() != 0:
        return None
    try:
        account = pwd.getpwnam(user_name)
    except KeyError:
        raise GputideError(f"there is no user named {user_name} to run tasks as") from None
    if account.pw_uid == 0:
        raise GputideError("tasks may not run as root")
    return account.pw_uid, account.pw_gid


def _own_user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "task"
