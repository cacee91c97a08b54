"""A ridge regression on log features. Trees cannot extrapolate to more work or a faster GPU; this can."""

from typing import Self

import numpy as np
from msgspec import Struct

from predictor.arrays import Array
from predictor.features import USER, WORKLOAD, Sheet

# A workload's own level is trusted from its first run: pulling it towards unrelated workloads would only add error.
# That one person's runs are slower than another's takes more showing.
_PENALTY, _WORKLOAD_PENALTY, _USER_PENALTY = 1.0, 0.01, 3.0


class Trend(Struct, frozen=True):
    level: float
    weights: np.ndarray

    @classmethod
    def fit(cls, sheet: Sheet, log_seconds: Array) -> Self:
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        target = log_seconds - sheet.assumed
        level = float(target.mean())
        penalties = np.full(sheet.terms.shape[1], _PENALTY)
        penalties[sheet.labels[:, WORKLOAD]] = _WORKLOAD_PENALTY
        penalties[sheet.labels[:, USER]] = _USER_PENALTY
        system = (sheet.terms.T @ sheet.terms + sparse.diags(penalties)).tocsc()
        return cls(level, spsolve(system, sheet.terms.T @ (target - level), permc_spec="MMD_AT_PLUS_A"))

    def predict(self, sheet: Sheet) -> Array:
        return np.asarray(self.level + sheet.assumed + sheet.terms @ self.weights)

    def label_effects(self, sheet: Sheet) -> Array:
        """How much each of a job's labels slows it down: labels as numbers that a tree can split on."""
        return self.weights[sheet.labels]
