"""Running one step of a task's preparation, such as an installation. A step runs in the task's box, with no GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from gputide.agent.environment import local_jobs
from gputide.agent.environment.isolation import Isolation
from gputide.agent.environment.local_jobs import Job, JobResult
from gputide.agent.environment.provisions import Provisions
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import crashes
from gputide.core.errors import InputError
from gputide.core.protocol import Assignment
from gputide.core.units import describe_duration

MAX_SECONDS = 30 * 60
_MIN_MEMORY_MIB = 1024
_KEPT_OUTPUT_BYTES = 64 * 1024
_TIME_LIMIT_TOLERANCE_SECONDS = 1


class SetupFailed(InputError):
    """The task could not be prepared, and the task is to blame rather than the host."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


@dataclass(frozen=True)
class StepRunner:
    """Runs the preparation steps of one attempt."""

    isolation: Isolation
    folder: AttemptFolder
    assignment: Assignment
    abort_check: Callable[[], None]
    """This is called while a step runs, and may raise to abandon it."""

    def run(
        self,
        description: str,
        command: list[str],
        provisions: Provisions,
        env: Mapping[str, str],
        *,
        has_network: bool,
        trusted_secrets: Mapping[str, str] | None = None,
    ) -> str:
        """Run a step, and return the end of what it printed. `description` begins the message if it fails."""
        step_folder = self.folder.preparation()
        step_folder.log.mkdir(parents=True)
        time_limit_at = local_jobs.grant_time(step_folder, MAX_SECONDS)
        assignment = replace(
            self.assignment,
            command=command,
            env=dict(env),
            memory_mib=max(self.assignment.memory_mib, _MIN_MEMORY_MIB),
            signal="",
            snapshot_seconds=None,
            network=has_network,
            # A variable can load code, so a step that has the host's own network gets only those that it asks for.
            secrets=dict(trusted_secrets or {}) if provisions.is_trusted else self.assignment.secrets,
        )
        job = Job(step_folder, assignment, gpus=[], provisions=provisions)
        try:
            result = local_jobs.run(
                self.isolation, job, abort_check=self.abort_check, kept_output_bytes=_KEPT_OUTPUT_BYTES
            )
            self.abort_check()
        finally:
            step_folder.remove()
        _raise_if_failed(description, result, time_limit_at)
        return result.output


def _raise_if_failed(description: str, result: JobResult, time_limit_at: float) -> None:
    """Raise OSError if the host is to blame for a step's failure, and SetupFailed if the task is."""
    status = result.status
    if result.supervisor_crashed:
        raise crashes.SupervisorCrashed(result.output)
    ended_in_time = status.ended_at is not None and status.ended_at < time_limit_at - _TIME_LIMIT_TOLERANCE_SECONDS
    was_aborted = status.stopped and ended_in_time
    if status.lost or status.ended_at is None or was_aborted:
        raise OSError(status.error or "it was interrupted")
    if status.stopped:
        raise SetupFailed(f"{description} took more than {describe_duration(MAX_SECONDS)}.", result.output)
    if status.exit_code:
        message = f"{description} failed with code {status.exit_code}. The log has its output."
        raise SetupFailed(message, result.output)
