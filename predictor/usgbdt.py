"""The paper's methods as it gives them: a booster on plain seconds, times one coefficient or two."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import fmean
from typing import Self

import numpy as np
from msgspec import Struct

from gputide.core.history.runs import Job, Run
from predictor.boosters import Trees, TreeSettings
from predictor.calibration import Errors
from predictor.features import job_labels, job_sizes
from predictor.numpy_helpers import Array, Mask, from_json, to_json
from predictor.prediction import MIN_RUNS, Basis, Prediction
from predictor.training_runs import log_seconds

# The paper names no settings, so these are close to each library's own.
_TREE_SETTINGS = {
    "lightgbm": TreeSettings(rounds=100),
    "xgboost": TreeSettings(rounds=100, learning_rate=0.3, leaves=64, leaf_rows=1, penalty=1),
}
_MAX_CANDIDATE_INPUTS = 24
_MAX_INPUTS = 8
_FOLDS = 5
_MIN_LABEL_RUNS = 20
_PRIOR_ERROR = 0.5


class Scaling(Enum):
    """Which coefficients an estimate is multiplied by."""

    NONE = auto()
    COMMON = auto()
    DIFFERENTIATED = auto()
    """One coefficient is for variants that the model was trained on, and another for those that it was not."""


@dataclass(frozen=True)
class Inputs:
    """Turns jobs into a table of numbers.

    A label is replaced by its mean run time, or by that of all runs if the label is rare or new. The variant is known
    only by its parameters.
    """

    names: list[str]
    label_means: dict[str, dict[str, float]]
    """By a label's name, and then by its value."""
    overall_mean: float

    @classmethod
    def from_runs(cls, runs: Sequence[Run]) -> Self:
        seconds_by_label = defaultdict(list)
        run_counts: Counter[str] = Counter()
        for run in runs:
            run_counts.update(job_sizes(run.job).keys())
            for name, label in job_labels(run.job).items():
                if name not in ("variant", "workload_gpu"):
                    seconds_by_label[name, label].append(run.run_seconds)
        # A label is a candidate only if it has several values, and then it counts as known for every run.
        value_counts = Counter(name for name, _ in seconds_by_label)
        for name, value_count in value_counts.items():
            if value_count > 1:
                run_counts[name] += len(runs)
        names = [name for name, _ in run_counts.most_common(_MAX_CANDIDATE_INPUTS)]
        label_means: dict[str, dict[str, float]] = {}
        for (name, label), seconds in seconds_by_label.items():
            if len(seconds) >= _MIN_LABEL_RUNS:
                label_means.setdefault(name, {})[label] = fmean(seconds)
        return cls(names or ["workload"], label_means, overall_mean=fmean(run.run_seconds for run in runs))

    def table(self, jobs: Sequence[Job]) -> Array:
        return np.array([self._row(job) for job in jobs], dtype=float)

    def _row(self, job: Job) -> list[float]:
        values = job_sizes(job)
        for name, label in job_labels(job).items():
            values[name] = self.label_means.get(name, {}).get(label, self.overall_mean)
        return [values.get(name, math.nan) for name in self.names]


class Usgbdt(Struct, frozen=True, tag_field="format", tag=1):
    inputs: Inputs
    selection: list[tuple[str, float]]
    """The inputs in the order in which they were chosen, each with the MAPE that it led to."""
    trees: Trees
    shortest_seconds: float
    runs_by_workload: dict[str, int]
    trained_variants: set[tuple[str, str]]
    trained_errors: Errors
    untrained_errors: Errors

    def predict(self, jobs: Sequence[Job]) -> list[Prediction]:
        if not jobs:
            return []
        estimated_seconds = self.trees.predict(self.inputs.table(jobs))
        estimates = _to_log_seconds(estimated_seconds, self.shortest_seconds)
        predictions = []
        for job, estimate in zip(jobs, estimates, strict=True):
            runs = self.runs_by_workload.get(job.workload, 0)
            if (job.workload, job.variant) in self.trained_variants:
                basis = Basis.TRAINED
                errors = self.trained_errors
            else:
                basis = Basis.NEW_VARIANT if runs else Basis.NEW_WORKLOAD
                errors = self.untrained_errors
            predictions.append(Prediction(basis, runs, log_seconds=float(estimate), spread=1, errors=errors))
        return predictions

    def after(self, runs: Sequence[Run]) -> Self:
        """The paper's model learns only by being trained again."""
        return self

    def dumps(self) -> str:
        return to_json(self)

    @classmethod
    def loads(cls, text: str) -> Self:
        return from_json(text, cls)


def train(runs: Sequence[Run], library: str, scaling: Scaling) -> Usgbdt | None:
    completed = [run for run in runs if run.outcome == "completed"]
    if len(completed) < MIN_RUNS:
        return None
    jobs = [run.job for run in completed]
    seconds = np.exp(log_seconds(completed))
    variants = [(job.workload, job.variant) for job in jobs]

    candidates = Inputs.from_runs(completed)
    selection = _select_inputs(candidates.names, candidates.table(jobs), seconds, library)
    inputs = replace(candidates, names=[name for name, _ in selection])
    table = inputs.table(jobs)
    trained_errors, untrained_errors = _calibrate(table, seconds, variants, library, scaling)
    return Usgbdt(
        inputs=inputs,
        selection=selection,
        trees=Trees.fit(library, table, seconds, _TREE_SETTINGS[library]),
        shortest_seconds=float(seconds.min()),
        runs_by_workload=dict(Counter(job.workload for job in jobs)),
        trained_variants=set(variants),
        trained_errors=trained_errors,
        untrained_errors=untrained_errors,
    )


def _select_inputs(names: list[str], table: Array, seconds: Array, library: str) -> list[tuple[str, float]]:
    """Choose inputs by forward selection: add the one that lowers the MAPE most, for as long as one does."""
    is_tested = np.arange(len(seconds)) % _FOLDS == 0
    mape_by_chosen_column: dict[int, float] = {}

    def mape_with(column: int) -> float:
        errors = _test_errors(table[:, [*mape_by_chosen_column, column]], seconds, is_tested, library)
        return float(np.abs(np.expm1(-errors)).mean())

    best_mape = math.inf
    while len(mape_by_chosen_column) < min(len(names), _MAX_INPUTS):
        unused_columns = [column for column in range(len(names)) if column not in mape_by_chosen_column]
        mape, column = min((mape_with(column), column) for column in unused_columns)
        if mape >= best_mape:
            break
        best_mape = mape
        mape_by_chosen_column[column] = mape
    return [(names[column], mape) for column, mape in mape_by_chosen_column.items()]


def _calibrate(
    table: Array, seconds: Array, variants: Sequence[Hashable], library: str, scaling: Scaling
) -> tuple[Errors, Errors]:
    """Return the errors to allow for with trained variants, and with untrained ones.

    The paper picks its coefficients on its test set. Here they come from runs that were held out.
    """
    if scaling is Scaling.NONE:
        no_errors = Errors(scores=[0], risks=[0], tail=_PRIOR_ERROR)
        return no_errors, no_errors
    on_hidden_runs = _held_out_errors(table, seconds, range(len(seconds)), library)
    on_hidden_variants = _held_out_errors(table, seconds, variants, library)
    if scaling is Scaling.COMMON:
        common = Errors.of(np.concatenate([on_hidden_runs, on_hidden_variants]), _PRIOR_ERROR)
        return common, common
    return Errors.of(on_hidden_runs, _PRIOR_ERROR), Errors.of(on_hidden_variants, _PRIOR_ERROR)


def _held_out_errors(table: Array, seconds: Array, groups: Sequence[Hashable], library: str) -> Array:
    """Return each run's error under a booster that has seen no run of its group."""
    commonest_first = [group for group, _ in Counter(groups).most_common()]
    if len(commonest_first) == 1:
        return np.empty(0)
    fold_by_group = {group: rank % _FOLDS for rank, group in enumerate(commonest_first)}
    folds = np.array([fold_by_group[group] for group in groups])
    return np.concatenate([_test_errors(table, seconds, folds == fold, library) for fold in np.unique(folds)])


def _test_errors(table: Array, seconds: Array, is_tested: Mask, library: str) -> Array:
    """Train on the other runs, and return the logarithm of the coefficient that each tested run would have needed."""
    known_seconds = seconds[~is_tested]
    trees = Trees.fit(library, table[~is_tested], known_seconds, _TREE_SETTINGS[library])
    estimates = _to_log_seconds(trees.predict(table[is_tested]), known_seconds.min())
    return np.log(seconds[is_tested]) - estimates


def _to_log_seconds(estimated_seconds: Array, shortest_seconds: float) -> Array:
    # A booster on plain seconds can estimate less than zero, so no estimate may be below the shortest run.
    return np.log(np.maximum(estimated_seconds, shortest_seconds))
