"""Running a command as a task is run, but with no grant from a server. Probes and preparation steps are such jobs."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.provisions import Provisions
from gputide.agent.state import clock, state_files
from gputide.agent.state.state_files import AttemptFolder, Status, StoredGrant
from gputide.agent.supervisor import crashes, logfile
from gputide.core.protocol import Assignment, GpuReport, Grant

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Job:
    folder: AttemptFolder
    assignment: Assignment
    gpus: Sequence[GpuReport]
    provisions: Provisions


@dataclass(frozen=True)
class JobResult:
    status: Status
    output: str
    """The end of what the command printed. If the supervisor recorded no end, this is the supervisor's own output."""

    @property
    def succeeded(self) -> bool:
        return self.status.exit_code == 0

    @property
    def supervisor_crashed(self) -> bool:
        return self.status.ended_at is None and crashes.shows_a_crash(self.output)

    @property
    def last_line(self) -> str:
        """The command's answer, or the cause of its failure."""
        if self.status.error:
            return self.status.error
        printed_line = self.output.strip().rpartition("\n")[2]
        return printed_line or f"it ended with code {self.status.exit_code}"


def grant_time(folder: AttemptFolder, seconds: float, *, pause_seconds: float = 0) -> float:
    """Write a job's grant, and return when the job will be killed. A job's times are seconds since the host booted."""
    stop_by = clock.uptime() + seconds
    grant = Grant(
        number=1,
        gpu_uuids=[],
        start_by=stop_by,
        run_seconds=seconds,
        grace_seconds=0,
        stop_by=stop_by,
        kill_by=stop_by + pause_seconds,
        pause_seconds=pause_seconds,
    )
    state_files.write(folder.grant_file, StoredGrant(grant, booted_at=0), durable=False)
    return grant.kill_by


def run(isolation: Isolation, job: Job, *, abort_check: Callable[[], None], kept_output_bytes: int) -> JobResult:
    """Run a job to its end. `abort_check` is called meanwhile, and may raise to abandon it."""
    with started(isolation, job) as supervisor:
        while supervisor.poll() is None:
            abort_check()
            with suppress(subprocess.TimeoutExpired):
                supervisor.wait(_POLL_SECONDS)
        status = job.folder.read_status()
        if status.ended_at is None:
            return JobResult(status, crashes.read_supervisor_output(job.folder))
        return JobResult(status, logfile.tail(job.folder.log, kept_output_bytes))


@contextmanager
def started(isolation: Isolation, job: Job) -> Iterator[subprocess.Popen]:
    """Start a job and yield its supervisor. Whatever still runs at the end of the block is killed."""
    supervisor = None
    try:
        supervisor = isolation.start(job.folder, job.assignment, job.gpus, job.provisions)
        yield supervisor
    finally:
        job.folder.end()
        if supervisor:
            supervisor.wait()
