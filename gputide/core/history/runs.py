"""What the predictor knows of a task before it runs, and of a run after it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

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

    def within_limit(self, seconds: float) -> float:
        return min(seconds, self.limit_seconds or math.inf)


@dataclass(frozen=True)
class Run:
    """Only a `completed` run is a full length. Any other took at least this long."""

    job: Job
    run_seconds: float
    outcome: str = "completed"
    submitted_at: float | None = None
    ended_at: float | None = None
    peak_memory_mib: float | None = None
    cpus_used: float | None = None

    def fingerprint(self) -> str:
        """Only of what every export keeps. Two runs of an array may well have the same."""
        times = [None if instant is None else int(instant) for instant in (self.submitted_at, self.ended_at)]
        names = [name.strip() for name in (self.job.user, self.job.workload, self.job.variant)]
        if not any(times):  # so little is left to tell runs apart that all of the job is needed
            names.append(json.dumps(asdict(self.job), sort_keys=True))
        key = json.dumps([*times, *names, f"{self.run_seconds:.3f}", self.outcome])
        return hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
