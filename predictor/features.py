"""Turning jobs into arrays, once, so that many models can be fitted to parts of them."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np
from msgspec import Struct

from gputide.core.history.runs import Job
from predictor.numpy_helpers import Array, Indices, Rows

WORKLOAD, VARIANT, WORKLOAD_GPU, GPU, USER = range(5)
"""The first columns of `Sheet.labels`."""
SETTING = 3
"""The column of `Sheet.kinships` for one variant of a workload on one kind of GPU."""

_MAX_COLUMNS = 32
_MIN_DEVIATION = 0.25
# These mean the same in every workload, so a new one can borrow their effect from the others.
_SHARED = ("gpu_tflops", "gpus", "cpus", "memory_mib", "limit_seconds")
# Until runs show otherwise, time is proportional to work, and twice the FLOPS save about 30%.
_EXPONENTS = {"work_units": 1, "gpu_tflops": -0.5}


def numbers(job: Job) -> dict[str, float]:
    """What is unknown is left out."""
    sizes = {name: value for name in ("work_units", *_SHARED) if (value := getattr(job, name))}
    return sizes | {f"param.{name}": value for name, value in job.params.items() if not isinstance(value, str)}


def labels(job: Job) -> dict[str, str]:
    named = {
        "workload": job.workload,
        "variant": f"{job.workload}\n{job.variant}",
        "workload_gpu": f"{job.workload}\n{job.gpu_model.lower()}",
        "gpu_model": job.gpu_model.lower(),
        "user": job.user,
    }
    return named | {f"param.{name}": value for name, value in job.params.items() if isinstance(value, str)}


def _logs(job: Job) -> dict[str, float]:
    """A doubling means the same everywhere. A parameter may be zero or negative, and asinh allows that."""
    return {name: math.asinh(v) if name.startswith("param.") else math.log(v) for name, v in numbers(job).items()}


def _kinships(job: Job) -> list[int]:
    """Ways for jobs to be alike, the closest first. The amount of work is no part of any."""
    setting = job.workload, job.variant, job.gpu_model.lower()
    sizes = [float(getattr(job, name) or 0) for name in ("gpus", "cpus", "memory_mib", "limit_seconds")]
    params = sorted((name, value if isinstance(value, str) else float(value)) for name, value in job.params.items())
    same = repr((setting, sizes, params))
    keys = (job.user + same, same, repr((job.user, job.workload, job.variant)), repr(setting), job.workload)
    return [int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=6).digest()) for key in keys]


@dataclass(frozen=True)
class Sheet:
    """A row for each job."""

    terms: Any
    """Sparse: a 1 for each label, and each number's distance from what is usual."""
    assumed: Array
    """What `_EXPONENTS` add to log seconds."""
    vagueness: Array
    """Where a job does not say how much work it is: how much that varies in its workload."""
    sizes: Array
    """Dense, with NaN for what is unknown. Work comes first."""
    labels: Indices
    """Columns of `terms`. Column 0 stands for any label that is unknown."""
    kinships: Array

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.assumed)


class Vocabulary(Struct, frozen=True, dict=True):
    """Workloads count their work in different units, so a number is centred on what is usual for its workload."""

    terms: list[str]
    centres: list[float]
    deviations: list[float]
    size_columns: list[str]
    label_columns: list[str]

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> Self:
        values: dict[str, list[float]] = defaultdict(list, {"unknown": []})
        sized: Counter[str] = Counter()
        labelled: Counter[str] = Counter()
        for job in jobs:
            for name, label in labels(job).items():
                labelled[name] += 1
                values.setdefault(f"{name}={label}", [])
            for name, value in _logs(job).items():
                sized[name] += 1
                for term in _slopes(name, job):
                    values[term].append(value)
        centres = [fmean(seen) if seen else 0 for seen in values.values()]
        deviations = [
            max(_MIN_DEVIATION, math.sqrt(fmean((value - centre) ** 2 for value in seen))) if seen else 1
            for seen, centre in zip(values.values(), centres, strict=True)
        ]
        size_columns, label_columns = ([name for name, _ in n.most_common(_MAX_COLUMNS)] for n in (sized, labelled))
        return cls(list(values), centres, deviations, list(dict.fromkeys(["work_units", *size_columns])), label_columns)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {term: position for position, term in enumerate(self.terms)}

    def sheet(self, jobs: Sequence[Job]) -> Sheet:
        from scipy import sparse

        positions, count = self._positions, len(jobs)
        columns: list[int] = []
        cells: list[float] = []
        ends = [0]
        (assumed, vagueness), sizes = np.zeros((2, count)), np.empty((count, len(self.size_columns)))
        labelled = np.empty((count, len(self.label_columns)), dtype=np.int64)
        for row, job in enumerate(jobs):
            logs = _logs(job)
            known = {name: at for name, label in labels(job).items() if (at := positions.get(f"{name}={label}"))}
            terms = dict.fromkeys(known.values(), 1.0)
            for name, value in logs.items():
                offset = 0.0
                for at in filter(None, map(positions.get, _slopes(name, job))):
                    offset = value - self.centres[at]
                    terms[at] = offset / self.deviations[at]
                assumed[row] += _EXPONENTS.get(name, 0) * offset
            if not job.work_units and (at := positions.get(_slopes("work_units", job)[-1])):
                vagueness[row] = self.deviations[at]
            columns += terms
            cells += terms.values()
            ends.append(len(cells))
            sizes[row] = [logs.get(name, math.nan) for name in self.size_columns]
            labelled[row] = [known.get(name, 0) for name in self.label_columns]
        design = sparse.csr_matrix((cells, columns, ends), shape=(count, len(self.terms)))
        kinships = np.array([_kinships(job) for job in jobs], dtype=float)
        return Sheet(design, assumed, vagueness, sizes, labelled, kinships)


def _slopes(name: str, job: Job) -> list[str]:
    own = f"{name} of {job.workload}"
    return [name, own] if name in _SHARED else [own]
