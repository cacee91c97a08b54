"""The default forecast: the last known hour, plus a margin that follows recent change and its own record.

The level adapts as in Gibbs and Candès's "Adaptive Conformal Inference Under Distribution Shift". Each breach widens
the margin and each quiet hour narrows it, so that the long-run rate is the stated one whatever demand does.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from predictor.demand.envelope import Envelope, Fallback, breaches
from predictor.demand.series import HOURS_PER_WEEK, RESOURCES, Series, lagged
from predictor.numpy_helpers import Array

MIN_HOURS = 72
"""How much history it takes before bounds are trusted."""

_REMEMBERED_HOURS = 4 * HOURS_PER_WEEK
_WATCHED_HOURS = 48
# These are the weights of the last hour's error in two moving averages, a quick one and a slow one.
_LAST_ERROR_WEIGHTS = np.array([[0.3], [0.01]])
_LEVEL_STEP = 0.2
_MAX_LEVEL = 0.5
# The margin aims at this share of the risk, so that chance alone seldom takes the rate of breaches past the risk.
_AIMED_SHARE_OF_RISK = 0.8
_ALARM_SIGMAS = 4
_LEAST_SPREAD = 1e-9


class Bound(NamedTuple):
    """The forecast for one hour, with a value for each resource."""

    middle: Array
    spread: Array
    upper: Array
    fallback: Fallback | None


class Margin:
    """A margin that is learned hour by hour. Ask `around` for a bound, and later tell `observe` what the demand was."""

    def __init__(self, risk: float, horizon: int = 1) -> None:
        self._risk = risk
        self._horizon = horizon
        self._level = _AIMED_SHARE_OF_RISK * risk
        """The share of past scores that the margin leaves uncovered."""
        self._mean_errors = np.zeros((len(_LAST_ERROR_WEIGHTS), len(RESOURCES)))
        self._scores: deque[float] = deque(maxlen=_REMEMBERED_HOURS)
        self._was_breached: deque[bool] = deque(maxlen=_WATCHED_HOURS)

    def around(self, middle: Array) -> Bound:
        spread = self._mean_errors.sum(axis=0)
        score = 0.0
        if self._scores:
            score = max(0, float(np.quantile(self._scores, 1 - self._level, method="higher")))
        return Bound(middle, spread, upper=middle + score * spread, fallback=self._fallback())

    def observe(self, bound: Bound, demand: Array) -> None:
        if len(self._scores) >= MIN_HOURS:
            self._adapt_level(is_breached=bool(breaches(demand, bound.upper).any()))
        errors = demand - bound.middle
        varies = bound.spread > _LEAST_SPREAD
        scores = errors[varies] / bound.spread[varies]
        # The hour's score is joint: it is that of the resource which was the furthest off.
        self._scores.append(max(scores.tolist(), default=0))
        self._mean_errors += _LAST_ERROR_WEIGHTS * (np.abs(errors) - self._mean_errors)

    def _adapt_level(self, *, is_breached: bool) -> None:
        self._was_breached.append(is_breached)
        aimed_rate = _AIMED_SHARE_OF_RISK * self._risk
        observed_rate = 1 if is_breached else 0
        level = self._level + _LEVEL_STEP * self._risk * (aimed_rate - observed_rate)
        self._level = min(max(level, 0), _MAX_LEVEL)

    def _fallback(self) -> Fallback | None:
        """Distrust the bounds if there is little history, or if they were breached more than chance explains."""
        if len(self._scores) < MIN_HOURS:
            return Fallback.SHORT_HISTORY
        # One jump in demand breaches every bound that was given before it, so breaches come a horizon at a time.
        expected = self._risk * len(self._was_breached)
        explained_by_chance = expected + _ALARM_SIGMAS * math.sqrt(expected * self._horizon)
        allowed = max(2 * self._horizon, explained_by_chance)
        return Fallback.BREACHED if sum(self._was_breached) > allowed else None


def adaptive(series: Series, risk: float, horizon: int = 1, middles: Array | None = None) -> Envelope:
    """Make an envelope for every hour. The margin goes around `middles`, or by default the last known hour's demand."""
    if middles is None:
        middles = lagged(series.demand, horizon)
    margin = Margin(risk, horizon)
    bounds: list[Bound] = []
    for hour, middle in enumerate(middles):
        last_known_hour = hour - horizon
        if last_known_hour >= 0:
            margin.observe(bounds[last_known_hour], series.demand[last_known_hour])
        bounds.append(margin.around(middle))
    fallbacks = {hour: bound.fallback for hour, bound in enumerate(bounds) if bound.fallback}
    return Envelope(np.array([bound.upper for bound in bounds]), fallbacks)
