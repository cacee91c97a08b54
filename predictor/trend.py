"""A ridge regression on log features. Trees cannot extrapolate to more work or a faster GPU; this can."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct

from gputide.core.history import Job
from predictor.boosters import Array
from predictor.features import Scales, labels

_PENALTY = 1.0
# A workload's own level is trusted from its first run: pulling it towards unrelated workloads would only add error.
_WORKLOAD_PENALTY = 0.01


class Trend(Struct, frozen=True):
    """Log seconds. Until the runs show otherwise, time is proportional to work."""

    scales: Scales
    level: float
    weights: dict[str, float]

    @classmethod
    def fit(cls, jobs: Sequence[Job], log_seconds: Array) -> Self:
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        scales = Scales.fit(jobs)
        target = log_seconds - np.array([_work(scales, job) for job in jobs])
        level = float(target.mean())
        columns: dict[str, int] = {}
        cells = [
            (value, row, columns.setdefault(term, len(columns)))
            for row, job in enumerate(jobs)
            for term, value in _terms(scales, job).items()
        ]
        values, rows, positions = zip(*cells, strict=True)
        design = sparse.csr_matrix((values, (rows, positions)))
        penalties = sparse.diags([_WORKLOAD_PENALTY if term.startswith("workload=") else _PENALTY for term in columns])
        weights = spsolve((design.T @ design + penalties).tocsc(), design.T @ (target - level))
        return cls(scales, level, dict(zip(columns, map(float, weights), strict=True)))

    def predict(self, jobs: Sequence[Job]) -> Array:
        return np.array([self._predict(job) for job in jobs])

    def label_effects(self, job: Job) -> dict[str, float]:
        """How much each of the job's labels slows it down: labels as numbers that a tree can split on."""
        terms = {name: f"{name}={value}" for name, value in labels(job).items()}
        return {name: self.weights[term] for name, term in terms.items() if term in self.weights}

    def _predict(self, job: Job) -> float:
        effects = (self.weights.get(term, 0) * value for term, value in _terms(self.scales, job).items())
        return self.level + _work(self.scales, job) + sum(effects)


def _work(scales: Scales, job: Job) -> float:
    return scales.offsets(job).get("work_units", 0)


def _terms(scales: Scales, job: Job) -> dict[str, float]:
    terms = {f"{name}={value}": 1.0 for name, value in labels(job).items()}
    for name, offset in scales.offsets(job).items():
        if name in scales.deviations:
            terms[f"{name} of {job.workload}"] = offset / scales.deviations[name]
    return terms
