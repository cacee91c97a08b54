import math
from dataclasses import dataclass
from statistics import NormalDist

import pytest

from scheduler import Length

HOUR = 3600


@dataclass
class LogNormal:
    expected_seconds: float
    spread: float
    is_rough: bool = False

    def bound(self, risk):
        return self.expected_seconds * math.exp(self.spread * NormalDist().inv_cdf(1 - risk))

    def chance(self, seconds):
        return NormalDist().cdf(math.log(seconds / self.expected_seconds) / self.spread)


def length(spread, expected=HOUR, **known):
    return Length(LogNormal(expected, spread), HOUR, **known)


def test_a_sharp_prediction_is_booked_at_its_99_percent_bound():
    sharp = length(0.1)
    assert sharp.chance(sharp.run_time().reserved_seconds) == pytest.approx(0.99, abs=0.001)


def test_a_vague_one_is_not_booked_many_times_over_and_says_what_that_leaves():
    vague = length(2)
    time = vague.run_time()
    assert vague.chance(time.reserved_seconds) == pytest.approx(0.8, abs=0.001)
    assert (vague.chance(time.least_seconds), time.gambles) == (pytest.approx(0.4, abs=0.001), True)
    assert length(0.8).run_time().reserved_seconds == 4 * HOUR


def test_a_risk_or_a_time_that_the_user_sets_is_never_bargained_down():
    careful, stated = length(1.5, risk=0.01), length(1.5, stated_seconds=50)
    assert careful.chance(careful.run_time().shortest_seconds) >= 0.99
    assert (stated.run_time().reserved_seconds, stated.run_time().shortest_seconds) == (50, 50)
    assert Length(None, HOUR, risk=0.1).run_time().shortest_seconds == HOUR


def test_a_task_that_outlasted_its_booking_gets_more_but_never_past_its_limit():
    again = length(0.1, outlasted_seconds=2 * HOUR).run_time()
    assert (again.reserved_seconds, again.shortest_seconds) == (4 * HOUR, 2.5 * HOUR)
    assert length(0.1, outlasted_seconds=2 * HOUR, limit_seconds=3 * HOUR).run_time().reserved_seconds == 3 * HOUR


def test_what_is_left_of_a_resumed_task_allows_for_its_not_having_finished():
    assert length(0.01, 10 * HOUR, saved_seconds=4 * HOUR).expected_seconds == pytest.approx(6 * HOUR, rel=0.01)
    assert length(1.5, HOUR, saved_seconds=4 * HOUR).expected_seconds > 3 * HOUR
    assert length(1, stated_seconds=100, saved_seconds=70).piece_time(5).reserved_seconds == 30


def test_a_warning_is_not_due_before_the_predicted_end():
    assert length(0.1, 30, warning_seconds=120).run_time().shortest_seconds >= 150
