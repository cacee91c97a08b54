"""Fitting a model, and measuring its errors on runs that it was not fitted to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from gputide.core.history import Job, Run
from predictor.boosters import Array
from predictor.calibration import Errors
from predictor.model import MIN_RUNS, Basis, Model, Workload
from predictor.regressor import Regressor, Trees

_FOLDS = 5
_SHORTEST_SECONDS = 0.01
_MIN_RUNS_FOR_SPREADS = 200
_SMALLEST_ERROR = 0.02
# The typical error in log seconds to assume before any has been measured.
_PRIORS = {Basis.TRAINED: 0.25, Basis.NEW_VARIANT: 0.5, Basis.NEW_GPU: 0.5, Basis.NEW_WORKLOAD: 1.0}
# What to hide from a model, so that a run that it is tested on is unfamiliar in this way.
_HIDDEN: dict[Basis, Callable[[Job], Hashable]] = {
    Basis.NEW_VARIANT: lambda job: (job.workload, job.variant),
    Basis.NEW_GPU: lambda job: job.gpu_model,
    Basis.NEW_WORKLOAD: lambda job: job.workload,
}


def train(runs: Sequence[Run], library: str = "lightgbm") -> Model | None:
    """Return None while there are too few completed runs to say anything."""
    completed = [run for run in runs if run.outcome == "completed"]
    if len(completed) < MIN_RUNS:
        return None
    jobs = [run.job for run in completed]
    log_seconds = np.log([max(run.run_seconds, _SHORTEST_SECONDS) for run in completed])
    regressor = Regressor.fit(jobs, log_seconds, library)

    errors = {}
    for basis, hidden in _HIDDEN.items():
        _, misses = _held_out(jobs, log_seconds, [hidden(job) for job in jobs], basis, library)
        errors[basis] = Errors.of(misses.tolist(), _PRIORS[basis])
    rows, misses = _held_out(jobs, log_seconds, range(len(jobs)), Basis.TRAINED, library)
    spreads = None
    if len(rows) >= _MIN_RUNS_FOR_SPREADS:
        spreads, misses = _normalise(regressor.features([jobs[row] for row in rows]), misses, library)
    errors[Basis.TRAINED] = Errors.of(misses.tolist(), _PRIORS[Basis.TRAINED])
    return Model(regressor, _workloads(jobs), errors, spreads)


def _held_out(
    jobs: Sequence[Job], log_seconds: Array, groups: Sequence[Hashable], basis: Basis, library: str
) -> tuple[list[int], Array]:
    """Predict each group from a model that never saw it. Return the rows tested and their errors."""
    sizes = Counter(groups)
    fold_of = {group: rank % _FOLDS for rank, (group, _) in enumerate(sizes.most_common())}
    rows: list[int] = []
    misses: list[float] = []
    for fold in sorted(set(fold_of.values())):
        past = [row for row, group in enumerate(groups) if fold_of[group] != fold]
        tested = [row for row, group in enumerate(groups) if fold_of[group] == fold]
        if basis is not Basis.NEW_WORKLOAD:
            # A run whose whole workload went with its group says nothing about the milder kinds of novelty.
            known = {jobs[row].workload for row in past}
            tested = [row for row in tested if jobs[row].workload in known]
        if past and tested:
            regressor = Regressor.fit([jobs[row] for row in past], log_seconds[past], library)
            rows += tested
            misses += (log_seconds[tested] - regressor.predict([jobs[row] for row in tested])).tolist()
    return rows, np.array(misses)


def _normalise(features: Array, misses: Array, library: str) -> tuple[Trees, Array]:
    """Fit the size of the error, and divide each error by the size predicted without it."""
    sizes = np.log(np.abs(misses) + _SMALLEST_ERROR)

    def fit(rows: NDArray[np.bool_]) -> Trees:
        return Trees.fit(library, features[rows], sizes[rows], rounds=60, leaves=15, leaf_rows=30)

    folds = np.arange(len(misses)) % _FOLDS
    scores = np.empty_like(misses)
    for fold in range(_FOLDS):
        held = folds == fold
        scores[held] = misses[held] / np.exp(fit(~held).booster.predict(features[held]))
    return fit(folds >= 0), scores


def _workloads(jobs: Sequence[Job]) -> dict[str, Workload]:
    groups: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.workload].append(job)
    return {
        name: Workload(len(group), {job.variant for job in group}, {job.gpu_model for job in group})
        for name, group in groups.items()
    }
