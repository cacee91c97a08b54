"""From errors on runs that a model had not seen to a coefficient for any risk."""

import math
from bisect import bisect_left, bisect_right
from operator import neg
from typing import Self

import numpy as np
from msgspec import Struct

from predictor.numpy_helpers import Array, Mask

_PRIOR_WEIGHT = 2
_KEPT_WORST, _KEPT_OTHERS = 1000, 2000
USUAL_SPREADS, _SURPRISE_UNIT = 6, 0.25


def to_score(error: Array | float, spread: Array | float) -> Array:
    """In spreads, and beyond a few of those in a fixed unit.

    A steady job that once takes twice as long is off by a hundred spreads. Others should allow for a factor of two, and
    not for a hundred spreads of their own.
    """
    usual = np.clip(error, -USUAL_SPREADS * spread, USUAL_SPREADS * spread)
    return np.asarray(usual / spread + (error - usual) / _SURPRISE_UNIT)


def to_error(score: float, spread: float) -> float:
    usual = max(-USUAL_SPREADS, min(score, USUAL_SPREADS))
    return usual * spread + (score - usual) * _SURPRISE_UNIT


class Errors(Struct, frozen=True):
    """Conformal scores in ascending order, with an exponential tail for risks too small for their number."""

    scores: list[float]
    risks: list[float]
    """The chance that a new run scores more than each."""
    tail: float

    @classmethod
    def of(cls, scores: Array, prior: float, is_cut_off: Mask | None = None, weights: Array | None = None) -> Self:
        """Kaplan and Meier's estimate, with one more run above all others.

        `prior` is the size of error to assume while there are few scores. The latest run's weight is about 1.
        """
        if not len(scores):
            return cls([], [], prior)
        is_cut_off = np.zeros(len(scores), bool) if is_cut_off is None else is_cut_off
        weights = np.ones(len(scores)) if weights is None else weights
        # One score of the assumed size, so that a few lucky runs cannot pull the bound below the estimate.
        scores, is_cut_off, weights = np.append(scores, prior), np.append(is_cut_off, False), np.append(weights, 1)
        order = np.lexsort((is_cut_off, scores))
        still_running = 1 + np.cumsum(weights[order][::-1])[::-1]
        risks = np.cumprod(1 - (weights * ~is_cut_off)[order] / still_running)
        full = scores[~is_cut_off]
        spread = float(np.abs(full - np.median(full)).sum())
        ranks = np.arange(len(scores))[::-1]
        kept = (ranks < _KEPT_WORST) | (ranks % math.ceil(len(scores) / _KEPT_OTHERS) == 0)
        tail = (prior * _PRIOR_WEIGHT + spread) / (_PRIOR_WEIGHT + len(full))
        return cls(scores[order][kept].tolist(), risks[kept].tolist(), tail)

    def bound(self, risk: float) -> float:
        """The score that a new run exceeds with probability `risk` at most."""
        rank = bisect_left(self.risks, -risk * (1 + 1e-9), key=neg)
        if rank < len(self.scores):
            return self.scores[rank]
        worst, beyond = self._last()
        return worst + self.tail * math.log(beyond / risk)

    def chance(self, score: float) -> float:
        """The probability that a new run scores no more than this. The inverse of `bound`."""
        worst, beyond = self._last()
        if score > worst:
            return 1 - beyond * math.exp((worst - score) / self.tail)
        rank = bisect_right(self.scores, score + 1e-9)
        return 1 - self.risks[rank - 1] if rank else 0

    def _last(self) -> tuple[float, float]:
        return (self.scores[-1], self.risks[-1]) if self.scores else (0, 1)
