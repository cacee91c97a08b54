"""The methods of forecasting demand, by the names that `--method` takes, and their backtest."""

from collections.abc import Callable
from functools import partial

from gputide.core.errors import InputError
from predictor.demand import published
from predictor.demand.adaptive import adaptive
from predictor.demand.envelope import Envelope, Score
from predictor.demand.series import HOURS_PER_DAY, Series

MIN_DAYS = 14

Method = Callable[[Series, float, int], Envelope]
"""Makes an envelope from a series, a risk, and a horizon in hours."""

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
    """Score a method on the paper's test block, which is the last fifth of the hours after the first week."""
    days = len(series) / HOURS_PER_DAY
    if days < MIN_DAYS:
        raise InputError(f"A backtest needs {MIN_DAYS} days, and these runs span {days:.1f}.")
    envelope = method(series, risk, horizon)
    return Score.of(series, envelope, first=published.split_blocks(series).test.start)
