"""The paper's method, its three baselines and its ablations. Each is fitted once, on hours before the tested ones."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputide.core.units import HOUR
from predictor.demand.envelope import Envelope
from predictor.demand.series import HOURS_PER_DAY, HOURS_PER_WEEK, Series, lagged
from predictor.numpy_helpers import Array

_WARM_UP_HOURS = HOURS_PER_WEEK
_LAG_HOURS = (1, 6, HOURS_PER_DAY, HOURS_PER_WEEK)
_PERIOD_HOURS = (HOURS_PER_DAY, HOURS_PER_WEEK)
# The training block and the calibration block end at these shares of the hours after the warm-up.
_TRAINING_END_SHARE = 0.6
_CALIBRATION_END_SHARE = 0.8
_RIDGE_PENALTY = 1
_NEARLY_ZERO = 1e-9


class Blocks(NamedTuple):
    """Three consecutive ranges of hours."""

    training: slice
    calibration: slice
    test: slice


def split_blocks(series: Series) -> Blocks:
    usable_hours = len(series) - _WARM_UP_HOURS
    training_end = _WARM_UP_HOURS + int(usable_hours * _TRAINING_END_SHARE)
    calibration_end = _WARM_UP_HOURS + int(usable_hours * _CALIBRATION_END_SHARE)
    return Blocks(
        training=slice(_WARM_UP_HOURS, training_end),
        calibration=slice(training_end, calibration_end),
        test=slice(calibration_end, len(series)),
    )


def conservative(series: Series, risk: float, horizon: int) -> Envelope:
    """Keep the whole capacity in every hour."""
    return Envelope(np.tile(series.capacity, (len(series), 1)), fallbacks={})


def average(series: Series, risk: float, horizon: int) -> Envelope:
    """Keep the mean demand of the last known day."""
    daily_means = _trailing_windows(series.demand, HOURS_PER_DAY).mean(axis=2)
    return Envelope(lagged(daily_means, horizon), fallbacks={})


def quantile(series: Series, risk: float, horizon: int) -> Envelope:
    """Fit a linear quantile regression for each resource, solved as the dual of its linear program."""
    from scipy.optimize import linprog

    features = _features(series, horizon)
    training = split_blocks(series).training
    peaks = series.demand.max(axis=0).clip(_NEARLY_ZERO)
    targets = (series.demand / peaks)[training]
    zeros = np.zeros(features.shape[1])
    weights = []
    for target in targets.T:
        solution = linprog(-target, A_eq=features[training].T, b_eq=zeros, bounds=(-risk, 1 - risk))
        weights.append(-solution.eqlin.marginals)
    bounds = features @ np.array(weights).T * peaks
    return Envelope(bounds.clip(0), fallbacks={})


def conformal(
    series: Series, risk: float, horizon: int, *, joint: bool = True, calendar: bool = True, arrivals: bool = True
) -> Envelope:
    """Fit a ridge regression, and add a quantile of its worst resource's error in the calibration block."""
    features = _features(series, horizon, calendar=calendar, arrivals=arrivals)
    shares = series.demand / series.scale
    blocks = split_blocks(series)

    penalties = np.full(features.shape[1], _RIDGE_PENALTY)
    penalties[0] = 0  # The constant is not penalised.
    known = features[blocks.training]
    weights = np.linalg.solve(known.T @ known + np.diag(penalties), known.T @ shares[blocks.training])
    middles = features @ weights

    errors = (shares - middles)[blocks.calibration]
    if joint:
        errors = errors.max(axis=1, keepdims=True)
    scores = np.sort(errors, axis=0)
    rank = min(math.ceil((len(scores) + 1) * (1 - risk)), len(scores))
    bounds = (middles + scores[rank - 1]) * series.scale
    return Envelope(bounds.clip(0), fallbacks={})


def _trailing_windows(table: Array, hours: int) -> Array:
    """Add a last axis with the `hours` up to each row. Hours before the first row repeat it."""
    padded = np.pad(table, ((hours - 1, 0), (0, 0)), mode="edge")
    return sliding_window_view(padded, hours, axis=0)


def _features(series: Series, horizon: int, *, calendar: bool = True, arrivals: bool = True) -> Array:
    """Return a constant column, followed by columns that are standardised on the training block."""
    windows = [_trailing_windows(series.demand, hours) for hours in _PERIOD_HOURS]
    past = [lagged(series.demand, lag - 1) for lag in _LAG_HOURS]
    past += [window.mean(axis=2) for window in windows]
    past += [window.max(axis=2) for window in windows]
    if arrivals:
        past.append(series.arrivals)
        past.append(_trailing_windows(series.arrivals, HOURS_PER_DAY).mean(axis=2))
    columns = [lagged(np.hstack(past), horizon)]
    if calendar:
        hours = series.start / HOUR + np.arange(len(series))
        angles = 2 * np.pi * hours[:, None] / _PERIOD_HOURS
        columns += [np.sin(angles), np.cos(angles)]
    table = np.hstack(columns)

    known = table[split_blocks(series).training]
    deviations = known.std(axis=0)
    varies = deviations > _NEARLY_ZERO
    standardised = (table - known.mean(axis=0))[:, varies] / deviations[varies]
    return np.column_stack([np.ones(len(series)), standardised])
