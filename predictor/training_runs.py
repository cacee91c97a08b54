"""The runs that say something about how long a job takes, as arrays to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gputide.core.history.runs import Run
from predictor.features import FeatureTable, Vocabulary
from predictor.numpy_helpers import Array, Mask, Rows, select_rows

_CUT_OFF_OUTCOMES = ("timeout", "preempted")
_SHORTEST_SECONDS = 0.01
_AT_LIMIT_SHARE = 0.99


def usable_runs(runs: Sequence[Run]) -> list[Run]:
    """Return the runs that completed or were cut off, in the order of their ends if all of those are known.

    A run that failed or was cancelled needed no more time than it had, and its length is an accident.
    """
    usable = [run for run in runs if run.outcome == "completed" or run.outcome in _CUT_OFF_OUTCOMES]
    if any(run.ended_at is None for run in usable):
        return usable
    return sorted(usable, key=lambda run: run.ended_at or 0)


def log_seconds(runs: Sequence[Run]) -> Array:
    return np.log([max(run.run_seconds, _SHORTEST_SECONDS) for run in runs])


@dataclass(frozen=True)
class TrainingRuns:
    """Runs as arrays. Every field has a row for each run."""

    features: FeatureTable
    log_seconds: Array
    is_cut_off: Mask
    """Whether the run was stopped, so that it would have taken at least this long."""
    is_at_limit: Mask
    """Whether the run may have been stopped by its user's limit, whatever its outcome says."""
    submitted_at: Array
    ended_at: Array

    @classmethod
    def from_runs(cls, runs: Sequence[Run], vocabulary: Vocabulary) -> Self:
        submitted_at = np.array([run.submitted_at for run in runs], dtype=float)
        ended_at = np.array([run.ended_at for run in runs], dtype=float)
        if np.isnan(submitted_at).any() or np.isnan(ended_at).any():
            # Where any run lacks its times, the order of the runs stands in for all times.
            submitted_at = ended_at = np.arange(len(runs), dtype=float)
        return cls(
            features=vocabulary.feature_table([run.job for run in runs]),
            log_seconds=log_seconds(runs),
            is_cut_off=np.array([run.outcome in _CUT_OFF_OUTCOMES for run in runs]),
            is_at_limit=np.array([_is_at_limit(run) for run in runs]),
            submitted_at=submitted_at,
            ended_at=ended_at,
        )

    def __getitem__(self, rows: Rows) -> Self:
        return select_rows(self, rows)

    def __len__(self) -> int:
        return len(self.log_seconds)

    @property
    def has_completed_run(self) -> bool:
        return not self.is_cut_off.all()

    def is_informative(self, estimates: Array) -> Mask:
        """Return which runs test their estimates. One that was cut off does only if it had outlasted its estimate."""
        return ~self.is_cut_off | (self.log_seconds > estimates)


def _is_at_limit(run: Run) -> bool:
    limit_seconds = run.job.limit_seconds or np.inf
    return run.run_seconds >= _AT_LIMIT_SHARE * limit_seconds
