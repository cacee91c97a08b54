"""The times that a task asks for, given what is known of its length."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import pytest

from gputide.core.units import HOUR
from scheduler import Length


@dataclass
class LogNormal:
    expected_seconds: float
    spread: float
    is_rough: bool = False

    def bound(self, risk):
        return self.expected_seconds * math.exp(self.spread * NormalDist().inv_cdf(1 - risk))

    def chance(self, seconds):
        return NormalDist().cdf(math.log(seconds / self.expected_seconds) / self.spread)


def predicted_length(spread, expected_seconds=HOUR, **fields):
    return Length(LogNormal(expected_seconds, spread), default_seconds=HOUR, **fields)


def test_a_sharp_prediction_is_booked_at_its_99_percent_bound():
    sharp = predicted_length(spread=0.1)
    assert sharp.chance(sharp.run_time().reserved_seconds) == pytest.approx(0.99, abs=0.001)


def test_a_vague_prediction_is_booked_at_its_80_percent_bound_and_may_gamble_on_less():
    vague = predicted_length(spread=2)
    time = vague.run_time()
    assert vague.chance(time.reserved_seconds) == pytest.approx(0.8, abs=0.001)
    assert vague.chance(time.least_seconds) == pytest.approx(0.4, abs=0.001)
    assert time.gambles


def test_a_fairly_vague_prediction_is_booked_at_four_times_its_expected_time():
    assert predicted_length(spread=0.8).run_time().reserved_seconds == 4 * HOUR


def test_a_risk_that_the_user_sets_is_never_bargained_down():
    careful = predicted_length(spread=1.5, risk=0.01)
    assert careful.chance(careful.run_time().shortest_seconds) >= 0.99
    unpredicted = Length(None, default_seconds=HOUR, risk=0.1)
    assert unpredicted.run_time().shortest_seconds == HOUR


def test_a_time_that_the_user_states_is_never_bargained_down():
    time = predicted_length(spread=1.5, stated_seconds=50).run_time()
    assert time.reserved_seconds == 50
    assert time.shortest_seconds == 50


def test_a_task_that_outlasted_its_booking_gets_more_but_never_past_its_limit():
    time = predicted_length(spread=0.1, outlasted_seconds=2 * HOUR).run_time()
    assert time.reserved_seconds == 4 * HOUR
    assert time.shortest_seconds == 2.5 * HOUR
    limited = predicted_length(spread=0.1, outlasted_seconds=2 * HOUR, limit_seconds=3 * HOUR)
    assert limited.run_time().reserved_seconds == 3 * HOUR


def test_what_is_left_of_a_resumed_task_allows_for_its_not_having_finished():
    on_course = predicted_length(spread=0.01, expected_seconds=10 * HOUR, saved_seconds=4 * HOUR)
    assert on_course.expected_seconds == pytest.approx(6 * HOUR, rel=0.01)
    overdue = predicted_length(spread=1.5, expected_seconds=HOUR, saved_seconds=4 * HOUR)
    assert overdue.expected_seconds > 3 * HOUR
    stated = predicted_length(spread=1, stated_seconds=100, saved_seconds=70)
    assert stated.piece_time(overhead_seconds=5).reserved_seconds == 30


def test_a_warning_is_not_due_before_the_predicted_end():
    warned = predicted_length(spread=0.1, expected_seconds=30, warning_seconds=120)
    assert warned.run_time().shortest_seconds >= 150
