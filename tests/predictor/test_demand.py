"""Hourly demand, and the envelopes that bound it."""

import numpy as np
import pytest

from gputide.core.units import HOUR
from predictor.demand import MIN_HOURS, Fallback, Score, Series, Use, adaptive, explain
from predictor.demand.envelope import Envelope
from predictor.demand.methods import METHODS, backtest


def make_series(demand):
    return Series(start=0, demand=demand, arrivals=np.zeros((len(demand), 4)), capacity=np.full(3, 1000.0))


def daily_demand(hours=3000):
    daily_wave = 20 * np.sin(np.arange(hours) * 2 * np.pi / 24)
    noise = np.random.default_rng(0).normal(0, 3, (hours, 3))
    return 100 + daily_wave[:, None] + noise


def violations(demand, method, risk):
    return backtest(make_series(demand), METHODS[method], risk, horizon=1).violations


def test_an_hour_holds_the_mean_of_what_ran_and_the_sum_of_what_came():
    uses = [
        Use(arrived_at=0, start=HOUR / 2, end=2.25 * HOUR, gpus=4, cpus=8, memory_mib=100),
        Use(arrived_at=HOUR, start=HOUR, end=9 * HOUR, gpus=1, cpus=0, memory_mib=0),
    ]
    series = Series.of(uses, start=0, end=4 * HOUR)
    assert series.demand.tolist() == [[2, 4, 50], [5, 8, 100], [2, 2, 25], [1, 0, 0]]
    assert series.arrivals[:2].tolist() == [[1, 4, 8, 100], [1, 1, 0, 0]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("horizon", [1, 12])
def test_no_method_sees_the_hours_that_it_bounds(method, horizon):
    original = make_series(daily_demand(600))
    changed = make_series(daily_demand(600))
    changed.demand[-horizon:] /= 2
    changed.arrivals[-horizon:] += 9
    original_envelope = METHODS[method](original, 0.05, horizon)
    changed_envelope = METHODS[method](changed, 0.05, horizon)
    assert changed_envelope.bounds == pytest.approx(original_envelope.bounds)


@pytest.mark.parametrize("risk", [0.02, 0.05, 0.2])
def test_the_joint_rate_of_violations_follows_the_risk(risk):
    demand = daily_demand()
    assert violations(demand, "default", risk) == pytest.approx(risk, rel=0.6)
    assert violations(demand, "conformal", risk) == pytest.approx(risk, rel=0.6)
    assert violations(demand, "per-resource", risk) > 1.6 * risk


def test_only_the_default_keeps_up_with_demand_that_grows_wilder():
    demand = daily_demand()
    demand[2450:] += np.random.default_rng(1).normal(0, 12, (550, 3))
    assert violations(demand, "default", risk=0.05) < 0.06
    assert violations(demand, "conformal", risk=0.05) > 0.3


def test_all_capacity_is_kept_at_first_and_after_a_run_of_breaches():
    demand = daily_demand(600)
    demand[400:420] += 5 * 2.5 ** np.arange(20)[:, None]
    series = make_series(demand)
    envelope = adaptive(series, risk=0.05)
    assert envelope.fallbacks[MIN_HOURS - 1] is Fallback.SHORT_HISTORY
    assert envelope.fallbacks[420] is Fallback.BREACHED
    for trusted_hour in (MIN_HOURS, 399, 599):
        assert trusted_hour not in envelope.fallbacks
    assert envelope.in_force(series)[420].tolist() == [1000, 1000, 1000]
    assert 0 < Score.of(series, envelope, first=100).fallback < 0.15


@pytest.fixture
def score_of_four_hours():
    """Demand passes the envelope in two hours: for GPUs and CPUs, and for GPUs while all memory is kept."""
    demand = np.array([[100, 100, 100], [300, 300, 100], [300, 100, 100], [200, 200, 200]], dtype=float)
    bounds = np.array([[200, 200, 200], [200, 200, 200], [200, 200, 1000], [200, 200, 200]], dtype=float)
    return Score.of(make_series(demand), Envelope(bounds, fallbacks={}), first=0)


def test_each_resource_has_its_own_miss_rate(score_of_four_hours):
    assert score_of_four_hours.violations_by_resource == {"gpus": 0.5, "cpus": 0.25, "memory_mib": 0}


def test_a_violation_is_false_safe_only_in_an_hour_that_was_oversubscribed(score_of_four_hours):
    assert score_of_four_hours.violations == 0.5
    assert score_of_four_hours.false_safe == 0.25


def test_wasted_capacity_is_not_offset_by_hours_that_ran_short(score_of_four_hours):
    kept_in_vain = 3 * 100 + 100 + (100 + 900)
    capacity_of_four_hours = 4 * 3 * 1000
    assert score_of_four_hours.wasted_capacity == pytest.approx(kept_in_vain / capacity_of_four_hours)


def test_the_explanation_gives_the_miss_rates_the_false_safe_rate_and_the_waste(score_of_four_hours):
    explanation = explain(score_of_four_hours, risk=0.05)
    assert "for GPUs in 50.0%, CPUs in 25.0% and memory in 0.0%" in explanation
    assert "In 25.0% of all hours, it did so while standby work was allowed" in explanation
    assert "11.67% of the capacity" in explanation
