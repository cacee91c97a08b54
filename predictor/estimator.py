"""All that is fitted to past runs themselves, and what it makes of a job."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from msgspec import Struct, structs

from predictor.features import VARIANT, WORKLOAD, WORKLOAD_GPU, Sheet, Vocabulary
from predictor.numpy_helpers import Array, Indices, Mask, Rows, medians
from predictor.prediction import MIN_RUNS, Basis
from predictor.recent import Recent
from predictor.regressor import Recipe, Regressor
from predictor.training_runs import Past

_DEVIATIONS_IN_A_MEDIAN = 1.48


@dataclass(frozen=True)
class Clues:
    """A row for each job."""

    estimates: Array
    """In log seconds."""
    sizes: Array
    labels: Indices
    effects: Array
    counts: Array
    """Of completed runs with each of its labels."""
    noise: Array
    """The deviation of its workload's residuals, by their median, which a freak does not move."""
    recalled: Array
    vagueness: Array
    reach: Array
    """How far its numbers lie outside all that have been seen, in natural logarithms."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.estimates)

    def bases(self) -> dict[Basis, Mask]:
        """A job with a new variant on a new GPU is in both."""
        is_known = self.counts[:, WORKLOAD] >= MIN_RUNS
        new_variant, new_gpu = (is_known & (self.counts[:, label] == 0) for label in (VARIANT, WORKLOAD_GPU))
        return {
            Basis.TRAINED: is_known & ~new_variant & ~new_gpu,
            Basis.NEW_VARIANT: new_variant,
            Basis.NEW_GPU: new_gpu,
            Basis.NEW_WORKLOAD: ~is_known,
        }


class Estimator(Struct, frozen=True):
    regressor: Regressor
    recent: Recent
    counts: np.ndarray
    noise: np.ndarray
    ranges: np.ndarray
    """For each term, the least and the most that runs have had, and its unit in natural logarithms."""

    @classmethod
    def fit(cls, past: Past, recipe: Recipe, vocabulary: Vocabulary) -> Self:
        regressor, terms = Regressor.fit(past, recipe), past.sheet.terms
        counts = np.bincount(past.sheet.labels[~past.is_cut_off].ravel(), minlength=terms.shape[1])
        counts[0] = 0
        least, most = np.full((2, terms.shape[1]), np.nan)
        np.fmin.at(least, terms.indices, terms.data)
        np.fmax.at(most, terms.indices, terms.data)
        ranges = np.array([least, most, vocabulary.deviations])
        counted, residuals = _residuals(regressor, past)
        noise = _DEVIATIONS_IN_A_MEDIAN * medians(np.abs(residuals), counted.labels[:, WORKLOAD], len(counts))
        return cls(regressor, Recent.of(counted, residuals), counts, noise, ranges)

    def after(self, past: Past) -> Self:
        return structs.replace(self, recent=self.recent.plus(*_residuals(self.regressor, past)))

    def clues(self, sheet: Sheet) -> Clues:
        return Clues(
            self.regressor.predict(sheet),
            sheet.sizes,
            sheet.labels,
            self.regressor.trend.label_effects(sheet),
            self.counts[sheet.labels],
            self.noise[sheet.labels[:, WORKLOAD]],
            self.recent.recall(sheet),
            sheet.vagueness,
            self._reach(sheet),
        )

    def _reach(self, sheet: Sheet) -> Array:
        terms = sheet.terms
        least, most, unit = self.ranges[:, terms.indices]
        reach = np.zeros(len(sheet))
        rows = np.repeat(np.arange(len(sheet)), np.diff(terms.indptr))
        np.fmax.at(reach, rows, np.maximum(least - terms.data, terms.data - most) * unit)
        return reach


def _residuals(regressor: Regressor, past: Past) -> tuple[Sheet, Array]:
    estimates = regressor.predict(past.sheet)
    counted = past.counts_against(estimates)
    return past.sheet[counted], (past.log_seconds - estimates)[counted]
