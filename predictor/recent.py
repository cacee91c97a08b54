"""How far the latest runs of similar jobs were from their estimates."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct, field

from predictor.features import WORK, FeatureTable
from predictor.numpy_helpers import Array, Indices

# These are the positions on the last axis of `RecentRuns.statistics`.
COUNT = 0
LAST = 1
MEAN = 2
WORST = 3
DEVIATION = 4

_KEPT_RUNS = 20_000
_RUNS_PER_STATISTIC = 8
_MAX_LOG_WORK_RATIO = np.log(10)


class RecentRuns(Struct, frozen=True, dict=True):
    """The latest runs, oldest first. Every field has a row for each run."""

    similarity_keys: np.ndarray = field(name="kinships")
    work: np.ndarray
    """The logarithm of the run's amount of work, or NaN."""
    residuals: np.ndarray

    @classmethod
    def from_residuals(cls, features: FeatureTable, residuals: Array) -> Self:
        return cls._latest(features.similarity_keys, features.sizes[:, WORK], residuals)

    def plus(self, features: FeatureTable, residuals: Array) -> Self:
        return self._latest(
            np.concatenate([self.similarity_keys, features.similarity_keys]),
            np.concatenate([self.work, features.sizes[:, WORK]]),
            np.concatenate([self.residuals, residuals]),
        )

    @classmethod
    def _latest(cls, similarity_keys: Array, work: Array, residuals: Array) -> Self:
        return cls(similarity_keys[-_KEPT_RUNS:], work[-_KEPT_RUNS:], residuals[-_KEPT_RUNS:])

    def statistics(self, features: FeatureTable) -> Array:
        """Summarise the residuals of the latest runs that are similar to each job.

        The axes are the job, the kind of similarity and the statistic. Where no run is similar, all statistics are 0.
        """
        sorted_keys, runs_in_key_order = self._sorted_by_key
        job_keys = features.similarity_keys
        kinds = np.arange(job_keys.shape[1])
        # The runs that share a key are neighbours in key order, from `first` up to `end`, with the latest last.
        first = np.column_stack([np.searchsorted(sorted_keys[kind], job_keys[:, kind], "left") for kind in kinds])
        end = np.column_stack([np.searchsorted(sorted_keys[kind], job_keys[:, kind], "right") for kind in kinds])

        # From here on, the last axis goes back through the latest runs.
        positions = end[..., None] - 1 - np.arange(_RUNS_PER_STATISTIC)
        is_similar = positions >= first[..., None]
        runs = runs_in_key_order[kinds[:, None], np.maximum(positions, 0)]
        # A run with far less or more work counts as no error. A short trial is mostly start-up, so it says nothing of a
        # full run.
        job_work = features.sizes[:, WORK]
        has_other_work = np.abs(self.work[runs] - job_work[:, None, None]) > _MAX_LOG_WORK_RATIO
        residuals = self.residuals[runs] * (is_similar & ~has_other_work)

        used_count = np.maximum(is_similar.sum(axis=2), 1)
        last = residuals[..., 0]
        mean = residuals.sum(axis=2) / used_count
        worst = np.where(is_similar, residuals, last[..., None]).max(axis=2)
        squared_deviations = is_similar * (residuals - mean[..., None]) ** 2
        deviation = np.sqrt(squared_deviations.sum(axis=2) / used_count)
        return np.stack([end - first, last, mean, worst, deviation], axis=2)

    @cached_property
    def _sorted_by_key(self) -> tuple[Array, Indices]:
        """For each kind of similarity: the keys in ascending order, and the runs that they belong to."""
        keys_by_kind = self.similarity_keys.T
        order = np.argsort(keys_by_kind, axis=1, kind="stable")
        return np.take_along_axis(keys_by_kind, order, axis=1), order
