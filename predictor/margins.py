"""What held-out runs teach about one basis: which way an estimate errs, and by how much."""

from collections import Counter
from typing import Self

import numpy as np
from msgspec import Struct, field, structs

from predictor.boosters import Trees, TreeSettings
from predictor.calibration import USUAL_SPREADS, Errors, to_score
from predictor.estimator import Evidence
from predictor.features import USER, WORKLOAD
from predictor.holdout import TestedRuns
from predictor.numpy_helpers import Array
from predictor.prediction import Basis
from predictor.recent import COUNT, DEVIATION, LAST, MEAN

MIN_ROWS_FOR_TREES = 200

_FOLDS = 4

# These bases are learned from a handful of variants or cards. So a learned size of error is only half believed, and no
# input is used that could identify one of them.
_BASES_FROM_FEW_GROUPS = (Basis.NEW_VARIANT, Basis.NEW_GPU)
_BELIEF_FROM_FEW_GROUPS = 0.5

# The shift of an estimate
_PRIOR_RECENT_ERROR_WEIGHT = 0.2
_PRIOR_STRENGTH = 100
_SMALLEST_ERROR_LOG_SECONDS = 0.05
_REWEIGHTING_ROUNDS = 8

# The spread by rule. A prior spread is the typical error, in log seconds, to assume before any has been measured.
_PRIOR_SPREADS = {Basis.TRAINED: 0.25, Basis.NEW_VARIANT: 0.5, Basis.NEW_GPU: 0.5, Basis.NEW_WORKLOAD: 1.0}
_RECENT_DEVIATION_SHARE = 0.6
_SPREAD_PER_EXTRAPOLATION = 0.1
_MAX_EXTRAPOLATION = 3

# The spread by trees. A reservation is about the long runs, so those count for more than short ones, and large errors
# count for more than small ones.
_TREE_SETTINGS = TreeSettings(
    rounds=150, learning_rate=0.04, leaves=8, leaf_rows=50, feature_share=0.2, is_multiplicative=True
)
_SHORT_RUN_WEIGHT = 0.5
_EMPHASIS_EXPONENT = 1.5
_UNCLIPPED_SHARE = 0.99
_LEAST_RELATIVE_SPREAD = 0.4
_LEAST_USUAL_SPREAD = 1e-3
_LEAST_SHARE_OF_RULE = 0.8

# The distribution of scores
_PRIOR_SCORE = 1
_HALF_LIVES_IN_HISTORY = 4
_MIN_HALF_LIFE_RUNS = 500
_LEAST_ENDED_SHARE = 0.2
_COMMON_SURPRISE_RISK = 0.01
_MIN_OWN_SCORES = 100
_MAX_WORKLOADS_WITH_OWN_SCORES = 40


class ErrorShape(Struct, frozen=True):
    """Predicts the middle (the shift) and the width (the spread) of a job's error, in log seconds."""

    basis: Basis
    recent_error_weights: np.ndarray | None = field(default=None, name="lean")
    """How much of the latest similar runs' residuals to expect again."""
    trees: Trees | None = None
    usual_spread: float = 1

    @classmethod
    def fit(cls, basis: Basis, tested: TestedRuns, library: str | None) -> Self:
        """Fit the shift and the spread. Without a `library`, there are no trees, and the spread comes from a rule."""
        tested = tested[~tested.is_cut_off | (tested.errors > 0)]
        weights = None
        if basis not in _BASES_FROM_FEW_GROUPS:
            weights = _fit_recent_error_weights(_recent_residuals(tested.evidence), tested.errors)
        shape = cls(basis, weights)
        if library is None or not len(tested):
            return shape

        errors = tested.errors - shape.shifts(tested.evidence)
        if basis in _BASES_FROM_FEW_GROUPS:
            error_sizes = np.abs(errors)
        else:
            error_sizes = np.maximum(errors, -_SHORT_RUN_WEIGHT * errors)
        # The largest errors are clipped. Otherwise a few of them would set everyone's spread.
        error_sizes = np.minimum(error_sizes, np.quantile(error_sizes, _UNCLIPPED_SHARE))
        usual_spread = max(float(error_sizes.mean()), _LEAST_USUAL_SPREAD)
        target = (error_sizes / usual_spread + _LEAST_RELATIVE_SPREAD) ** _EMPHASIS_EXPONENT
        trees = Trees.fit(library, shape._tree_inputs(tested.evidence), target, _TREE_SETTINGS)
        return cls(basis, weights, trees, usual_spread)

    def shifts(self, evidence: Evidence) -> Array:
        if self.recent_error_weights is None:
            return np.zeros(len(evidence))
        return np.asarray(_recent_residuals(evidence) @ self.recent_error_weights)

    def spreads(self, evidence: Evidence) -> Array:
        spreads = self._spreads_by_rule(evidence)
        if self.trees:
            belief = _BELIEF_FROM_FEW_GROUPS if self.basis in _BASES_FROM_FEW_GROUPS else 1
            predicted = self.trees.predict(self._tree_inputs(evidence))
            learned = self.usual_spread * predicted ** (belief / _EMPHASIS_EXPONENT)
            # The trees know little of a workload that has only just begun to run, so the rule sets a floor.
            spreads = np.maximum(learned, _LEAST_SHARE_OF_RULE * spreads) if self.basis is Basis.TRAINED else learned
        from_extrapolation = _SPREAD_PER_EXTRAPOLATION * np.minimum(evidence.extrapolation, _MAX_EXTRAPOLATION)
        independent_parts = [spreads, from_extrapolation, evidence.unknown_work_spread]
        return np.asarray(np.linalg.norm(independent_parts, axis=0))

    def scores(self, evidence: Evidence, errors: Array) -> Array:
        return to_score(errors - self.shifts(evidence), self.spreads(evidence))

    def _spreads_by_rule(self, evidence: Evidence) -> Array:
        prior = _PRIOR_SPREADS[self.basis]
        if self.basis is not Basis.TRAINED:
            return np.full(len(evidence), prior)
        # The last and loosest kind of similarity is the whole workload.
        in_workload = evidence.recent_errors[:, -1]
        measured = np.maximum(evidence.noise, _RECENT_DEVIATION_SHARE * in_workload[:, DEVIATION])
        fading_prior = prior / np.sqrt(np.maximum(in_workload[:, COUNT], 1))
        return np.asarray(np.hypot(measured, fading_prior))

    def _tree_inputs(self, evidence: Evidence) -> Array:
        if self.basis in _BASES_FROM_FEW_GROUPS:
            return np.hstack([evidence.sizes, evidence.labels[:, USER:]])
        return np.column_stack(
            [
                evidence.sizes,
                evidence.label_effects,
                evidence.label_counts[:, : USER + 1],
                evidence.recent_errors.reshape(len(evidence), -1),
                evidence.estimates,
                self.shifts(evidence),
            ]
        )


class Margin(Struct, frozen=True):
    """All that turns an estimate into a distribution, for one basis."""

    shape: ErrorShape
    errors: Errors
    own_errors: dict[int, Errors] = {}
    """By workload's term. Where surprises are common, a workload with enough runs is judged only by its own scores."""

    @classmethod
    def fit(cls, basis: Basis, tested: TestedRuns, library: str) -> Self:
        folds = tested.folds % _FOLDS
        fewest_training_rows = len(tested) - np.bincount(folds).max(initial=0)
        tree_library = library if fewest_training_rows >= MIN_ROWS_FOR_TREES else None
        shape = ErrorShape.fit(basis, tested, tree_library)

        # Each run is scored by a shape that was fitted without it.
        scores = np.empty(len(tested))
        for fold in np.unique(folds):
            held_out = tested[folds == fold]
            fold_shape = ErrorShape.fit(basis, tested[folds != fold], tree_library)
            # Every fold uses the same usual spread, so that all scores have one unit.
            fold_shape = structs.replace(fold_shape, usual_spread=shape.usual_spread)
            scores[folds == fold] = fold_shape.scores(held_out.evidence, held_out.errors)

        if basis is not Basis.TRAINED:
            return cls(shape, Errors.of(scores, _PRIOR_SCORE, tested.is_cut_off))
        errors = _weighted_errors(scores, tested)
        are_surprises_common = errors.bound(_COMMON_SURPRISE_RISK) > USUAL_SPREADS
        own_errors = _errors_by_workload(scores, tested) if are_surprises_common else {}
        return cls(shape, errors, own_errors)


def _errors_by_workload(scores: Array, tested: TestedRuns) -> dict[int, Errors]:
    workloads = tested.evidence.labels[:, WORKLOAD]
    errors = {}
    for workload, count in Counter(workloads.tolist()).most_common(_MAX_WORKLOADS_WITH_OWN_SCORES):
        if count >= _MIN_OWN_SCORES:
            rows = workloads == workload
            errors[workload] = _weighted_errors(scores[rows], tested[rows])
    return errors


def _weighted_errors(scores: Array, tested: TestedRuns) -> Errors:
    """Estimate the distribution of scores, giving more weight to later runs and to long runs.

    Later runs had more history, as the real model has. Of the runs that were submitted lately, only the short ones
    have ended yet, so each long run stands for others that are still running.
    """
    ages_in_runs = np.arange(len(scores))[::-1]
    half_life_runs = max(len(scores) / _HALF_LIVES_IN_HISTORY, _MIN_HALF_LIFE_RUNS)
    weights = 0.5 ** (ages_in_runs / half_life_runs)
    if len(scores):
        # For each run, find the share of all weight that was submitted early enough for a run as long to have ended.
        turnarounds = tested.ended_at - tested.submitted_at
        latest_submissions = tested.ended_at.max() - turnarounds
        cumulative_shares = np.cumsum([0, *weights]) / weights.sum()
        ended_shares = cumulative_shares[np.searchsorted(tested.submitted_at, latest_submissions, "right")]
        weights /= np.maximum(ended_shares, _LEAST_ENDED_SHARE)
    return Errors.of(scores, _PRIOR_SCORE, tested.is_cut_off, weights)


def _recent_residuals(evidence: Evidence) -> Array:
    """Return the last and the mean residual of similar runs, as one row for each job.

    The row's first half is for the closest kind of similarity that has any runs, and its second half for the others.
    """
    has_runs = evidence.recent_errors[..., COUNT] > 0
    is_closest = (has_runs.cumsum(axis=1) == 1)[..., None]
    residuals = evidence.recent_errors[..., [LAST, MEAN]]
    halves = np.stack([residuals * is_closest, residuals * ~is_closest], axis=1)
    row_length = np.prod(halves.shape[1:])
    return halves.reshape(len(evidence), row_length)


def _fit_recent_error_weights(residuals: Array, errors: Array) -> Array:
    """Find the weights with the least absolute error, by reweighted least squares that is pulled towards a prior.

    No weight is negative, because slow runs are never a reason to expect a fast one.
    """
    from scipy.optimize import nnls

    half_length = residuals.shape[1] // 2
    prior = np.repeat([_PRIOR_RECENT_ERROR_WEIGHT, 0], half_length)
    weights = prior
    for _ in range(_REWEIGHTING_ROUNDS):
        misfits = np.maximum(np.abs(errors - residuals @ weights), _SMALLEST_ERROR_LOG_SECONDS)
        reweighted = residuals.T / misfits
        normal_matrix = reweighted @ residuals + _PRIOR_STRENGTH * np.eye(len(prior))
        normal_target = reweighted @ errors + _PRIOR_STRENGTH * prior
        # The Cholesky factor turns the normal equations into a small least-squares problem with the same solution.
        factor = np.linalg.cholesky(normal_matrix)
        weights, _ = nnls(factor.T, np.linalg.solve(factor, normal_target), maxiter=1000)
    return weights
