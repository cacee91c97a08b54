"""What trials teach about one basis: which way an estimate errs, and by how much."""

from collections import Counter
from typing import Self

import numpy as np
from msgspec import Struct, structs

from predictor.boosters import Growth, Trees
from predictor.calibration import USUAL_SPREADS, Errors, to_score
from predictor.estimator import Clues
from predictor.features import USER, WORKLOAD
from predictor.holdout import Trials
from predictor.numpy_helpers import Array
from predictor.prediction import Basis
from predictor.recent import COUNT, DEVIATION, LAST, MEAN

MIN_ROWS_FOR_TREES = 200

# The typical error in log seconds to assume before any has been measured.
_PRIORS = {Basis.TRAINED: 0.25, Basis.NEW_VARIANT: 0.5, Basis.NEW_GPU: 0.5, Basis.NEW_WORKLOAD: 1.0}
# These are learned from a handful of variants or cards, so a size of error is only half believed, and nothing that
# could name one of them is looked at.
_FROM_FEW_GROUPS = (Basis.NEW_VARIANT, Basis.NEW_GPU)
_GROWTH = Growth(150, learning_rate=0.04, leaves=8, leaf_rows=50, feature_share=0.2, is_scale=True)
_FOLDS = 4
_PRIOR_LEAN, _PRIOR_LEAN_WEIGHT = 0.2, 100
_SMALLEST_ERROR = 0.05
# A reservation is about the long runs, so those count for more than short ones, and large errors than small ones.
_SHORT_RUN_WEIGHT, _EMPHASIS = 0.5, 1.5
_LEAST_SPREAD, _UNCLIPPED_SHARE = 0.4, 0.99
_RULE_SHARE, _RECENT_SHARE = 0.8, 0.6
_SPREAD_BY_REACH, _MAX_REACH = 0.1, 3
_MIN_HALF_LIFE_RUNS, _LEAST_SEEN_SHARE = 500, 0.2
_MIN_OWN_SCORES, _MAX_OWN_WORKLOADS = 100, 40


class Shape(Struct, frozen=True):
    """The middle and the width of a job's distribution, in log seconds."""

    basis: Basis
    lean: np.ndarray | None = None
    """How much of the latest similar runs' residuals to expect again."""
    trees: Trees | None = None
    usual_spread: float = 1

    @classmethod
    def fit(cls, basis: Basis, trials: Trials, library: str | None) -> Self:
        """Without a `library`, the width comes from a rule."""
        trials = trials[~trials.is_cut_off | (trials.errors > 0)]
        shape = cls(basis, None if basis in _FROM_FEW_GROUPS else _lean(_residuals(trials.clues), trials.errors))
        if library is None or not len(trials):
            return shape
        left = trials.errors - shape.shifts(trials.clues)
        sizes = np.abs(left) if basis in _FROM_FEW_GROUPS else np.maximum(left, -_SHORT_RUN_WEIGHT * left)
        sizes = np.minimum(sizes, np.quantile(sizes, _UNCLIPPED_SHARE))  # or a few would set everyone's width
        usual = max(float(sizes.mean()), 1e-3)
        trees = Trees.fit(library, shape._features(trials.clues), (sizes / usual + _LEAST_SPREAD) ** _EMPHASIS, _GROWTH)
        return cls(basis, shape.lean, trees, usual)

    def shifts(self, clues: Clues) -> Array:
        return np.zeros(len(clues)) if self.lean is None else _residuals(clues) @ self.lean

    def spreads(self, clues: Clues) -> Array:
        workload, prior = clues.recalled[:, -1], _PRIORS[self.basis]
        spreads = np.full(len(clues), prior)
        if self.basis is Basis.TRAINED:
            spreads = np.hypot(
                np.maximum(clues.noise, _RECENT_SHARE * workload[:, DEVIATION]),
                prior / np.sqrt(np.maximum(workload[:, COUNT], 1)),
            )
        if self.trees:
            belief = 0.5 if self.basis in _FROM_FEW_GROUPS else 1
            learned = self.usual_spread * self.trees.predict(self._features(clues)) ** (belief / _EMPHASIS)
            # The trees know little of a workload that has only just begun to run.
            spreads = np.maximum(learned, _RULE_SHARE * spreads) if self.basis is Basis.TRAINED else learned
        parts = [spreads, _SPREAD_BY_REACH * np.minimum(clues.reach, _MAX_REACH), clues.vagueness]
        return np.asarray(np.linalg.norm(parts, axis=0))

    def scores(self, clues: Clues, errors: Array) -> Array:
        return to_score(errors - self.shifts(clues), self.spreads(clues))

    def _features(self, clues: Clues) -> Array:
        if self.basis in _FROM_FEW_GROUPS:
            return np.hstack([clues.sizes, clues.labels[:, USER:]])
        recalled = clues.recalled.reshape(len(clues), -1)
        own = [clues.estimates, self.shifts(clues)]
        return np.column_stack([clues.sizes, clues.effects, clues.counts[:, : USER + 1], recalled, *own])


class Margin(Struct, frozen=True):
    shape: Shape
    errors: Errors
    own_errors: dict[int, Errors] = {}
    """By label. Where surprises are common, a workload with enough runs answers only for its own."""

    @classmethod
    def fit(cls, basis: Basis, trials: Trials, library: str) -> Self:
        """Each run is scored by a shape that was fitted without it."""
        folds, scores = trials.folds % _FOLDS, np.empty(len(trials))
        fewest = len(trials) - np.bincount(folds).max(initial=0)
        booster = library if fewest >= MIN_ROWS_FOR_TREES else None
        shape = Shape.fit(basis, trials, booster)
        for fold in np.unique(folds):
            held, others = trials[folds == fold], Shape.fit(basis, trials[folds != fold], booster)
            others = structs.replace(others, usual_spread=shape.usual_spread)  # so that all scores have one unit
            scores[folds == fold] = others.scores(held.clues, held.errors)
        if basis is not Basis.TRAINED:
            return cls(shape, Errors.of(scores, 1, trials.is_cut_off))
        errors, workloads = _weighted(scores, trials), trials.clues.labels[:, WORKLOAD]
        own = {
            label: _weighted(scores[workloads == label], trials[workloads == label])
            for label, count in Counter(workloads.tolist()).most_common(_MAX_OWN_WORKLOADS)
            if count >= _MIN_OWN_SCORES and errors.bound(0.01) > USUAL_SPREADS
        }
        return cls(shape, errors, own)


def _weighted(scores: Array, trials: Trials) -> Errors:
    """Later trials count for more, since they had more history, as the real model has.

    So do long runs. Of those that were submitted lately, only the short ones have ended yet, so each long one stands
    for others that are still running.
    """
    weights = 0.5 ** (np.arange(len(scores))[::-1] / max(len(scores) / 4, _MIN_HALF_LIFE_RUNS))
    if len(scores):
        last_chances = trials.ended_at.max() - (trials.ended_at - trials.submitted_at)
        shares = np.cumsum([0, *weights]) / weights.sum()
        weights /= np.maximum(shares[np.searchsorted(trials.submitted_at, last_chances, "right")], _LEAST_SEEN_SHARE)
    return Errors.of(scores, 1, trials.is_cut_off, weights)


def _residuals(clues: Clues) -> Array:
    """First those of the closest kinship that has any runs, and then those of the others."""
    has_runs = clues.recalled[..., COUNT] > 0
    is_closest = (has_runs.cumsum(axis=1) == 1)[..., None]
    residuals = clues.recalled[..., [LAST, MEAN]]
    both = np.stack([residuals * is_closest, residuals * ~is_closest], axis=1)
    return both.reshape(len(clues), np.prod(both.shape[1:]))


def _lean(residuals: Array, errors: Array) -> Array:
    """Least absolute errors, by reweighting. None is negative: slow runs are never a reason to expect a fast one."""
    from scipy.optimize import nnls

    prior = np.repeat([_PRIOR_LEAN, 0], residuals.shape[1] // 2)
    lean = prior
    for _ in range(8):
        weighted = residuals.T / np.maximum(np.abs(errors - residuals @ lean), _SMALLEST_ERROR)
        root = np.linalg.cholesky(weighted @ residuals + _PRIOR_LEAN_WEIGHT * np.eye(len(prior)))
        lean, _ = nnls(root.T, np.linalg.solve(root, weighted @ errors + _PRIOR_LEAN_WEIGHT * prior), maxiter=1000)
    return lean
