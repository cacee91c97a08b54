"""Laying out a resumable task in pieces."""

from dataclasses import replace

import pytest

from scheduler import Obstacles, Rules, pieces, plan, settle
from tests.scheduler.builders import make_calendar, make_fleet, make_request

RESUMABLE = make_request(1000, floors=(250, 90), resumable=True, grace_seconds=20)


@pytest.fixture
def fleet():
    return make_fleet(
        make_calendar(lent=[(0, 400), (1000, 1030), (3000, 3900)]), make_calendar("other", lent=[(2000, 2400)])
    )


def test_a_resumable_task_is_laid_out_in_pieces_and_skips_a_scrap_of_time(fleet):
    first = settle(RESUMABLE, fleet, now=0)
    bookings, expected_end = pieces(RESUMABLE, first, fleet, now=0)
    layout = [(booking.host, booking.start, booking.run_seconds) for booking in bookings]
    assert layout == [("h", 0, 380), ("other", 2000, 380), ("h", 3000, 240)]
    assert expected_end == pytest.approx(3240)


def test_a_task_whose_last_piece_would_miss_its_deadline_is_refused(fleet):
    hurried = replace(RESUMABLE, stop_by=2900)
    result = plan(fleet, Rules(), now=0, pending=[hurried])
    assert result.bookings == []
    assert Obstacles(fleet, Rules(), now=0).explain(hurried).reason == "deadline"
