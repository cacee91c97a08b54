"""What a planning pass does with a model's advice, and what the advice cannot change."""

from dataclasses import replace

import pytest

from gputide.core.units import DAY, HOUR
from scheduler import OVERDUE_SECONDS, Advice, Obstacles, Request, Rules, plan
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_waiting
from tests.scheduler.test_bounds import predicted_length


def longest_first(starts):
    return [start.length.expected_seconds for start in starts]


def worthless(starts):
    return [0 for _ in starts]


def predicted_request(task, hours, spread=0.1, **length_fields):
    length = predicted_length(spread, hours * HOUR, **length_fields)
    return Request(task, {"A": length.run_time()})


def one_gpu(lent=((0, 30 * DAY),), **fields):
    return make_fleet(make_calendar(lent=lent, **fields))


def starts_by_task(result):
    return {booking.task: booking.start for booking in result.bookings}


def test_the_most_valuable_task_starts_and_the_other_is_booked_after_it():
    pending = [predicted_request("short", 1), predicted_request("long", 5)]
    starts = starts_by_task(plan(one_gpu(), Rules(), 0, pending=pending, advice=Advice(longest_first)))
    assert starts["long"] == 0
    assert starts["short"] > 0


def test_advice_that_values_nothing_leaves_the_plan_as_it_would_be():
    pending = [predicted_request("short", 1), predicted_request("long", 5)]
    advised = plan(one_gpu(), Rules(), 0, pending=pending, advice=Advice(worthless))
    assert advised.bookings == plan(one_gpu(), Rules(), 0, pending=pending).bookings


def test_a_task_may_start_in_less_time_than_the_planner_alone_would_book():
    fleet = one_gpu(lent=[(0, HOUR // 2), (DAY, 2 * DAY)])
    pending = [predicted_request("vague", 1, spread=1)]
    [booking] = plan(fleet, Rules(), 0, pending=pending, advice=Advice(longest_first)).bookings
    assert booking.start == 0
    assert booking.run_seconds == HOUR // 2
    assert plan(fleet, Rules(), 0, pending=pending).bookings[0].start == DAY


@pytest.mark.parametrize(
    "length_fields", [{"stated_seconds": HOUR}, {"risk": 0.3}, {"min_seconds": HOUR}, {"outlasted_seconds": HOUR // 2}]
)
def test_a_booking_is_never_shorter_than_the_borrower_asked_or_than_has_proved_too_short(length_fields):
    fleet = one_gpu(lent=[(0, HOUR // 2), (DAY, 2 * DAY)])
    pending = [predicted_request("vague", 1, spread=1, **length_fields)]
    [booking] = plan(fleet, Rules(), 0, pending=pending, advice=Advice(longest_first)).bookings
    assert booking.start == DAY


def test_the_advice_is_asked_again_about_the_gpu_that_the_task_would_get():
    def only_with_an_hour_ahead(starts):
        return [float(start.lent_seconds >= HOUR) for start in starts]

    closing = make_calendar("closing", lent=[(0, HOUR // 2), (DAY, 2 * DAY)])
    other_kind = make_calendar("other", kinds="B", lent=[(0, DAY)])
    pending = [predicted_request("vague", 1, spread=1)]
    result = plan(make_fleet(closing, other_kind), Rules(), 0, pending=pending, advice=Advice(only_with_an_hour_ahead))
    assert starts_by_task(result) == {"vague": DAY}


def test_an_advised_start_ends_before_a_promised_booking():
    promised = make_booking(HOUR, 2 * HOUR, task="promised")
    result = plan(
        one_gpu(bookings=[promised]),
        Rules(),
        0,
        pending=[predicted_request("vague", 1, spread=1)],
        waiting=[make_waiting(promised, start_by=HOUR)],
        advice=Advice(longest_first),
    )
    [booking] = result.bookings
    assert booking.task == "vague"
    assert booking.end == promised.start


def test_an_advised_start_must_be_allowed():
    pending = [predicted_request("refused", 5), predicted_request("allowed", 1)]
    advice = Advice(longest_first, promises_late=True)
    result = plan(
        one_gpu(), Rules(), 0, pending=pending, allow=lambda booking: booking.task != "refused", advice=advice
    )
    assert starts_by_task(result) == {"allowed": 0}
    assert result.vetoed == {"refused"}


def test_with_late_promises_a_task_that_does_not_start_waits_and_is_told_why():
    short = predicted_request("short", 1)
    advice = Advice(longest_first, promises_late=True)
    result = plan(one_gpu(), Rules(), 0, pending=[short, predicted_request("long", 5)], advice=advice)
    obstacles = Obstacles(result.fleet, Rules(), 0, promised_late=result.promised_late)
    assert starts_by_task(result) == {"long": 0}
    assert obstacles.explain(short).reason == "promised_late"


def test_with_late_promises_a_worthless_task_still_takes_a_gpu_that_nobody_wants():
    advice = Advice(worthless, promises_late=True)
    result = plan(one_gpu(), Rules(), 0, pending=[predicted_request("new", 1)], advice=advice)
    assert starts_by_task(result) == {"new": 0}


@pytest.mark.parametrize(
    "fields",
    [
        {"stop_by": 9 * DAY},
        {"start_by": 9 * DAY},
        {"not_before": HOUR},
        {"prefer_start_by": 9 * DAY},
        {"displaced": True},
        {"resumable": True},
        {"submitted_at": -OVERDUE_SECONDS - 1},
    ],
)
def test_with_late_promises_these_tasks_are_booked_ahead_all_the_same(fields):
    fleet = one_gpu(lent=[(DAY, 2 * DAY)])
    pending = [replace(predicted_request("new", 1), **fields)]
    result = plan(fleet, Rules(), 0, pending=pending, advice=Advice(worthless, promises_late=True))
    assert starts_by_task(result) == {"new": DAY}
