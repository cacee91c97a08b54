"""Predicting past runs with models that have not seen them, as the real model will have to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from predictor.estimator import Estimator, Evidence
from predictor.numpy_helpers import Array, Indices, Mask, Rows, select_rows
from predictor.prediction import Basis
from predictor.training_runs import TrainingRuns

_TIME_BLOCKS = 16
_LABEL_FOLDS = 8
_MAX_TESTED_RUNS = 30_000

FitEstimator = Callable[[TrainingRuns], Estimator]


@dataclass(frozen=True)
class TestedRuns:
    """Runs that were predicted by a model that had not seen them. Every field has a row for each run."""

    evidence: Evidence
    errors: Array
    """How much longer the run took than its estimate, in log seconds."""
    is_cut_off: Mask
    submitted_at: Array
    ended_at: Array
    folds: Indices
    """Rows of one fold came from one model, and have its mistakes in common."""

    @classmethod
    def from_runs(cls, tested: TrainingRuns, estimator: Estimator, fold: int) -> Self:
        evidence = estimator.evidence(tested.features)
        return cls(
            evidence=evidence,
            errors=tested.log_seconds - evidence.estimates,
            is_cut_off=tested.is_cut_off | tested.is_at_limit,
            submitted_at=tested.submitted_at,
            ended_at=tested.ended_at,
            folds=np.full(len(tested), fold),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(
            evidence=Evidence.join([part.evidence for part in parts]),
            errors=np.concatenate([part.errors for part in parts]),
            is_cut_off=np.concatenate([part.is_cut_off for part in parts]),
            submitted_at=np.concatenate([part.submitted_at for part in parts]),
            ended_at=np.concatenate([part.ended_at for part in parts]),
            folds=np.concatenate([part.folds for part in parts]),
        )

    def __getitem__(self, rows: Rows) -> Self:
        return select_rows(self, rows)

    def __len__(self) -> int:
        return len(self.errors)

    def with_basis(self, basis: Basis) -> Self:
        return self[self.evidence.rows_by_basis()[basis]]


def hold_out_by_time(runs: TrainingRuns, fit: FitEstimator) -> Iterator[TestedRuns]:
    """Predict the last two thirds of the runs in blocks, each from the runs that had ended before it began.

    That way, drift over time counts as error.
    """
    by_submission = np.argsort(runs.submitted_at, kind="stable")
    first_tested = max(len(runs) // 3, len(runs) - _MAX_TESTED_RUNS)
    cuts = np.unique(np.linspace(first_tested, len(runs), _TIME_BLOCKS + 1).astype(int))
    for fold, (first, end) in enumerate(pairwise(cuts)):
        submitted_before = np.sort(by_submission[:first])
        block_start = runs.submitted_at[by_submission[first]]
        ended_before = submitted_before[runs.ended_at[submitted_before] <= block_start]
        # If jobs were all submitted at once, too few have ended to train on, so all the earlier ones are used.
        known = runs[ended_before] if len(ended_before) > first // 2 else runs[submitted_before]
        if known.has_completed_run:
            yield TestedRuns.from_runs(runs[by_submission[first:end]], fit(known), fold)


def hold_out_by_label(runs: TrainingRuns, label_column: int, fit: FitEstimator) -> Iterator[TestedRuns]:
    """Predict the runs with each value of a label from the runs with other values."""
    runs = runs[-_MAX_TESTED_RUNS:]
    labels = runs.features.labels[:, label_column]
    _, groups, group_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    # The values are dealt out to the folds from the commonest down, which keeps the folds about even.
    commonest_first = np.argsort(-group_sizes, kind="stable")
    group_ranks = np.argsort(commonest_first)
    folds = (group_ranks % _LABEL_FOLDS)[groups]
    for fold in np.unique(folds):
        known = runs[folds != fold]
        if known.has_completed_run:
            yield TestedRuns.from_runs(runs[folds == fold], fit(known), fold)
