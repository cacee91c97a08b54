"""Short Python scripts of the agent's own, run just as a task is, to find out what a task would meet."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.environment.isolation import Isolation, Provisions
from gputide.agent.state import clock, state_files
from gputide.agent.state.state_files import AttemptFolder, HeldGrant, Status
from gputide.agent.supervisor import crashes, logfile
from gputide.core.protocol import Assignment, GpuReport, Grant

MAX_SECONDS = 60
_POLL_SECONDS = 0.05
_KEPT_LOG_BYTES = 8192


@dataclass(frozen=True)
class Trial:
    script: str
    gpus: Sequence[GpuReport] = ()
    memory_mib: int = 256
    seconds: float = MAX_SECONDS
    network: bool = False
    resumable: bool = False


@dataclass(frozen=True)
class Result:
    status: Status
    output: str
    """What the script printed, or the supervisor's traceback if that crashed."""

    @property
    def succeeded(self) -> bool:
        return self.status.exit_code == 0

    @property
    def last_line(self) -> str:
        """The script's answer, or the cause of its failure."""
        printed = self.output.strip().rpartition("\n")[2]
        return self.status.error or printed or f"it ended with code {self.status.exit_code}"


def run(isolation: Isolation, parent: Path, trial: Trial, check: Callable[[], None] = lambda: None) -> Result:
    """`check` is called while it runs, and may raise to abandon it."""
    try:
        with started(isolation, parent, trial) as (folder, supervisor):
            while supervisor.poll() is None:
                check()
                with suppress(subprocess.TimeoutExpired):
                    supervisor.wait(_POLL_SECONDS)
            if folder.status().ended_at is None:
                return Result(folder.status(), crashes.output_of(folder))
            return Result(folder.status(), logfile.tail(folder.log, _KEPT_LOG_BYTES))
    except crashes.SupervisorCrashed as crash:
        return Result(Status(), crash.output)


@contextmanager
def started(isolation: Isolation, parent: Path, trial: Trial) -> Iterator[tuple[AttemptFolder, subprocess.Popen]]:
    """Start it in a new folder under `parent`. Afterwards it is ended, and the folder is removed."""
    folder = AttemptFolder(Path(tempfile.mkdtemp(prefix="trial-", dir=parent)))
    supervisor = None
    try:
        isolation.furnish(folder)
        grant_own_time(folder, trial.seconds)
        supervisor = isolation.start(folder, _assignment(trial, folder), trial.gpus, Provisions())
        yield folder, supervisor
    finally:
        folder.end()
        if supervisor:
            supervisor.wait()
        folder.remove()


def grant_own_time(folder: AttemptFolder, seconds: float) -> float:
    """For a job that no server has granted. Return when it is killed, in seconds since this host booted."""
    end = clock.uptime() + seconds
    grant = Grant(number=1, gpu_uuids=[], start_by=end, run_seconds=seconds, grace_seconds=0, stop_by=end, kill_by=end)
    state_files.write(folder.grant_file, HeldGrant(grant, booted_at=0), durable=False)
    return end


def _assignment(trial: Trial, folder: AttemptFolder) -> Assignment:
    return Assignment(
        token=folder.path.name,
        task_id="trial",
        attempt=1,
        start=0,
        gpu_uuids=[gpu.uuid for gpu in trial.gpus],
        cpus=1,
        memory_mib=trial.memory_mib,
        command=["python", "-c", trial.script],
        network=trial.network,
        snapshot_seconds=trial.seconds if trial.resumable else None,
    )
