"""Trimming a request, one workload at a time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gputide.core.history.runs import Job, Run
from predictor.sizing import floors
from predictor.sizing.floors import MIN_RUNS
from predictor.sizing.response import RESOURCES, Response

__all__ = ["MAX_RUNS", "MIN_RUNS", "Size", "Sizer", "Sizers"]

MAX_RUNS = 1000
ALPHA, ALPHA_STEP, TOLERANCE = 0.8, 0.05, 0.05
_HELD_OUT_EVERY = 4


@dataclass(frozen=True)
class Size:
    cpus: int | None
    memory_mib: int | None


class Sizer:
    """Of runs that have one workload, variant and number of GPUs, oldest first."""

    def __init__(self, runs: Sequence[Run], library: str = "lightgbm") -> None:
        runs, self._library = runs[-MAX_RUNS:], library
        self.completed = [run for run in runs if run.outcome == "completed"]
        self.floors = {"cpus": floors.cpus(runs), "memory_mib": floors.memory_mib(runs)}

    def trim(self, job: Job) -> Size:
        """Algorithm 1 takes a fifth off at most, so it is applied again for as long as it takes anything off."""
        above = {name: floor for name, floor in self.floors.items() if floor and floor < (getattr(job, name) or 0)}
        if not (above and self._is_familiar(job)):
            return Size(job.cpus, job.memory_mib)
        spare = {name: floor for name, floor in above.items() if self.importance[name] <= TOLERANCE}
        # Trees know only the kinds of GPU that they have seen, and the task may get any.
        job = replace(job, gpu_model=job.gpu_model or self.completed[-1].job.gpu_model)
        (as_asked,) = self._response.seconds([job])
        for name, floor in spare.items():
            while (smaller := self._scaled(job, name, floor, as_asked)) is not None:
                job = smaller
        return Size(job.cpus, job.memory_mib)

    @cached_property
    def importance(self) -> dict[str, float]:
        """On runs that the model has not seen. That too little is slow is no reason to keep too much, so only the
        runs that had at least the floor count.
        """
        held = self.completed[::_HELD_OUT_EVERY]
        known = [run for number, run in enumerate(self.completed) if number % _HELD_OUT_EVERY]
        response = Response.fit(known, library=self._library)
        return {
            name: response.importance(
                name, [r for r in held if (getattr(r.job, name) or 0) >= (self.floors[name] or 0)]
            )
            for name in RESOURCES
        }

    @cached_property
    def _response(self) -> Response:
        return Response.fit(self.completed, library=self._library)

    def _scaled(self, job: Job, name: str, floor: int, as_asked: float) -> Job | None:
        """Algorithm 1: by the smallest factor that keeps the predicted time within the tolerance."""
        amount = getattr(job, name)
        amounts = sorted({max(floor, math.floor(amount * alpha)) for alpha in np.arange(ALPHA, 0.999, ALPHA_STEP)})
        if not (options := [replace(job, **{name: less}) for less in amounts if less < amount]):  # type: ignore[arg-type]
            return None
        is_as_fast = self._response.seconds(options) <= as_asked * (1 + TOLERANCE)
        return next((option for option, fits in zip(options, is_as_fast, strict=True) if fits), None)

    def _is_familiar(self, job: Job) -> bool:
        """With more work or a larger batch than ever before, past peaks are no bound."""
        past = [_inputs(run.job) for run in self.completed]
        return all(_is_among(value, [other.get(name) for other in past]) for name, value in _inputs(job).items())


def _inputs(job: Job) -> dict[str, float | str]:
    return {**job.params, **({"": job.work_units} if job.work_units else {})}


def _is_among(value: float | str, seen: Sequence[float | str | None]) -> bool:
    """A label that is new each time, such as an input's name, is no news."""
    if isinstance(value, str):
        return value in seen or len(set(seen)) > len(seen) / 2
    return any(not isinstance(other, str | None) and value <= other for other in seen)


class Sizers:
    """For a whole history."""

    def __init__(self, runs: Sequence[Run]) -> None:
        groups: dict[tuple[str, str, int], list[Run]] = defaultdict(list)
        for run in sorted(runs, key=lambda run: run.ended_at or 0):
            groups[_group(run.job)].append(run)
        self.by_group = {key: Sizer(own) for key, own in groups.items() if key[0]}

    def trim(self, job: Job) -> Size:
        sizer = self.by_group.get(_group(job))
        return sizer.trim(job) if sizer else Size(job.cpus, job.memory_mib)


def _group(job: Job) -> tuple[str, str, int]:
    return job.workload, job.variant, job.gpus or 0
