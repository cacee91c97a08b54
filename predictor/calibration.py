"""From errors on runs that a model had not seen to a coefficient for any risk."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from statistics import median
from typing import Self

from msgspec import Struct

_PRIOR_WEIGHT = 2
_MAX_KEPT = 5000


class Errors(Struct, frozen=True):
    """Conformal scores in ascending order, with an exponential tail for risks too small for their number."""

    scores: list[float]
    tail: float

    @classmethod
    def of(cls, scores: Sequence[float], prior: float) -> Self:
        """`prior` is the size of error to assume while there are few scores."""
        ordered = sorted(scores)
        middle = median(ordered) if ordered else 0
        spread = sum(abs(score - middle) for score in ordered)
        tail = (prior * _PRIOR_WEIGHT + spread) / (_PRIOR_WEIGHT + len(ordered))
        step = math.ceil(len(ordered) / _MAX_KEPT) or 1
        return cls(ordered[::-step][::-1], tail)

    def bound(self, risk: float) -> float:
        """The score that a new run exceeds with probability `risk` at most."""
        slots = len(self.scores) + 1
        rank = math.ceil(slots * (1 - risk) - 1e-9)
        if rank < slots:
            return self.scores[max(rank, 1) - 1]
        return self._worst() + self.tail * math.log(1 / (slots * risk))

    def chance(self, score: float) -> float:
        """The probability that a new run scores no more than this. The inverse of `bound`."""
        slots = len(self.scores) + 1
        if score <= self._worst():
            return bisect_right(self.scores, score) / slots
        return 1 - math.exp((self._worst() - score) / self.tail) / slots

    def _worst(self) -> float:
        return self.scores[-1] if self.scores else 0
