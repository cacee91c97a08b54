"""Trimming the CPUs and memory that a job asks for, one workload at a time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gputide.core.history.runs import Job, Run
from predictor.sizing.floors import cpu_floor, memory_floor_mib
from predictor.sizing.response import RESOURCES, Response

MAX_RUNS = 1000

# These are the factors that the paper's Algorithm 1 calls alpha: 0.8, 0.85, 0.9 and 0.95.
_SCALE_FACTORS = np.arange(0.8, 0.999, 0.05)
_TOLERATED_SLOWDOWN = 0.05
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Size:
    cpus: int | None
    memory_mib: int | None


class Sizer:
    """Trims jobs, going by runs that have the same workload, variant and number of GPUs. The oldest run comes first."""

    def __init__(self, runs: Sequence[Run], library: str = "lightgbm") -> None:
        runs = runs[-MAX_RUNS:]
        self._library = library
        self.completed = [run for run in runs if run.outcome == "completed"]
        self.floors = {"cpus": cpu_floor(runs), "memory_mib": memory_floor_mib(runs)}

    def trim(self, job: Job) -> Size:
        """Return the smallest size with which the job is predicted to be about as fast."""
        floors_below_job = {
            resource: floor for resource, floor in self.floors.items() if floor and floor < _amount(job, resource)
        }
        if not floors_below_job or not self._is_familiar(job):
            return Size(job.cpus, job.memory_mib)
        # The trees know only the kinds of GPU that they have seen, and a job that names no model may get any kind.
        job = replace(job, gpu_model=job.gpu_model or self.completed[-1].job.gpu_model)
        (seconds_as_asked,) = self._response.predict_seconds([job])
        for resource, floor in floors_below_job.items():
            if self.importance[resource] <= _TOLERATED_SLOWDOWN:
                # Algorithm 1 takes off a fifth at most, so it is applied again for as long as it takes anything off.
                while smaller := self._scale_down(job, resource, floor, seconds_as_asked):
                    job = smaller
        return Size(job.cpus, job.memory_mib)

    @cached_property
    def importance(self) -> dict[str, float]:
        """Each resource's permutation importance, on runs that the model has not seen.

        Only runs that had at least the floor count, because being slow with too little is no reason to keep too much.
        """
        held_out = self.completed[::_HELD_OUT_EVERY]
        known = [run for number, run in enumerate(self.completed) if number % _HELD_OUT_EVERY]
        response = Response.fit(known, library=self._library)
        importance = {}
        for resource in RESOURCES:
            floor = self.floors[resource] or 0
            had_enough = [run for run in held_out if _amount(run.job, resource) >= floor]
            importance[resource] = response.importance(resource, had_enough)
        return importance

    @cached_property
    def _response(self) -> Response:
        return Response.fit(self.completed, library=self._library)

    def _scale_down(self, job: Job, resource: str, floor: int, seconds_as_asked: float) -> Job | None:
        """Apply Algorithm 1: scale by the smallest factor that keeps the predicted time within the tolerance."""
        amount = _amount(job, resource)
        scaled_amounts = sorted({max(floor, math.floor(amount * factor)) for factor in _SCALE_FACTORS})
        smaller_jobs = [
            replace(job, **{resource: scaled})  # type: ignore[arg-type]
            for scaled in scaled_amounts
            if scaled < amount
        ]
        if not smaller_jobs:
            return None
        tolerated_seconds = seconds_as_asked * (1 + _TOLERATED_SLOWDOWN)
        for smaller, seconds in zip(smaller_jobs, self._response.predict_seconds(smaller_jobs), strict=True):
            if seconds <= tolerated_seconds:
                return smaller
        return None

    def _is_familiar(self, job: Job) -> bool:
        """Return whether past runs cover the job. Their peaks are no bound for more work or a larger batch."""
        past_inputs = [_job_inputs(run.job) for run in self.completed]
        for name, value in _job_inputs(job).items():
            past_values = [inputs.get(name) for inputs in past_inputs]
            if not _is_covered(value, past_values):
                return False
        return True


class Sizers:
    """A `Sizer` for each workload, variant and number of GPUs in a history."""

    def __init__(self, runs: Sequence[Run]) -> None:
        runs_by_group: dict[tuple[str, str, int], list[Run]] = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.ended_at or 0):
            if run.job.workload:
                runs_by_group[_group_key(run.job)].append(run)
        self.by_group = {key: Sizer(group_runs) for key, group_runs in runs_by_group.items()}

    def trim(self, job: Job) -> Size:
        sizer = self.by_group.get(_group_key(job))
        return sizer.trim(job) if sizer else Size(job.cpus, job.memory_mib)


def _group_key(job: Job) -> tuple[str, str, int]:
    return job.workload, job.variant, job.gpus or 0


def _amount(job: Job, resource: str) -> int:
    return getattr(job, resource) or 0


def _job_inputs(job: Job) -> dict[str, float | str]:
    """Return a job's parameters, with its amount of work under the empty name."""
    inputs = dict(job.params)
    if job.work_units:
        inputs[""] = job.work_units
    return inputs


def _is_covered(value: float | str, past_values: Sequence[float | str | None]) -> bool:
    """Return whether a label has been seen before, or a number is no larger than one that has."""
    if isinstance(value, str):
        # A label that is new in most runs, such as the name of an input, says nothing about the job's size.
        is_usually_new = len(set(past_values)) > len(past_values) / 2
        return is_usually_new or value in past_values
    past_numbers = [past for past in past_values if not isinstance(past, str | None)]
    return any(value <= past for past in past_numbers)
