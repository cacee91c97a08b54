"""A ridge regression on log features. Trees cannot extrapolate to more work or a faster GPU; this can."""

from typing import Self

import numpy as np
from msgspec import Struct

from predictor.features import SETTING, USER, WORKLOAD, Sheet
from predictor.numpy_helpers import Array, Mask, medians

# A workload's own level is trusted from its first run: pulling it towards unrelated workloads would only add error.
# That one person's runs are slower than another's takes more showing.
_PENALTY, _WORKLOAD_PENALTY, _USER_PENALTY = 1.0, 0.01, 3.0
_FREAK_FACTOR, _FREAK_DEVIATIONS, _FREAK_SHARE, _MIN_GROUP = 10, 8, 0.03, 5


class Trend(Struct, frozen=True):
    level: float
    weights: np.ndarray

    @classmethod
    def fit(cls, sheet: Sheet, log_seconds: Array) -> Self:
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        usual = ~_freaks(log_seconds - sheet.assumed, sheet.kinships[:, SETTING])
        sheet, target = sheet[usual], (log_seconds - sheet.assumed)[usual]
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


def _freaks(values: Array, keys: Array) -> Mask:
    """Lone runs that lie far from all others with their key. One is enough to turn a slope."""
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    distances = np.abs(values - medians(values, groups)[groups])
    is_far = distances > np.maximum(np.log(_FREAK_FACTOR), _FREAK_DEVIATIONS * medians(distances, groups)[groups])
    are_few = (np.bincount(groups, is_far) <= np.maximum(1, sizes * _FREAK_SHARE)) & (sizes >= _MIN_GROUP)
    return np.asarray(is_far & are_few[groups])
