"""Turning jobs into numbers."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Self

import numpy as np
from msgspec import Struct

from gputide.core.history import Job
from predictor.boosters import Array

_MAX_COLUMNS = 64
_MIN_DEVIATION = 0.25


def numbers(job: Job) -> dict[str, float]:
    """On a log scale, where a doubling means the same everywhere. What is unknown is left out."""
    sizes = {
        "work_units": job.work_units,
        "gpu_tflops": job.gpu_tflops,
        "gpus": job.gpus,
        "cpus": job.cpus,
        "memory_mib": job.memory_mib,
        "limit_seconds": job.limit_seconds,
    }
    params = {f"param.{name}": value for name, value in job.params.items() if not isinstance(value, str)}
    # A parameter may be zero or negative; asinh is the logarithm that allows that.
    return {name: math.log(value) for name, value in sizes.items() if value} | {
        name: math.asinh(value) for name, value in params.items()
    }


def labels(job: Job) -> dict[str, str]:
    named = {
        "workload": job.workload,
        "variant": f"{job.workload}\n{job.variant}",
        "gpu_model": job.gpu_model,
        "user": job.user,
    }
    return named | {f"param.{name}": value for name, value in job.params.items() if isinstance(value, str)}


class Scales(Struct, frozen=True):
    """The numeric columns, each centred on what is usual for the job's workload.

    Workloads count their work in different units, so only the distance from their own usual value compares.
    """

    deviations: dict[str, float]
    centres: dict[str, dict[str, float]]

    @classmethod
    def fit(cls, jobs: Sequence[Job]) -> Self:
        values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        seen: Counter[str] = Counter()
        for job in jobs:
            for name, value in numbers(job).items():
                values[name][job.workload].append(value)
                seen[name] += 1
        centres = {name: {w: fmean(group) for w, group in values[name].items()} for name in values}
        deviations = {
            name: max(_MIN_DEVIATION, pstdev(v - centres[name][w] for w, group in values[name].items() for v in group))
            for name, _ in seen.most_common(_MAX_COLUMNS)
        }
        return cls(deviations, centres)

    def offsets(self, job: Job) -> dict[str, float]:
        return {
            name: value - self.centres[name][job.workload]
            for name, value in numbers(job).items()
            if job.workload in self.centres.get(name, ())
        }


def label_columns(jobs: Sequence[Job]) -> list[str]:
    return [name for name, _ in Counter(name for job in jobs for name in labels(job)).most_common(_MAX_COLUMNS)]


def table(rows: Sequence[dict[str, float]], columns: Sequence[str]) -> Array:
    """A dense table for the boosters, which take NaN for what is unknown."""
    return np.array([[row.get(column, math.nan) for column in columns] for row in rows], dtype=float)
