"""Turning jobs into arrays, once, so that many models can be fitted to parts of them.

A job has labels, which are text, and sizes, which are numbers. A term is one column of the linear model: either one
value of a label, or the slope of one size.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np
from msgspec import Struct

from gputide.core.history.runs import Job
from predictor.numpy_helpers import Array, Indices, Rows, select_rows

# These are the first columns of `FeatureTable.labels`.
WORKLOAD = 0
VARIANT = 1
WORKLOAD_GPU = 2
GPU = 3
USER = 4

WORK = 0
"""The column of `FeatureTable.sizes` for the amount of work."""
SAME_VARIANT_AND_GPU = 3
"""The column of `FeatureTable.similarity_keys` for one variant of a workload on one kind of GPU."""
UNKNOWN_TERM = 0
"""The term that stands for any label that the vocabulary lacks."""

_MAX_COLUMNS = 32
_MIN_DEVIATION = 0.25
_KEY_BYTES = 6  # A float holds a key of this size exactly.
# These sizes mean the same in every workload, so a new workload can borrow their effect from the others.
_SHARED_SIZES = ("gpu_tflops", "gpus", "cpus", "memory_mib", "limit_seconds")
# Until runs show otherwise, time is proportional to work, and twice the FLOPS save about 30%.
ASSUMED_EXPONENTS = {"work_units": 1, "gpu_tflops": -0.5}


def job_sizes(job: Job) -> dict[str, float]:
    """Return a job's numbers by name. Those that are unknown are left out."""
    sizes = {}
    for name in ("work_units", *_SHARED_SIZES):
        if size := getattr(job, name):
            sizes[name] = size
    for name, value in job.params.items():
        if not isinstance(value, str):
            sizes[f"param.{name}"] = value
    return sizes


def job_labels(job: Job) -> dict[str, str]:
    labels = {
        "workload": job.workload,
        "variant": f"{job.workload}\n{job.variant}",
        "workload_gpu": f"{job.workload}\n{job.gpu_model.lower()}",
        "gpu_model": job.gpu_model.lower(),
        "user": job.user,
    }
    for name, value in job.params.items():
        if isinstance(value, str):
            labels[f"param.{name}"] = value
    return labels


@dataclass(frozen=True)
class FeatureTable:
    """Jobs as arrays. Every field has a row for each job."""

    terms: Any
    """A sparse matrix, with a 1 for each label and each size's distance from what is usual."""
    assumed_effect: Array
    """What `ASSUMED_EXPONENTS` add to the log seconds."""
    unknown_work_spread: Array
    """For a job that does not say how much work it is, how much that varies in its workload. Otherwise 0."""
    sizes: Array
    """The logarithms of the sizes, with NaN for those that are unknown."""
    labels: Indices
    """Each label's column in `terms`."""
    similarity_keys: Array
    """Hashes that are equal for jobs that are alike, with the closest kind of similarity first."""

    def __getitem__(self, rows: Rows) -> Self:
        return select_rows(self, rows)

    def __len__(self) -> int:
        return len(self.assumed_effect)


class Vocabulary(Struct, frozen=True, dict=True):
    """The terms and columns that a model knows.

    Workloads count their work in different units, so a size is centred on what is usual for its workload.
    """

    terms: list[str]
    centres: list[float]
    deviations: list[float]
    size_columns: list[str]
    label_columns: list[str]

    @classmethod
    def from_jobs(cls, jobs: Sequence[Job]) -> Self:
        values_by_term: dict[str, list[float]] = defaultdict(list, {"unknown": []})
        size_counts: Counter[str] = Counter()
        label_counts: Counter[str] = Counter()
        for job in jobs:
            for name, label in job_labels(job).items():
                label_counts[name] += 1
                values_by_term.setdefault(_label_term(name, label), [])
            for name, value in _log_sizes(job).items():
                size_counts[name] += 1
                for term in _slope_terms(name, job):
                    values_by_term[term].append(value)
        scales = [_centre_and_deviation(values) for values in values_by_term.values()]
        other_sizes = [name for name, _ in size_counts.most_common(_MAX_COLUMNS) if name != "work_units"]
        return cls(
            terms=list(values_by_term),
            centres=[centre for centre, _ in scales],
            deviations=[deviation for _, deviation in scales],
            size_columns=["work_units", *other_sizes],
            label_columns=[name for name, _ in label_counts.most_common(_MAX_COLUMNS)],
        )

    @cached_property
    def _term_columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    def feature_table(self, jobs: Sequence[Job]) -> FeatureTable:
        from scipy import sparse

        # These three lists make a sparse matrix in CSR format.
        cell_values: list[float] = []
        cell_columns: list[int] = []
        row_ends = [0]
        assumed_effect = np.zeros(len(jobs))
        unknown_work_spread = np.zeros(len(jobs))
        sizes = np.empty((len(jobs), len(self.size_columns)))
        labels = np.empty((len(jobs), len(self.label_columns)), dtype=np.int64)
        for row, job in enumerate(jobs):
            log_sizes = _log_sizes(job)
            known_labels = self._known_labels(job)
            size_cells, assumed_effect[row] = self._size_cells(job, log_sizes)
            cells = dict.fromkeys(known_labels.values(), 1.0) | size_cells
            cell_values.extend(cells.values())
            cell_columns.extend(cells.keys())
            row_ends.append(len(cell_values))
            if not job.work_units:
                unknown_work_spread[row] = self._work_deviation(job)
            sizes[row] = [log_sizes.get(name, math.nan) for name in self.size_columns]
            labels[row] = [known_labels.get(name, UNKNOWN_TERM) for name in self.label_columns]
        return FeatureTable(
            terms=sparse.csr_matrix((cell_values, cell_columns, row_ends), shape=(len(jobs), len(self.terms))),
            assumed_effect=assumed_effect,
            unknown_work_spread=unknown_work_spread,
            sizes=sizes,
            labels=labels,
            similarity_keys=np.array([_similarity_keys(job) for job in jobs], dtype=float),
        )

    def _known_labels(self, job: Job) -> dict[str, int]:
        """Return the term's column for each of a job's labels that the vocabulary has."""
        columns = {}
        for name, label in job_labels(job).items():
            if column := self._term_columns.get(_label_term(name, label)):
                columns[name] = column
        return columns

    def _size_cells(self, job: Job, log_sizes: dict[str, float]) -> tuple[dict[int, float], float]:
        """Return a job's standardised sizes by column, and the effect that they are assumed to have."""
        cells = {}
        assumed_effect = 0.0
        for name, value in log_sizes.items():
            # The workload's own term comes last, so its offset is the one that the assumed effect uses.
            offset = 0.0
            for term in _slope_terms(name, job):
                if column := self._term_columns.get(term):
                    offset = value - self.centres[column]
                    cells[column] = offset / self.deviations[column]
            assumed_effect += ASSUMED_EXPONENTS.get(name, 0) * offset
        return cells, assumed_effect

    def _work_deviation(self, job: Job) -> float:
        (work_term,) = _slope_terms("work_units", job)
        column = self._term_columns.get(work_term)
        return self.deviations[column] if column else 0


def _log_sizes(job: Job) -> dict[str, float]:
    """Return the logarithms of a job's sizes, so that a doubling means the same everywhere."""
    logs = {}
    for name, size in job_sizes(job).items():
        # A parameter may be zero or negative, which asinh allows.
        logs[name] = math.asinh(size) if name.startswith("param.") else math.log(size)
    return logs


def _label_term(name: str, label: str) -> str:
    return f"{name}={label}"


def _slope_terms(name: str, job: Job) -> list[str]:
    workload_term = f"{name} of {job.workload}"
    return [name, workload_term] if name in _SHARED_SIZES else [workload_term]


def _centre_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    if not values:
        return 0, 1
    centre = fmean(values)
    deviation = math.sqrt(fmean((value - centre) ** 2 for value in values))
    return centre, max(_MIN_DEVIATION, deviation)


def _similarity_keys(job: Job) -> list[int]:
    """Return a hash for each way in which jobs can be alike, the closest first. None includes the amount of work."""
    variant_and_gpu = (job.workload, job.variant, job.gpu_model.lower())
    resources = [float(size or 0) for size in (job.gpus, job.cpus, job.memory_mib, job.limit_seconds)]
    params = sorted((name, value if isinstance(value, str) else float(value)) for name, value in job.params.items())
    whole_job = repr((variant_and_gpu, resources, params))
    keys = [
        job.user + whole_job,
        whole_job,
        repr((job.user, job.workload, job.variant)),
        repr(variant_and_gpu),
        job.workload,
    ]
    digests = [hashlib.blake2b(key.encode(errors="replace"), digest_size=_KEY_BYTES).digest() for key in keys]
    return [int.from_bytes(digest) for digest in digests]
