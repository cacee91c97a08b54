"""What the predictor knows of a task before it runs, and of a run after it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

OUTCOMES = ("completed", "failed", "cancelled", "timeout", "preempted")


@dataclass(frozen=True)
class Job:
    user: str = ""
    workload: str = ""
    variant: str = ""
    gpu_model: str = ""
    gpu_tflops: float | None = None
    gpus: int | None = None
    cpus: int | None = None
    memory_mib: int | None = None
    limit_seconds: float | None = None
    work_units: float | None = None
    params: Mapping[str, float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """Only a `completed` run is a full length. Any other took at least this long."""

    job: Job
    run_seconds: float
    outcome: str = "completed"
    submitted_at: float | None = None
    ended_at: float | None = None
