"""Predicting past runs from models that have not seen them, as the real model will have to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Self

import numpy as np

from predictor.estimator import Clues, Estimator
from predictor.numpy_helpers import Array, Indices, Mask, Rows
from predictor.training_runs import Past

_BLOCKS, _FOLDS = 16, 8
_MAX_RUNS = 30_000

Fit = Callable[[Past], Estimator]


@dataclass(frozen=True)
class Trials:
    """A row for each run that was tested."""

    clues: Clues
    errors: Array
    """How much longer it took than its estimate, in log seconds."""
    is_cut_off: Mask
    submitted_at: Array
    ended_at: Array
    folds: Indices
    """Rows of one fold came from one model, and have its mistakes in common."""

    @classmethod
    def of(cls, tested: Past, estimator: Estimator, fold: int) -> Self:
        clues, is_cut_off = estimator.clues(tested.sheet), tested.is_cut_off | tested.is_at_limit
        errors = tested.log_seconds - clues.estimates
        return cls(clues, errors, is_cut_off, tested.submitted_at, tested.ended_at, np.full(len(tested), fold))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)[1:])
        return cls(Clues.join([part.clues for part in parts]), *columns)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.errors)


def later(past: Past, fit: Fit) -> Iterator[Trials]:
    """The last two thirds in blocks, each from the runs that had ended before it began. So drift counts as error."""
    order = np.argsort(past.submitted_at, kind="stable")
    cuts = np.unique(np.linspace(max(len(past) // 3, len(past) - _MAX_RUNS), len(past), _BLOCKS + 1).astype(int))
    for fold, (first, end) in enumerate(pairwise(cuts)):
        earlier = np.sort(order[:first])
        known = earlier[past.ended_at[earlier] <= past.submitted_at[order[first]]]
        # Jobs that were all submitted at once would otherwise leave nothing to test by.
        yield from _trial(past[known if len(known) > first // 2 else earlier], past[order[first:end]], fit, fold)


def unfamiliar(past: Past, label: int, fit: Fit) -> Iterator[Trials]:
    """Each value of a label, from the runs with other values."""
    past = past[-_MAX_RUNS:]
    _, groups, sizes = np.unique(past.sheet.labels[:, label], return_inverse=True, return_counts=True)
    folds = (np.argsort(np.argsort(-sizes, kind="stable")) % _FOLDS)[groups]
    for fold in np.unique(folds):
        yield from _trial(past[folds != fold], past[folds == fold], fit, fold)


def _trial(known: Past, tested: Past, fit: Fit, fold: int) -> Iterator[Trials]:
    if not known.is_cut_off.all():
        yield Trials.of(tested, fit(known), fold)
