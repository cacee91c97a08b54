"""The part of a model that is fitted to past runs themselves, and the evidence that it gives about a job."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from msgspec import Struct, structs

from predictor.features import UNKNOWN_TERM, VARIANT, WORKLOAD, WORKLOAD_GPU, FeatureTable, Vocabulary
from predictor.numpy_helpers import Array, Indices, Mask, Rows, group_medians, select_rows
from predictor.prediction import MIN_RUNS, Basis
from predictor.recent import RecentRuns
from predictor.regressor import Regressor, RegressorSettings
from predictor.training_runs import TrainingRuns

# In a normal distribution, the standard deviation is this many times the median absolute deviation.
_STANDARD_PER_MEDIAN_DEVIATION = 1.48


@dataclass(frozen=True)
class Evidence:
    """Jobs' estimates, and the signs of how far each can be trusted. Every field has a row for each job."""

    estimates: Array
    """The estimated run time, in log seconds."""
    sizes: Array
    labels: Indices
    label_effects: Array
    label_counts: Array
    """The number of completed runs with each of the job's labels."""
    noise: Array
    """The deviation of the workload's residuals. It comes from their median, which an outlier does not move."""
    recent_errors: Array
    """What `RecentRuns.statistics` gives."""
    unknown_work_spread: Array
    extrapolation: Array
    """How far the job's numbers lie outside all that have been seen, in natural logarithms."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = []
        for field in fields(cls):
            columns.append(np.concatenate([getattr(part, field.name) for part in parts]))
        return cls(*columns)

    def __getitem__(self, rows: Rows) -> Self:
        return select_rows(self, rows)

    def __len__(self) -> int:
        return len(self.estimates)

    def rows_by_basis(self) -> dict[Basis, Mask]:
        """Return the jobs that have each basis. A job with a new variant on a new GPU has both of those."""
        is_known_workload = self.label_counts[:, WORKLOAD] >= MIN_RUNS
        is_new_variant = is_known_workload & (self.label_counts[:, VARIANT] == 0)
        is_new_gpu = is_known_workload & (self.label_counts[:, WORKLOAD_GPU] == 0)
        return {
            Basis.TRAINED: is_known_workload & ~is_new_variant & ~is_new_gpu,
            Basis.NEW_VARIANT: is_new_variant,
            Basis.NEW_GPU: is_new_gpu,
            Basis.NEW_WORKLOAD: ~is_known_workload,
        }


class Estimator(Struct, frozen=True):
    regressor: Regressor
    recent: RecentRuns
    counts: np.ndarray
    """For each term that is a label, the number of completed runs that had it."""
    noise: np.ndarray
    """For each term that is a workload, the deviation of its residuals."""
    ranges: np.ndarray
    """For each term: the least and the most that runs have had, and the term's unit in natural logarithms."""

    @classmethod
    def fit(cls, runs: TrainingRuns, settings: RegressorSettings, vocabulary: Vocabulary) -> Self:
        regressor = Regressor.fit(runs, settings)
        terms = runs.features.terms
        term_count = terms.shape[1]

        completed_labels = runs.features.labels[~runs.is_cut_off]
        counts = np.bincount(completed_labels.ravel(), minlength=term_count)
        counts[UNKNOWN_TERM] = 0

        least = np.full(term_count, np.nan)
        most = np.full(term_count, np.nan)
        np.fmin.at(least, terms.indices, terms.data)
        np.fmax.at(most, terms.indices, terms.data)
        ranges = np.array([least, most, vocabulary.deviations])

        features, residuals = _informative_residuals(regressor, runs)
        median_deviations = group_medians(np.abs(residuals), features.labels[:, WORKLOAD], len(counts))
        noise = _STANDARD_PER_MEDIAN_DEVIATION * median_deviations
        return cls(regressor, RecentRuns.from_residuals(features, residuals), counts, noise, ranges)

    def after(self, runs: TrainingRuns) -> Self:
        """Return this estimator with `runs` as the most recent runs, without fitting it again."""
        features, residuals = _informative_residuals(self.regressor, runs)
        return structs.replace(self, recent=self.recent.plus(features, residuals))

    def evidence(self, features: FeatureTable) -> Evidence:
        return Evidence(
            estimates=self.regressor.predict(features),
            sizes=features.sizes,
            labels=features.labels,
            label_effects=self.regressor.trend.label_effects(features),
            label_counts=self.counts[features.labels],
            noise=self.noise[features.labels[:, WORKLOAD]],
            recent_errors=self.recent.statistics(features),
            unknown_work_spread=features.unknown_work_spread,
            extrapolation=self._extrapolation(features),
        )

    def _extrapolation(self, features: FeatureTable) -> Array:
        """Return each job's largest distance outside the range of any of its terms."""
        terms = features.terms
        least, most, unit = self.ranges[:, terms.indices]
        cell_distances = np.maximum(least - terms.data, terms.data - most) * unit
        cell_rows = np.repeat(np.arange(len(features)), np.diff(terms.indptr))
        largest_distances = np.zeros(len(features))
        np.fmax.at(largest_distances, cell_rows, cell_distances)
        return largest_distances


def _informative_residuals(regressor: Regressor, runs: TrainingRuns) -> tuple[FeatureTable, Array]:
    """Return the features and residuals of the runs that say something about their estimates."""
    estimates = regressor.predict(runs.features)
    is_informative = runs.is_informative(estimates)
    residuals = runs.log_seconds - estimates
    return runs.features[is_informative], residuals[is_informative]
