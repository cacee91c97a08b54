"""The paper's method, its three baselines and its ablations. They are fitted once, on the hours before the tested."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gputide.core.units import HOUR
from predictor.demand.envelope import Envelope
from predictor.demand.series import Series, earlier
from predictor.numpy_helpers import Array

WARM_UP_HOURS = 168
_LAGS, _WINDOWS = (1, 6, 24, 168), (24, 168)
_TRAINED, _CALIBRATED, _RIDGE = 0.6, 0.8, 1


def blocks(series: Series) -> tuple[slice, slice, slice]:
    """For training, calibration and testing, in that order of time."""
    first, second = (WARM_UP_HOURS + int((len(series) - WARM_UP_HOURS) * share) for share in (_TRAINED, _CALIBRATED))
    return slice(WARM_UP_HOURS, first), slice(first, second), slice(second, len(series))


def conservative(series: Series, risk: float, horizon: int) -> Envelope:
    return Envelope(np.tile(series.capacity, (len(series), 1)), {})


def average(series: Series, risk: float, horizon: int) -> Envelope:
    return Envelope(earlier(_windows(series.demand, 24).mean(axis=2), horizon), {})


def quantile(series: Series, risk: float, horizon: int) -> Envelope:
    """Linear quantile regression for each resource, solved as the dual of its linear program."""
    from scipy.optimize import linprog

    features, trained = _features(series, horizon), blocks(series)[0]
    known, zeros, size = features[trained], np.zeros(features.shape[1]), series.demand.max(axis=0).clip(1e-9)
    weights = [
        -linprog(-target, A_eq=known.T, b_eq=zeros, bounds=(-risk, 1 - risk)).eqlin.marginals
        for target in (series.demand / size)[trained].T
    ]
    return Envelope((features @ np.array(weights).T * size).clip(0), {})


def conformal(
    series: Series, risk: float, horizon: int, *, joint: bool = True, calendar: bool = True, arrivals: bool = True
) -> Envelope:
    """Ridge regression, plus the quantile of its worst resource's error in the calibration block."""
    features, shares = _features(series, horizon, calendar=calendar, arrivals=arrivals), series.demand / series.scale
    trained, calibrated, _ = blocks(series)
    penalty = np.diag([0, *[_RIDGE] * (features.shape[1] - 1)])
    known = features[trained]
    middle = features @ np.linalg.solve(known.T @ known + penalty, known.T @ shares[trained])
    errors = (shares - middle)[calibrated]
    scores = np.sort(errors.max(axis=1, keepdims=True) if joint else errors, axis=0)
    margin = scores[min(math.ceil((len(scores) + 1) * (1 - risk)), len(scores)) - 1]
    return Envelope(((middle + margin) * series.scale).clip(0), {})


def _windows(table: Array, hours: int) -> Array:
    return sliding_window_view(np.pad(table, ((hours - 1, 0), (0, 0)), mode="edge"), hours, axis=0)


def _features(series: Series, horizon: int, *, calendar: bool = True, arrivals: bool = True) -> Array:
    """A constant, and then columns that are standardised on the training block."""
    windows = [_windows(series.demand, hours) for hours in _WINDOWS]
    past = [earlier(series.demand, lag - 1) for lag in _LAGS]
    past += [*(window.mean(axis=2) for window in windows), *(window.max(axis=2) for window in windows)]
    if arrivals:
        past += [series.arrivals, _windows(series.arrivals, 24).mean(axis=2)]
    columns = [earlier(np.hstack(past), horizon)]
    if calendar:
        angles = 2 * np.pi * (series.start / HOUR + np.arange(len(series)))[:, None] / _WINDOWS
        columns += [np.sin(angles), np.cos(angles)]
    table = np.hstack(columns)
    known = table[blocks(series)[0]]
    varies = known.std(axis=0) > 1e-9
    standard = (table - known.mean(axis=0))[:, varies] / known.std(axis=0)[varies]
    return np.column_stack([np.ones(len(series)), standard])
