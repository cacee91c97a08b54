"""When a task settles for less time than it would like."""

import pytest

from gputide.core.units import DAY
from scheduler import settle
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_request

REQUEST = make_request(2000, floors=(500, 100), least=50)

# Each case has the lent time, and the start and run time that the request should get.
CASES = {
    "the full time where it is free": ([(0, 5000)], 0, 2000),
    "as much as the only stretch holds": ([(0, 700)], 0, 700),
    "the full time a little later": ([(0, 700), (5000, 9000)], 5000, 2000),
    "less rather than days of waiting": ([(0, 700), (2 * DAY, 3 * DAY)], 0, 700),
    "the last resort where no stretch holds a floor": ([(0, 60)], 0, 60),
}


@pytest.mark.parametrize(("lent", "start", "run_seconds"), CASES.values(), ids=CASES)
def test_a_task_settles_for(lent, start, run_seconds):
    booking = settle(REQUEST, make_fleet(make_calendar(lent=lent)), now=0)
    assert booking.start == start
    assert booking.run_seconds == run_seconds


def test_the_last_resort_is_not_taken_just_because_longer_gaps_are_booked():
    calendar = make_calendar(lent=[(0, 1000)], bookings=[make_booking(60, 1000)])
    assert settle(REQUEST, make_fleet(calendar), now=0) is None
