"""The paper's methods as it gives them: a booster on plain seconds, times one coefficient or two."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean
from typing import Self

import numpy as np

from gputide.core.history.runs import Job, Run
from predictor.boosters import Growth, Trees
from predictor.calibration import Errors
from predictor.features import labels, numbers
from predictor.numpy_helpers import Array, Mask
from predictor.prediction import MIN_RUNS, Basis, Prediction
from predictor.training_runs import log_seconds

# The paper names no settings, so these are close to each library's own.
_GROWTH = {"lightgbm": Growth(100), "xgboost": Growth(100, learning_rate=0.3, leaves=64, leaf_rows=1, penalty=1)}
_MAX_CANDIDATES, _MAX_INPUTS = 24, 8
_FOLDS, _MIN_LABEL_RUNS = 5, 20
_PRIOR_ERROR = 0.5


class Scaling(Enum):
    NONE = auto()
    COMMON = auto()
    DIFFERENTIATED = auto()
    """One coefficient for variants that it was trained on, and another for those that it was not."""


@dataclass(frozen=True)
class Inputs:
    """Jobs as a table. A label stands for its mean run time, or for that of all runs if it is rare or new.

    The variant is known only by its parameters.
    """

    names: list[str]
    means: dict[tuple[str, str], float]
    overall_mean: float

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        times = defaultdict(list)
        for run in runs:
            for name, label in labels(run.job).items():
                if name not in ("variant", "workload_gpu"):
                    times[name, label].append(run.run_seconds)
        seen = Counter(name for run in runs for name in numbers(run.job))
        seen.update({name: len(runs) for name, count in Counter(name for name, _ in times).items() if count > 1})
        means = {key: fmean(seconds) for key, seconds in times.items() if len(seconds) >= _MIN_LABEL_RUNS}
        return cls(
            [name for name, _ in seen.most_common(_MAX_CANDIDATES)] or ["workload"],
            means,
            fmean(run.run_seconds for run in runs),
        )

    def table(self, jobs: Sequence[Job]) -> Array:
        rows = (
            {key[0]: self.means.get(key, self.overall_mean) for key in labels(job).items()} | numbers(job)
            for job in jobs
        )
        return np.array([[row.get(name, math.nan) for name in self.names] for row in rows], dtype=float)


@dataclass(frozen=True)
class Usgbdt:
    inputs: Inputs
    selection: list[tuple[str, float]]
    """The inputs in the order of their choice, each with the MAPE that it led to."""
    trees: Trees
    shortest_seconds: float
    workloads: Counter[str]
    variants: set[tuple[str, str]]
    trained: Errors
    untrained: Errors

    def predict(self, jobs: Sequence[Job]) -> list[Prediction]:
        if not jobs:
            return []
        estimates = _logs(self.trees.predict(self.inputs.table(jobs)), self.shortest_seconds)
        predictions = []
        for job, estimate in zip(jobs, estimates, strict=True):
            runs, is_trained = self.workloads[job.workload], (job.workload, job.variant) in self.variants
            basis = Basis.TRAINED if is_trained else Basis.NEW_VARIANT if runs else Basis.NEW_WORKLOAD
            predictions.append(
                Prediction(basis, runs, float(estimate), 1, self.trained if is_trained else self.untrained)
            )
        return predictions


def train(runs: Sequence[Run], library: str, scaling: Scaling) -> Usgbdt | None:
    """The paper picks its coefficients on its test set. Here they come from runs that were held out."""
    runs = [run for run in runs if run.outcome == "completed"]
    if len(runs) < MIN_RUNS:
        return None
    jobs, seconds, candidates = [run.job for run in runs], np.exp(log_seconds(runs)), Inputs.of(runs)
    selection = _select(candidates.names, candidates.table(jobs), seconds, library)
    inputs = replace(candidates, names=[name for name, _ in selection])
    table, variants = inputs.table(jobs), [(job.workload, job.variant) for job in jobs]
    trained = untrained = Errors([0], [0], _PRIOR_ERROR)
    if scaling is not Scaling.NONE:
        known, new = (_held_out(table, seconds, groups, library) for groups in (range(len(runs)), variants))
        trained = untrained = Errors.of(np.concatenate([known, new]), _PRIOR_ERROR)
        if scaling is Scaling.DIFFERENTIATED:
            trained, untrained = Errors.of(known, _PRIOR_ERROR), Errors.of(new, _PRIOR_ERROR)
    trees = Trees.fit(library, table, seconds, _GROWTH[library])
    workloads = Counter(job.workload for job in jobs)
    return Usgbdt(inputs, selection, trees, float(seconds.min()), workloads, set(variants), trained, untrained)


def _select(names: list[str], table: Array, seconds: Array, library: str) -> list[tuple[str, float]]:
    """Forward selection: add the input that lowers the MAPE most, for as long as one does."""
    is_tested = np.arange(len(seconds)) % _FOLDS == 0
    chosen: dict[int, float] = {}

    def mape(column: int) -> float:
        errors = _errors(table[:, [*chosen, column]], seconds, is_tested, library)
        return float(np.abs(np.expm1(-errors)).mean())

    while len(chosen) < min(len(names), _MAX_INPUTS):
        least, column = min((mape(column), column) for column in range(len(names)) if column not in chosen)
        if least >= min(chosen.values(), default=math.inf):
            break
        chosen[column] = least
    return [(names[column], least) for column, least in chosen.items()]


def _held_out(table: Array, seconds: Array, groups: Sequence[Hashable], library: str) -> Array:
    fold_of = {group: rank % _FOLDS for rank, (group, _) in enumerate(Counter(groups).most_common())}
    folds = np.array([fold_of[group] for group in groups])
    if len(fold_of) == 1:
        return np.empty(0)
    return np.concatenate([_errors(table, seconds, folds == fold, library) for fold in np.unique(folds)])


def _errors(table: Array, seconds: Array, is_tested: Mask, library: str) -> Array:
    """The logarithm of the coefficient that each tested run would have needed."""
    trees = Trees.fit(library, table[~is_tested], seconds[~is_tested], _GROWTH[library])
    return np.log(seconds[is_tested]) - _logs(trees.predict(table[is_tested]), seconds[~is_tested].min())


def _logs(estimates: Array, shortest_seconds: float) -> Array:
    """On plain seconds a booster can go below zero."""
    return np.log(np.maximum(estimates, shortest_seconds))
