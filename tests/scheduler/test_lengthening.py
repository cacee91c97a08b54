"""Lengthening a booking, and how waiting tasks make way for it."""

import pytest

from scheduler import run_on, stretch
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_waiting

RUNNING = make_booking(0, 100, task="running")
NEXT = make_booking(100, 200, task="next")


def test_a_booking_is_lengthened_only_as_far_as_promises_give_way():
    fleet = make_fleet(make_calendar(bookings=[RUNNING, NEXT]))
    movable = [make_waiting(NEXT, start_by=150)]
    changed = stretch(fleet, RUNNING, end=150, waiting=movable, now=10)
    assert [booking.span for booking in changed] == [(0, 150), (150, 250)]
    assert stretch(fleet, RUNNING, end=151, waiting=movable, now=10) is None


def test_waiting_tasks_make_way_one_after_another():
    queue = [make_booking(start, start + 100) for start in (100, 200, 300, 400)]
    fleet = make_fleet(make_calendar(bookings=[RUNNING, *queue]))
    movable = [make_waiting(booking, start_by=booking.start + 30) for booking in queue]
    changed = stretch(fleet, RUNNING, end=130, waiting=movable, now=10)
    assert [booking.start for booking in changed] == [0, 130, 230, 330, 430]


def test_a_waiting_task_moves_to_another_host_where_its_promise_holds():
    fleet = make_fleet(make_calendar(bookings=[RUNNING, NEXT]), make_calendar("other", lent=[(100, 300)]))
    changed = stretch(fleet, RUNNING, end=900, waiting=[make_waiting(NEXT, start_by=100)], now=10)
    assert [(booking.host, booking.start) for booking in changed] == [("h", 0), ("other", 100)]


@pytest.mark.parametrize(
    ("lent_until", "most_seconds", "gained_seconds"), [(1000, 999, 60), (1000, 7, 7), (125, 999, 25), (100, 999, 0)]
)
def test_running_on_takes_a_step_up_to_the_limit_or_the_end_of_lent_time(lent_until, most_seconds, gained_seconds):
    fleet = make_fleet(make_calendar(lent=[(0, lent_until)], bookings=[RUNNING]))
    changed = run_on(fleet, RUNNING, waiting=[], now=90, most_seconds=most_seconds)
    assert sum(booking.run_seconds - RUNNING.run_seconds for booking in changed) == gained_seconds
