"""Admitting and evicting standby tasks."""

from itertools import product

from gputide.core.spans import Span
from scheduler import Held
from scheduler.standby import Reserve, admit
from scheduler.standby_eviction import wanted_at
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_request

NO_RESERVE = Reserve(Held(), is_trusted=True)


def admit_on(calendar, requests, most_seconds):
    limits = {request.task: most_seconds for request in requests}
    return admit(make_fleet(calendar), requests, limits, NO_RESERVE, now=0).bookings


def test_a_gap_before_a_booking_is_used_and_given_back():
    calendar = make_calendar(bookings=[make_booking(400, 600)])
    (booking,) = admit_on(calendar, [make_request(100)], most_seconds=5000)
    assert booking.span == Span(0, 1000)
    assert wanted_at(calendar.with_standby([booking]), now=0) == {"new": 400}


def test_a_gap_that_is_too_short_is_not_used():
    calendar = make_calendar(bookings=[make_booking(400, 600)])
    assert admit_on(calendar, [make_request(500)], most_seconds=5000) == []


def test_where_cpus_run_short_the_newest_leaves():
    older = make_booking(0, 900, "h0", task="older", cpus=3)
    newer = make_booking(0, 900, "h1", task="newer", cpus=3)
    calendar = make_calendar(kinds="AAA", bookings=[make_booking(200, 300, "h2", cpus=4)])
    assert wanted_at(calendar.with_standby([older, newer]), now=0) == {"newer": 200}


def test_users_take_turns():
    requests = [make_request(task=f"{user}{number}", user=user) for user, number in product("ab", range(3))]
    bookings = admit_on(make_calendar(kinds="AAAA"), requests, most_seconds=100)
    assert sorted(booking.task for booking in bookings) == ["a0", "a1", "b0", "b1"]
