"""Running short Python scripts of the agent's own just as a task is run, to find out what a task would meet."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gputide.agent.environment import local_jobs
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.local_jobs import Job, JobResult
from gputide.agent.environment.provisions import Provisions
from gputide.agent.state.state_files import AttemptFolder, Status
from gputide.agent.supervisor import crashes
from gputide.core.protocol import Assignment, GpuReport

MAX_SECONDS = 60
_KEPT_OUTPUT_BYTES = 8192


@dataclass(frozen=True)
class Probe:
    script: str
    gpus: Sequence[GpuReport] = ()
    memory_mib: int = 256
    seconds: float = MAX_SECONDS
    network: bool = False
    resumable: bool = False
    arguments: Sequence[str] = ()
    pausable: bool = False
    """Its own folder then stands for the state folder, so it takes none of the tasks' room."""


def run(
    isolation: Isolation, parent_folder: Path, probe: Probe, abort_check: Callable[[], None] = lambda: None
) -> JobResult:
    """Run a probe to its end. `abort_check` is called meanwhile, and may raise to abandon it."""
    try:
        with _temporary_job(isolation, parent_folder, probe) as job:
            return local_jobs.run(isolation, job, abort_check=abort_check, kept_output_bytes=_KEPT_OUTPUT_BYTES)
    except crashes.SupervisorCrashed as crash:
        return JobResult(Status(), crash.output)


@contextmanager
def started(
    isolation: Isolation, parent_folder: Path, probe: Probe
) -> Iterator[tuple[AttemptFolder, subprocess.Popen]]:
    """Start a probe, and yield its folder and its supervisor. Both are gone after the block."""
    with _temporary_job(isolation, parent_folder, probe) as job, local_jobs.started(isolation, job) as supervisor:
        yield job.folder, supervisor


@contextmanager
def _temporary_job(isolation: Isolation, parent_folder: Path, probe: Probe) -> Iterator[Job]:
    folder = AttemptFolder(Path(tempfile.mkdtemp(prefix="trial-", dir=parent_folder)))
    try:
        isolation.create_task_folders(folder)
        local_jobs.grant_time(folder, probe.seconds)
        provisions = Provisions(pause_room=folder.path if probe.pausable else None)
        yield Job(folder, _build_assignment(probe, folder), probe.gpus, provisions)
    finally:
        folder.remove()


def _build_assignment(probe: Probe, folder: AttemptFolder) -> Assignment:
    return Assignment(
        token=folder.path.name,
        task_id="trial",
        attempt=1,
        start=0,
        gpu_uuids=[gpu.uuid for gpu in probe.gpus],
        cpus=1,
        memory_mib=probe.memory_mib,
        command=["python", "-c", probe.script, *probe.arguments],
        network=probe.network,
        snapshot_seconds=probe.seconds if probe.resumable else None,
    )
