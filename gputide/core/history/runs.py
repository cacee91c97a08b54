"""What the predictor knows of a task before it runs, and of a run after it."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

OUTCOMES = ("completed", "failed", "cancelled", "timeout", "preempted")


@dataclass(frozen=True)
class Job:
    """What is known of a task before it runs."""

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
        """Cut a run time down to the job's time limit, if it has one."""
        return min(seconds, self.limit_seconds or math.inf)


@dataclass(frozen=True)
class Run:
    """A job that has run. Unless it `completed`, the whole job would have taken at least `run_seconds`."""

    job: Job
    run_seconds: float
    outcome: str = "completed"
    submitted_at: float | None = None
    ended_at: float | None = None
    peak_memory_mib: float | None = None
    cpus_used: float | None = None

    def fingerprint(self) -> str:
        """Return a digest by which a run is recognised when it is imported again.

        It covers only the fields that every export keeps, so two runs of an array may well have the same one.
        """
        times = [None if instant is None else int(instant) for instant in (self.submitted_at, self.ended_at)]
        names = [name.strip() for name in (self.job.user, self.job.workload, self.job.variant)]
        if not any(times):  # Without times, all of the job is needed to tell runs apart.
            names.append(json.dumps(asdict(self.job), sort_keys=True))
        key = json.dumps([*times, *names, f"{self.run_seconds:.3f}", self.outcome])
        return hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
