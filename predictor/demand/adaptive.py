"""The default: the last known hour, and a margin that follows recent change and its own record.

The level adapts as in Gibbs and Candès's "Adaptive Conformal Inference Under Distribution Shift": each breach widens
the margin and each quiet hour narrows it, so that the long-run rate is the stated one whatever demand does.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from predictor.demand.envelope import Envelope, Fallback, breaches
from predictor.demand.series import RESOURCES, Series, earlier
from predictor.numpy_helpers import Array

MIN_HOURS = 72
_REMEMBERED_HOURS, _WATCHED_HOURS = 4 * 168, 48
_FADES = np.array([[0.3], [0.01]])  # the weight of the last hour's error, in a quick mean and in a slow one
_STEP = 0.2
_AIM = 0.8  # of the risk, so that chance alone seldom takes the rate past it
_ALARM_SIGMAS = 4


class Bound(NamedTuple):
    middle: Array
    spread: Array
    upper: Array
    fallback: Fallback | None


class Margin:
    def __init__(self, risk: float, horizon: int = 1) -> None:
        self._risk, self._horizon, self._level = risk, horizon, _AIM * risk
        self._errors = np.zeros((len(_FADES), len(RESOURCES)))
        self._scores: deque[float] = deque(maxlen=_REMEMBERED_HOURS)
        self._missed: deque[bool] = deque(maxlen=_WATCHED_HOURS)

    def around(self, middle: Array) -> Bound:
        spread = self._errors.sum(axis=0)
        score = max(0, np.quantile(self._scores, 1 - self._level, method="higher")) if self._scores else 0
        return Bound(middle, spread, middle + score * spread, self._fallback())

    def observe(self, given: Bound, demand: Array) -> None:
        """The score is joint: that of the resource which was the furthest off."""
        if len(self._scores) >= MIN_HOURS:
            self._missed.append(bool(breaches(demand, given.upper).any()))
            self._level += _STEP * self._risk * (_AIM * self._risk - self._missed[-1])
            self._level = min(max(self._level, 0), 0.5)
        error, varies = demand - given.middle, given.spread > 1e-9
        self._scores.append(max((error[varies] / given.spread[varies]).tolist(), default=0))
        self._errors += _FADES * (np.abs(error) - self._errors)

    def _fallback(self) -> Fallback | None:
        """Too often is more than chance explains. One jump in demand breaches every bound given before it."""
        if len(self._scores) < MIN_HOURS:
            return Fallback.SHORT_HISTORY
        expected = self._risk * len(self._missed)
        most = max(2 * self._horizon, expected + _ALARM_SIGMAS * math.sqrt(expected * self._horizon))
        return Fallback.BREACHED if sum(self._missed) > most else None


def adaptive(series: Series, risk: float, horizon: int = 1, middles: Array | None = None) -> Envelope:
    """`middles` are another forecast to put the margin around."""
    margin, given = Margin(risk, horizon), list[Bound]()
    for hour, middle in enumerate(earlier(series.demand, horizon) if middles is None else middles):
        if hour >= horizon:
            margin.observe(given[hour - horizon], series.demand[hour - horizon])
        given.append(margin.around(middle))
    fallbacks = {hour: bound.fallback for hour, bound in enumerate(given) if bound.fallback}
    return Envelope(np.array([bound.upper for bound in given]), fallbacks)
