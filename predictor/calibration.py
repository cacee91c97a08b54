"""Turning a model's errors on runs that it had not seen into a margin for any risk.

An error is how much longer a run took than its estimate, in log seconds. A job's spread is the size of error to expect
of it. A score is an error in units of the spread, so that the scores of different jobs can be pooled.
"""

import math
from bisect import bisect_left, bisect_right
from operator import neg
from typing import Self

import numpy as np
from msgspec import Struct

from predictor.numpy_helpers import Array, Mask

USUAL_SPREADS = 6
"""An error of more than this many spreads is a surprise."""

_SURPRISE_UNIT_LOG_SECONDS = 0.25
_PRIOR_WEIGHT_RUNS = 2
# To keep a stored model small, all of the highest scores are kept, but only an even sample of the others.
_KEPT_HIGHEST_SCORES = 1000
_KEPT_OTHER_SCORES = 2000
_ROUNDING = 1e-9


def to_score(error: Array | float, spread: Array | float) -> Array:
    """Measure an error in spreads, and any part of it beyond the usual spreads in a fixed unit.

    A steady job that once takes twice as long is off by a hundred spreads. Other jobs should then allow for a factor of
    two, and not for a hundred spreads of their own.
    """
    usual_part = np.clip(error, -USUAL_SPREADS * spread, USUAL_SPREADS * spread)
    surprising_part = error - usual_part
    return np.asarray(usual_part / spread + surprising_part / _SURPRISE_UNIT_LOG_SECONDS)


def to_error(score: float, spread: float) -> float:
    """Turn a score back into an error. This is the inverse of `to_score`."""
    usual_part = max(-USUAL_SPREADS, min(score, USUAL_SPREADS))
    surprising_part = score - usual_part
    return usual_part * spread + surprising_part * _SURPRISE_UNIT_LOG_SECONDS


class Errors(Struct, frozen=True):
    """Conformal scores in ascending order, with an exponential tail for risks that are too small for their number."""

    scores: list[float]
    risks: list[float]
    """For each score, the chance that a new run scores more."""
    tail: float
    """The scale of the exponential tail."""

    @classmethod
    def of(cls, scores: Array, prior: float, is_cut_off: Mask | None = None, weights: Array | None = None) -> Self:
        """Estimate the scores' distribution by Kaplan and Meier's method, with one more run above all others.

        `prior` is the size of score to assume while there are few. The latest run's weight should be about 1.
        """
        if not len(scores):
            return cls([], [], prior)
        if is_cut_off is None:
            is_cut_off = np.zeros(len(scores), bool)
        if weights is None:
            weights = np.ones(len(scores))
        # One score of the assumed size is added, so that a few lucky runs cannot pull the bound below the estimate.
        scores = np.append(scores, prior)
        is_cut_off = np.append(is_cut_off, False)
        weights = np.append(weights, 1)

        order = np.lexsort((is_cut_off, scores))
        weight_still_running = 1 + np.cumsum(weights[order][::-1])[::-1]
        weight_finishing = np.where(is_cut_off, 0, weights)[order]
        risks = np.cumprod(1 - weight_finishing / weight_still_running)

        finished_scores = scores[~is_cut_off]
        total_deviation = float(np.abs(finished_scores - np.median(finished_scores)).sum())
        tail = (prior * _PRIOR_WEIGHT_RUNS + total_deviation) / (_PRIOR_WEIGHT_RUNS + len(finished_scores))

        ranks_from_highest = np.arange(len(scores))[::-1]
        sampling_step = math.ceil(len(scores) / _KEPT_OTHER_SCORES)
        is_kept = (ranks_from_highest < _KEPT_HIGHEST_SCORES) | (ranks_from_highest % sampling_step == 0)
        return cls(scores[order][is_kept].tolist(), risks[is_kept].tolist(), tail)

    def bound(self, risk: float) -> float:
        """Return the score that a new run exceeds with probability `risk` at most."""
        # The risks descend, so they are negated for the bisection.
        position = bisect_left(self.risks, -risk * (1 + _ROUNDING), key=neg)
        if position < len(self.scores):
            return self.scores[position]
        highest_score, risk_beyond = self._start_of_tail()
        return highest_score + self.tail * math.log(risk_beyond / risk)

    def chance(self, score: float) -> float:
        """Return the probability that a new run scores no more than this. This is the inverse of `bound`."""
        highest_score, risk_beyond = self._start_of_tail()
        if score > highest_score:
            return 1 - risk_beyond * math.exp((highest_score - score) / self.tail)
        position = bisect_right(self.scores, score + _ROUNDING)
        return 1 - self.risks[position - 1] if position else 0

    def _start_of_tail(self) -> tuple[float, float]:
        """Return the highest score, and the risk of exceeding it."""
        if not self.scores:
            return 0, 1
        return self.scores[-1], self.risks[-1]
