"""How a task is kept apart from its host, and what it finds around it."""

import os
import pwd
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from gputide.agent.environment import device_nodes, scopes, task_python
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder, Launch, Status
from gputide.agent.supervisor import crashes
from gputide.core.errors import GputideError
from gputide.core.protocol import Assignment, GpuReport

SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
WRITABLE = ("work", "home", "tmp", "run")
# Without these, such tools would wait and retry for minutes before they used what they have.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "TRANSFORMERS_OFFLINE": "1", "WANDB_MODE": "offline"}
# Where a confined task finds its folders.
PLACES = {
    "work": "/task",
    "home": "/home/task",
    "tmp": "/tmp",
    "run": "/run/gputide",
    "bin": "/opt/gputide/bin",
    "packages": "/opt/gputide/packages",
    "models": "/var/cache/gputide",
    "data": "/data",
}
TOKEN_VARIABLE = "GPUTIDE_RESERVATION"
# The shell only looks the program up, and says so if there is none. It never reads the arguments.
EXEC = ["/bin/sh", "-c", 'exec "$@"', "gputide"]
# With faulthandler, a crash inside a library leaves a traceback too.
_SUPERVISOR = [sys.executable, "-P", "-X", "faulthandler", "-m", "gputide.agent.supervisor"]


@dataclass(frozen=True)
class Provisions:
    """What a task is given beside its folder."""

    packages: Path | None = None
    building: bool = False
    """It may write to `packages`."""
    is_trusted: bool = False
    """No code of the borrower's runs, so it may use the host's own network."""
    models: Path | None = None
    preamble: str = ""
    datasets: Mapping[str, Path] = field(default_factory=dict)

    def folders(self, box: Path) -> dict[str, Path]:
        extra = {"packages": self.packages, "models": self.models}
        extra |= {f"data/{name}": path for name, path in self.datasets.items()}
        return {name: box / name for name in (*WRITABLE, "bin")} | {name: path for name, path in extra.items() if path}


def confined_place(name: str) -> str:
    """Of one of `Provisions.folders`."""
    top, slash, below = name.partition("/")
    return PLACES[top] + slash + below


class Isolation(ABC):
    name: str
    network: bool
    shared_folders: Sequence[Path] = ()
    user: tuple[int, int] | None = None
    """Whom tasks run as, if not the agent's own user."""

    def __init__(self) -> None:
        self.python = task_python.find()
        self.cgroups = scopes.find()

    def ready(self, folder: AttemptFolder) -> subprocess.Popen:
        """A supervisor that waits for `start`, since Python takes as long to load as the rest of a launch.

        It exits if its input is closed. It has a lock of its own, which becomes the attempt's.
        """
        folder.next_lock.unlink(missing_ok=True)
        lock = state_files.take_lock(folder.next_lock)
        assert lock is not None
        try:
            with folder.supervisor_log.open("ab") as errors:
                return subprocess.Popen(
                    [*self.cgroups.wrapper(), *self._wrapper(), *_SUPERVISOR],
                    stdin=subprocess.PIPE,
                    stdout=errors,
                    stderr=errors,
                    pass_fds=[lock],
                    start_new_session=True,
                )
        finally:
            os.close(lock)

    def start(
        self,
        folder: AttemptFolder,
        assignment: Assignment,
        gpus: Sequence[GpuReport],
        provisions: Provisions,
        supervisor: subprocess.Popen | None = None,
    ) -> subprocess.Popen:
        """The attempt counts as supervised from before it counts as launched, with no gap."""
        if folder.is_supervised():
            raise GputideError(f"{folder.path} already has a supervisor.")
        supervisor = supervisor or self.ready(folder)
        assert supervisor.stdin
        with suppress(BrokenPipeError), supervisor.stdin:  # one that has died is found to be lost
            folder.next_lock.replace(folder.lock)
            state_files.write(folder.status_file, Status(), durable=False)
            folder.permit_file.touch()
            groups = self._create_cgroups(folder, assignment, supervisor)
            device_nodes.create(gpus)
            # CUDA numbers cards by their place on the PCI bus, as NVML's index does.
            in_cuda_order = sorted(gpus, key=lambda gpu: gpu.index)
            launch = self._launch(folder, assignment, in_cuda_order, provisions)
            launch = replace(launch, cgroups=groups, preamble=provisions.preamble)
            launch = replace(launch, signal=assignment.signal, signal_lead_seconds=assignment.signal_lead_seconds)
            state_files.write(folder.launch_file, replace(launch, resumable=assignment.resumable))
            supervisor.stdin.write(msgspec.msgpack.encode((bytes(folder.path), assignment.secrets)))
        return supervisor

    def furnish(self, folder: AttemptFolder) -> None:
        """Make the task's surroundings, once its inputs are in."""
        for name in (*WRITABLE, "bin", "packages", "models"):
            self.make_for_task(folder.box / name)
        folder.log.mkdir(exist_ok=True)
        for name in ("python", "python3"):
            (folder.box / "bin" / name).symlink_to(self.python)
        self.hand_over(*(folder.box / name for name in WRITABLE))

    def hand_over(self, *paths: Path) -> None:
        """Make folders, and all that is in them, the task's own."""
        if self.user:
            subprocess.run(["chown", "-hR", ":".join(map(str, self.user)), *paths], check=True)

    def obtain(self, assignment: Assignment, check: Callable[[], None]) -> None:
        """Fetch whatever else the task runs in. `check` may raise to abandon that."""
        if assignment.image:
            raise OSError("it runs no containers")

    def place(self, folder: AttemptFolder, name: str) -> str:
        """Where the task finds that part of its box."""
        return PLACES[name]

    def make_for_task(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        if self.user:
            os.chown(path, *self.user)

    def _create_cgroups(self, folder: AttemptFolder, assignment: Assignment, supervisor: subprocess.Popen) -> list[str]:
        try:
            return self.cgroups.create(assignment.token, assignment.cpus, assignment.memory_mib, supervisor)
        except OSError:
            if output := crashes.output_of(folder):  # a scope goes when its supervisor dies
                raise crashes.SupervisorCrashed(output) from None
            raise

    @abstractmethod
    def end_strays(self, token: str) -> None:
        """Kill whatever of an attempt has outlived its supervisor."""

    @abstractmethod
    def _wrapper(self) -> list[str]: ...

    @abstractmethod
    def _launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch: ...


class Unconfined(Isolation):
    """Plain processes of the agent's own user, which can read and reach whatever the agent can."""

    name = "none"
    network = True

    def place(self, folder: AttemptFolder, name: str) -> str:
        return str(folder.box / name)

    def end_strays(self, token: str) -> None:
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(TOKEN_VARIABLE) == token:
                    process.kill()

    def _wrapper(self) -> list[str]:
        return []

    def _launch(
        self, folder: AttemptFolder, assignment: Assignment, gpus: Sequence[GpuReport], provisions: Provisions
    ) -> Launch:
        places = {name: str(path) for name, path in provisions.folders(folder.box).items()}
        (data := folder.box / "data").mkdir(exist_ok=True)
        for name, path in provisions.datasets.items():
            (data / name).unlink(missing_ok=True)
            places[f"data/{name}"] = str(data / name)
            (data / name).symlink_to(path)
        env = environment(assignment, folder, places, _user_name(), gpus, confined=False)
        return Launch([*EXEC, *assignment.command], env, cwd=places["work"])


def environment(
    assignment: Assignment,
    folder: AttemptFolder,
    places: dict[str, str],
    user: str,
    gpus: Sequence[GpuReport],
    *,
    confined: bool,
) -> dict[str, str]:
    """Nothing comes from the agent's own environment. The borrower may override the first group, but not the last."""
    held = folder.grant()
    assert held is not None
    end_time = time.time() + min(held.grant.run_seconds, held.grant.stop_by - held.now())
    defaults = {
        "HOME": places["home"],
        "TMPDIR": places["tmp"],
        "USER": user,
        "LOGNAME": user,
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": str(assignment.cpus),
    }
    if "bin" in places:  # an image has a PATH of its own
        defaults["PATH"] = f"{places['bin']}:{SYSTEM_PATH}"
    if packages := places.get("packages"):
        defaults |= {"VIRTUAL_ENV": packages, "PATH": f"{packages}/bin:{defaults['PATH']}"}
        defaults["GPUTIDE_FOLDER"] = places["work"]
    if models := places.get("models"):
        defaults |= {"HF_HOME": f"{models}/huggingface", "TORCH_HOME": f"{models}/torch"}
    if mounted := next((place for name, place in places.items() if name.startswith("data/")), None):
        defaults["GPUTIDE_DATA"] = str(Path(mounted).parent)
    if assignment.is_batch_script:
        defaults["SLURM_SUBMIT_DIR"] = places["work"]
    if not assignment.network:
        defaults |= _OFFLINE
    # CUDA numbers only the cards whose nodes it can open. Simulated cards have none, and keep the host's numbers.
    numbers = [position if confined and not gpu.simulated else gpu.index for position, gpu in enumerate(gpus)]
    fixed = {
        "GPUTIDE_TASK_ID": assignment.task_id,
        "GPUTIDE_ATTEMPT": str(assignment.attempt),
        "GPUTIDE_END_TIME": str(int(end_time)),
        "GPUTIDE_PROGRESS_FILE": f"{places['run']}/progress",
        "GPUTIDE_GPU_UUIDS": ",".join(gpu.uuid for gpu in gpus),
        TOKEN_VARIABLE: assignment.token,
        # NVIDIA's container runtime would hand a task every card if it, or its image, set this to "all".
        "NVIDIA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus if not gpu.simulated) or "void",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, numbers)),
    }
    if assignment.gpu_share_mib:
        fixed["GPUTIDE_GPU_SHARE_MIB"] = str(assignment.gpu_share_mib)
    return defaults | assignment.env | fixed


def task_account(name: str) -> tuple[int, int] | None:
    """None where the agent is not root, and so cannot change user."""
    if os.geteuid() != 0:
        return None
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise GputideError(f"there is no user named {name} to run tasks as") from None
    if account.pw_uid == 0:
        raise GputideError("tasks may not run as root")
    return account.pw_uid, account.pw_gid


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return "task"
