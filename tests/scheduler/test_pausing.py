"""Planning tasks that are paused between lent stretches."""

from dataclasses import replace
from math import inf

import pytest

from gputide.core.units import DAY, HOUR
from scheduler import (
    Length,
    Obstacles,
    Request,
    Rules,
    Waiting,
    bound_by_promise,
    pieces,
    plan,
    run_on,
)
from scheduler.pausing import pause_mib_at_stop
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_waiting

CARD_MIB = 1000
TASK_MIB = 100
PAUSED_MIB = CARD_MIB + TASK_MIB
PAUSE_SECONDS = 60
NIGHTS = [(day * DAY, day * DAY + 13 * HOUR) for day in range(5)]
WEEKEND = (5 * DAY, 7 * DAY)


def make_host(name="h", kinds="A", room_for=1, lent=NIGHTS, **fields):
    room_mib = room_for * PAUSED_MIB
    return make_calendar(
        name, kinds, lent, card_mib=CARD_MIB, pause_room_mib=room_mib, pause_seconds=PAUSE_SECONDS, **fields
    )


def make_stated(hours, task="new"):
    length = Length(prediction=None, default_seconds=HOUR, stated_seconds=hours * HOUR)
    piece_times = {"A": length.piece_time(2 * PAUSE_SECONDS)}
    return Request(task, {"A": length.run_time()}, memory_mib=TASK_MIB, pausable=True, piece_times=piece_times)


def make_paused(hours, task="paused", card="h0"):
    return replace(make_stated(hours, task).in_pieces, host=card[:-1], paused_on=card, displaced=True)


def book(fleet, *requests):
    return plan(fleet, Rules(), now=0, pending=requests).bookings


@pytest.mark.parametrize("lent", [NIGHTS, [*NIGHTS, WEEKEND]])
def test_a_task_of_31_hours_runs_over_three_nights_on_one_card(lent):
    fleet = make_fleet(make_host(kinds="AA", lent=lent), make_host("other", lent=lent))
    request = make_stated(31)
    [first] = book(fleet, request)
    bookings, expected_end = pieces(request.in_pieces, first, fleet, now=0)
    assert first.pause_mib == PAUSED_MIB
    assert [booking.start for booking in bookings] == [0, DAY, 2 * DAY]
    assert {booking.gpus for booking in bookings} == {first.gpus}
    assert expected_end == pytest.approx(2 * DAY + 5 * HOUR + 2 * PAUSE_SECONDS)


def test_a_task_that_fits_in_a_night_is_promised_no_room():
    [booking] = book(make_fleet(make_host()), make_stated(5))
    assert booking.pause_mib == 0
    assert booking.end == 5 * HOUR + PAUSE_SECONDS


def test_a_task_that_may_well_be_short_is_promised_no_room():
    request = make_stated(31)
    uncertain_time = replace(request.run_times["A"], floors=(20 * HOUR,), least_seconds=HOUR)
    [booking] = book(make_fleet(make_host(lent=[*NIGHTS, WEEKEND])), replace(request, run_times={"A": uncertain_time}))
    assert booking.start == WEEKEND[0]
    assert booking.pause_mib == 0


@pytest.mark.parametrize("room_for", [0, 1, 2])
def test_no_more_tasks_are_booked_in_pieces_than_there_is_room_for(room_for):
    fleet = make_fleet(make_host(kinds="AAA", room_for=room_for))
    bookings = book(fleet, make_stated(31, "a"), make_stated(31, "b"), make_stated(31, "c"))
    assert len(bookings) == room_for


def test_a_paused_task_with_no_booking_still_takes_room():
    fleet = make_fleet(make_host().with_paused({"paused": PAUSED_MIB}))
    assert book(fleet, make_stated(31)) == []


def test_a_paused_task_waits_for_its_own_card():
    calendar = make_host(kinds="AA", bookings=[make_booking(0, 5 * HOUR)]).with_paused({"paused": PAUSED_MIB})
    [booking] = book(make_fleet(calendar, make_host("other")), make_paused(2))
    assert booking.gpus == ("h0",)
    assert booking.start == 5 * HOUR


def test_a_paused_task_goes_on_although_the_room_is_overfull():
    calendar = make_host().with_paused({"paused": PAUSED_MIB, "another": PAUSED_MIB})
    [booking] = book(make_fleet(calendar), make_paused(2))
    assert calendar.fits(booking, now=0)


def test_a_task_runs_on_without_taking_the_room_of_a_paused_one():
    running = make_booking(0, HOUR, "other0")
    promised = make_booking(HOUR, 2 * HOUR, "other0", pause_mib=PAUSED_MIB)
    waiting = make_waiting(promised, start_by=HOUR)
    waiting = replace(waiting, request=replace(waiting.request, needs_pause_room=True))
    full = make_host().with_paused({"paused": PAUSED_MIB})
    fleet = make_fleet(full, make_host("other", bookings=[running, promised]))
    assert run_on(fleet, running, [waiting], now=HOUR, most_seconds=HOUR) == []


def test_a_paused_task_moves_up_before_a_shorter_new_task_chooses():
    request = bound_by_promise(make_paused(12), start_by=2 * DAY, stop_by=inf)
    booking = make_booking(DAY, DAY + 12 * HOUR, task="paused", pause_mib=PAUSED_MIB)
    fleet = make_fleet(make_host(bookings=[booking]).with_paused({"paused": PAUSED_MIB}))
    result = plan(fleet, Rules(), now=0, pending=[make_stated(2)], waiting=[Waiting(request, booking)])
    assert result.bookings[0].task == "paused"
    assert result.bookings[0].start == 0


def test_the_last_room_goes_to_the_task_that_has_run_longest():
    older = make_booking(0, 13 * HOUR, "h0", memory_mib=TASK_MIB, pause_seconds=PAUSE_SECONDS)
    newer = make_booking(12 * HOUR, 13 * HOUR, "h1", memory_mib=TASK_MIB, pause_seconds=PAUSE_SECONDS)
    calendar = make_host(kinds="AA", bookings=[older, newer])
    assert pause_mib_at_stop(calendar, older) == PAUSED_MIB
    assert pause_mib_at_stop(calendar, newer) == 0


@pytest.mark.parametrize(("hours", "paused_count", "has_room"), [(1, 1, True), (1, 2, False), (3, 2, True)])
def test_a_task_with_little_to_lose_is_paused_only_while_most_of_the_room_is_free(hours, paused_count, has_room):
    booking = make_booking(0, hours * HOUR, memory_mib=TASK_MIB, pause_seconds=PAUSE_SECONDS)
    paused_mib = {f"paused {number}": PAUSED_MIB for number in range(paused_count)}
    calendar = make_host(room_for=4, bookings=[booking]).with_paused(paused_mib)
    assert (pause_mib_at_stop(calendar, booking) >= PAUSED_MIB) == has_room


def test_promised_room_is_not_given_to_a_task_that_has_run_longer():
    older = make_booking(0, 13 * HOUR, "h0", pause_seconds=PAUSE_SECONDS)
    promised = make_booking(12 * HOUR, 13 * HOUR, "h1", pause_seconds=PAUSE_SECONDS, pause_mib=PAUSED_MIB)
    calendar = make_host(kinds="AA", bookings=[older, promised])
    assert pause_mib_at_stop(calendar, older) == 0
    assert pause_mib_at_stop(calendar, promised) == PAUSED_MIB


def test_a_new_task_leaves_a_paused_task_its_card_for_pieces_that_are_not_booked_yet():
    fleet = make_fleet(make_host(kinds="AAA", room_for=2))
    [piece] = book(fleet, make_paused(31))
    fleet.book(piece)
    [booking] = book(fleet, replace(make_stated(5), not_before=DAY))
    assert booking.gpus != piece.gpus


@pytest.mark.parametrize(
    ("lent", "other_tasks", "words"),
    [
        (NIGHTS[:2], [], "the lent time in sight is not enough to finish it"),
        ([(day * DAY, day * DAY + 90) for day in range(5)], [], "Nor is any long enough to be worth"),
        (NIGHTS, ["other"], "other tasks have all the room"),
    ],
)
def test_a_refusal_says_whether_room_or_time_is_missing(lent, other_tasks, words):
    fleet = make_fleet(make_host(kinds="AA", lent=lent))
    for booking in book(fleet, *(make_stated(31, task) for task in other_tasks)):
        fleet.book(booking)
    assert words in Obstacles(fleet, Rules(), now=0).explain(make_stated(31)).message
