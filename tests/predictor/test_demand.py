from dataclasses import replace

import numpy as np
import pytest

from predictor.demand import MIN_HOURS, Fallback, Score, Series, Use, adaptive
from predictor.demand.methods import METHODS, backtest

HOUR = 3600


def series(demand):
    return Series(0, demand, np.zeros((len(demand), 4)), np.full(3, 1000.0))


def daily(hours=3000, seed=0):
    noise = np.random.default_rng(seed).normal(0, 3, (hours, 3))
    return 100 + 20 * np.sin(np.arange(hours) * 2 * np.pi / 24)[:, None] + noise


def test_an_hour_holds_the_mean_of_what_ran_and_the_sum_of_what_came():
    got = Series.of([Use(0, HOUR / 2, 2.25 * HOUR, 4, 8, 100), Use(HOUR, HOUR, 9 * HOUR, 1, 0, 0)], 0, 4 * HOUR)
    assert got.demand.tolist() == [[2, 4, 50], [5, 8, 100], [2, 2, 25], [1, 0, 0]]
    assert got.arrivals[:2].tolist() == [[1, 4, 8, 100], [1, 1, 0, 0]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("horizon", [1, 12])
def test_no_method_sees_the_hours_that_it_bounds(method, horizon):
    known = series(daily(600))
    changed = replace(known, demand=known.demand.copy(), arrivals=known.arrivals.copy())
    changed.demand[-horizon:] /= 2
    changed.arrivals[-horizon:] += 9
    assert METHODS[method](changed, 0.05, horizon).bounds == pytest.approx(METHODS[method](known, 0.05, horizon).bounds)


@pytest.mark.parametrize("risk", [0.02, 0.05, 0.2])
def test_the_joint_rate_follows_the_risk(risk):
    for method in ("default", "conformal"):
        assert backtest(series(daily()), METHODS[method], risk, 1).violations == pytest.approx(risk, rel=0.6)
    assert backtest(series(daily()), METHODS["per-resource"], risk, 1).violations > 1.6 * risk


def test_only_the_default_keeps_up_with_demand_that_grows_wilder():
    demand = daily()
    demand[2450:] += np.random.default_rng(1).normal(0, 12, (550, 3))
    default, fixed = (backtest(series(demand), METHODS[name], 0.05, 1).violations for name in ("default", "conformal"))
    assert default < 0.06 < 0.3 < fixed


def test_it_keeps_all_capacity_at_first_and_after_a_run_of_breaches():
    demand = daily(600)
    demand[400:420] += 5 * 2.5 ** np.arange(20)[:, None]
    envelope = adaptive(known := series(demand), 0.05)
    assert (envelope.fallbacks[MIN_HOURS - 1], envelope.fallbacks[420]) == (Fallback.SHORT_HISTORY, Fallback.BREACHED)
    assert ({MIN_HOURS, 399, 599} & set(envelope.fallbacks), envelope.in_force(known)[420].tolist()) == (
        set(),
        [1000] * 3,
    )
    assert 0 < Score.of(known, envelope, 100).fallback < 0.15
