"""The order in which a planning pass serves tasks."""

import random
from dataclasses import replace

import pytest

from gputide.core.units import DAY, HOUR
from scheduler import (
    Fleet,
    Obstacles,
    Order,
    Request,
    Rules,
    RunTime,
    plan,
)
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_request, make_waiting


def tasks_and_starts(result):
    return [(booking.task, booking.start) for booking in result.bookings]


def test_displaced_tasks_choose_first_then_booked_ones_move_up_then_new_ones():
    old = make_booking(600, 700, task="old")
    fleet = make_fleet(make_calendar(bookings=[old]))
    pending = [make_request(submitted_at=1), make_request(task="displaced", displaced=True)]
    result = plan(fleet, Rules(order=Order.FIFO), now=0, pending=pending, waiting=[make_waiting(old, start_by=600)])
    assert tasks_and_starts(result) == [("displaced", 0), ("old", 100), ("new", 200)]
    assert fleet["h"].bookings == {"old": old}


@pytest.mark.parametrize(("order", "expected"), [("fifo", "abcd"), ("srtf", "cbda"), ("drf", "adbc")])
def test_the_order_is_the_sites_choice(order, expected):
    pending = [
        make_request(200, "a", user="ann", submitted_at=0),
        make_request(50, "b", user="ann", submitted_at=1),
        make_request(10, "c", user="ann", submitted_at=2),
        make_request(100, "d", user="ben", submitted_at=3),
    ]
    result = plan(make_fleet(make_calendar()), Rules(order=Order(order)), now=5, pending=pending)
    assert [booking.task for booking in result.bookings] == list(expected)


@pytest.mark.parametrize(("seconds", "first_task"), [(30, "old"), (20, "new")])
def test_a_booked_task_is_passed_only_by_one_that_is_much_shorter(seconds, first_task):
    old = make_booking(600, 700, task="old")
    fleet = make_fleet(make_calendar(bookings=[old]))
    result = plan(fleet, Rules(), now=0, pending=[make_request(seconds)], waiting=[make_waiting(old, start_by=600)])
    assert result.bookings[0].task == first_task
    assert result.bookings[0].start == 0


def test_drf_goes_by_the_resource_that_a_user_holds_most_of():
    bookings = [make_booking(0, 100, "h0", cpus=6, user="cpu-heavy"), make_booking(0, 200, "h1", user="gpu-heavy")]
    fleet = make_fleet(make_calendar(kinds="AAAA", bookings=bookings))
    pending = [make_request(task=user, user=user, memory_mib=1) for user in ("cpu-heavy", "gpu-heavy")]
    result = plan(fleet, Rules(order=Order.DRF), now=0, pending=pending)
    assert result.bookings[0].task == "gpu-heavy"


def test_a_thousand_tasks_of_one_user_leave_promises_for_others_and_still_fill_idle_gpus():
    flood = [make_request(HOUR, str(number), user="ann") for number in range(1000)]
    result = plan(make_fleet(make_calendar(lent=[(0, 60 * DAY)])), Rules(), now=0, pending=flood)
    assert DAY <= max(booking.end for booking in result.bookings) < 7 * DAY
    assert len(result.bookings) + len(result.past_fair_share) == 1000
    obstacles = Obstacles(result.fleet, Rules(), now=0, past_fair_share=result.past_fair_share)
    assert obstacles.explain(flood[-1]).reason == "fair_share"

    for_another_user = plan(result.fleet, Rules(), now=0, pending=[make_request(HOUR, user="ben")])
    assert for_another_user.bookings[0].start < 7 * DAY

    result.fleet.put(make_calendar("idle", lent=[(0, HOUR)]))
    with_an_idle_host = plan(result.fleet, Rules(), now=0, pending=flood[-2:])
    assert tasks_and_starts(with_an_idle_host) == [("998", 0)]


@pytest.mark.parametrize("order", Order)
@pytest.mark.parametrize(("gpus", "hours"), [(2, 1), (1, 12)], ids=["wide", "long"])
def test_a_large_task_does_not_starve_among_endless_small_ones(order, gpus, hours):
    nights = [(day * DAY, day * DAY + 13 * HOUR) for day in range(40)]
    fleet = make_fleet(make_calendar(kinds="AA", lent=nights))
    rules = Rules(order=order, horizon_seconds=DAY)
    large = make_request(hours * HOUR, "large", gpus=gpus, submitted_at=HOUR, user="lea")
    small_requests = {}
    for now in range(0, 6 * DAY, HOUR):
        for number in range(len(small_requests), 60):
            name = f"{now}.{number}"
            small_requests[name] = make_request(HOUR - 600 * (number % 3), name, submitted_at=now, user=name)
        pending = list(small_requests.values())
        if now >= large.submitted_at:
            pending.append(large)
        result = plan(fleet, rules, now, pending=pending)
        for booking in result.bookings:
            if booking.task == "large":
                return
            fleet.book(booking)
            del small_requests[booking.task]
    pytest.fail("It never got a promise.")


@pytest.mark.parametrize(
    ("rivals", "start", "run_seconds"), [([], 0, 1000), ([make_request(1000, "sure")], 3 * DAY, 5000)]
)
def test_rather_than_wait_for_days_a_task_gambles_in_time_that_nobody_wants(rivals, start, run_seconds):
    fleet = make_fleet(make_calendar(lent=[(0, 1000), (DAY, DAY + 1000), (3 * DAY, 4 * DAY)]))
    vague = Request("vague", {"A": RunTime(500, 5000, least_seconds=500, gambles=True)})
    booking = plan(fleet, Rules(), now=0, pending=[vague, *rivals]).bookings[-1]
    assert booking.task == "vague"
    assert booking.start == start
    assert booking.run_seconds == run_seconds


@pytest.mark.parametrize("seed", range(10))
def test_whatever_a_ranking_prefers_is_a_valid_place(seed):
    rng = random.Random(seed)
    fleet = Fleet(make_calendar(name, "AA", lent=[(rng.randint(0, 300), rng.randint(500, 2000))]) for name in "abcde")
    requests = [
        make_request(rng.randint(50, 400), str(number), gpus=rng.randint(1, 2), start_by=rng.randint(0, 900))
        for number in range(30)
    ]
    requests[0] = replace(requests[0], host="c", start_by=900)

    def choose_at_random(request, choices, fleet, now):
        return rng.randrange(len(choices))

    result = plan(fleet, Rules(), now=0, pending=requests, ranking=choose_at_random)
    assert len(result.bookings) > 5
    for booking in result.bookings:
        request = requests[int(booking.task)]
        assert fleet[booking.host].accepts(booking, request, now=0)
        assert booking.start <= request.start_by
        assert request.host in (None, booking.host)
        fleet.book(booking)
