"""A ridge regression on log features. Unlike trees, it can extrapolate to more work or a faster GPU."""

from typing import Self

import numpy as np
from msgspec import Struct

from predictor.features import SAME_VARIANT_AND_GPU, USER, WORKLOAD, FeatureTable
from predictor.numpy_helpers import Array, Mask, group_medians

_PENALTY = 1.0
# A workload's own level is trusted from its first run, because pulling it towards unrelated workloads would add error.
_WORKLOAD_PENALTY = 0.01
# It takes more runs to show that one person's runs are slower than another's.
_USER_PENALTY = 3.0

# An outlier is off from its group's median both by this factor and by this many median deviations.
_OUTLIER_FACTOR = 10
_OUTLIER_DEVIATIONS = 8
_MAX_OUTLIER_SHARE = 0.03
_MIN_GROUP_RUNS = 5


class Trend(Struct, frozen=True):
    level: float
    weights: np.ndarray

    @classmethod
    def fit(cls, features: FeatureTable, log_seconds: Array) -> Self:
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        target = log_seconds - features.assumed_effect
        is_outlier = _find_outliers(target, features.similarity_keys[:, SAME_VARIANT_AND_GPU])
        features = features[~is_outlier]
        target = target[~is_outlier]

        terms = features.terms
        penalties = np.full(terms.shape[1], _PENALTY)
        penalties[features.labels[:, WORKLOAD]] = _WORKLOAD_PENALTY
        penalties[features.labels[:, USER]] = _USER_PENALTY
        level = float(target.mean())
        normal_matrix = (terms.T @ terms + sparse.diags(penalties)).tocsc()
        weights = spsolve(normal_matrix, terms.T @ (target - level), permc_spec="MMD_AT_PLUS_A")
        return cls(level, weights)

    def predict(self, features: FeatureTable) -> Array:
        return np.asarray(self.level + features.assumed_effect + features.terms @ self.weights)

    def label_effects(self, features: FeatureTable) -> Array:
        """Return how much each of a job's labels slows it down. This makes labels numbers for trees to split on."""
        return self.weights[features.labels]


def _find_outliers(values: Array, keys: Array) -> Mask:
    """Find lone runs that lie far from all others with the same key. One such run is enough to turn a slope."""
    _, groups, group_sizes = np.unique(keys, return_inverse=True, return_counts=True)
    distances = np.abs(values - group_medians(values, groups)[groups])
    usual_distances = group_medians(distances, groups)[groups]
    is_far = distances > np.maximum(np.log(_OUTLIER_FACTOR), _OUTLIER_DEVIATIONS * usual_distances)
    far_counts = np.bincount(groups, is_far)
    has_few_far_runs = far_counts <= np.maximum(1, group_sizes * _MAX_OUTLIER_SHARE)
    can_have_outliers = has_few_far_runs & (group_sizes >= _MIN_GROUP_RUNS)
    return np.asarray(is_far & can_have_outliers[groups])
