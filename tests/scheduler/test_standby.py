import random
from dataclasses import replace

import pytest

import scheduler
from scheduler import Held, Rules
from scheduler.standby import Reserve, admit
from scheduler.standby_eviction import wanted_at
from tests.scheduler.parts import ask, booked, fleet, host

TRUSTED = Reserve(Held(), is_trusted=True)


def test_a_gap_before_a_booking_is_used_and_given_back():
    calendar = host(bookings=[booked(400, 600)])
    (booking,) = admit(fleet(calendar), [ask(100)], {"new": 5000}, TRUSTED, 0).bookings
    assert (booking.start, booking.end) == (0, 1000)
    assert wanted_at(calendar.with_standby([booking]), 0) == {"new": 400}
    assert admit(fleet(calendar), [ask(500)], {"new": 5000}, TRUSTED, 0).bookings == []


def test_where_cpus_run_short_the_newest_leaves():
    standby = [booked(0, 900, gpu, gpu, cpus=3) for gpu in ("h0", "h1")]
    calendar = host(kinds="AAA", bookings=[booked(200, 300, "h2", cpus=4)]).with_standby(standby)
    assert wanted_at(calendar, 0) == {"h1": 200}


def test_users_take_turns():
    requests = [ask(task=f"{user}{n}", user=user) for user in "ab" for n in range(3)]
    result = admit(fleet(host(kinds="AAAA")), requests, {wish.task: 100 for wish in requests}, TRUSTED, 0)
    assert sorted(booking.task for booking in result.bookings) == ["a0", "a1", "b0", "b1"]


@pytest.mark.parametrize("seed", range(10))
def test_whatever_a_ranking_prefers_is_a_valid_place(seed):
    rng = random.Random(seed)
    hosts = fleet(*(host(name, "AA", [(rng.randint(0, 300), rng.randint(500, 2000))]) for name in "abcde"))
    requests = [
        ask(rng.randint(50, 400), str(n), gpus=rng.randint(1, 2), start_by=rng.randint(0, 900)) for n in range(30)
    ]
    requests[0] = replace(requests[0], host="c", start_by=900)
    plan = scheduler.plan(
        hosts, Rules(), 0, pending=requests, ranking=lambda wish, places, *_: rng.randrange(len(places))
    )
    assert len(plan.bookings) > 5
    for booking in plan.bookings:
        wish = requests[int(booking.task)]
        assert hosts[booking.host].accepts(booking, wish, 0)
        assert (booking.start <= wish.start_by, wish.host in (None, booking.host)) == (True, True)
        hosts.book(booking)
