"""The methods by name, and their backtest."""

from collections.abc import Callable
from functools import partial

from gputide.core.errors import InputError
from predictor.demand import published
from predictor.demand.adaptive import adaptive
from predictor.demand.envelope import Envelope, Score
from predictor.demand.series import Series

MIN_DAYS = 14

Method = Callable[[Series, float, int], Envelope]
"""Takes the risk, and the horizon in hours."""

METHODS: dict[str, Method] = {
    "default": adaptive,
    "conformal": published.conformal,
    "conservative": published.conservative,
    "average": published.average,
    "quantile": published.quantile,
    "per-resource": partial(published.conformal, joint=False),
    "no-calendar": partial(published.conformal, calendar=False),
    "no-arrivals": partial(published.conformal, arrivals=False),
}


def backtest(series: Series, method: Method, risk: float, horizon: int) -> Score:
    """On the paper's test block: the last fifth of the hours after the first week."""
    if len(series) < MIN_DAYS * 24:
        raise InputError(f"A backtest needs {MIN_DAYS} days, and these runs span {len(series) / 24:.1f}.")
    return Score.of(series, method(series, risk, horizon), published.blocks(series)[2].start)
