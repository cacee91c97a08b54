from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler import (
    Obstacles,
    Order,
    Request,
    Rules,
    RunTime,
    Waiting,
    cheapest_gpus,
    pieces,
    plan,
    run_on,
    settle,
    stretch,
)
from tests.scheduler.parts import ask, booked, fleet, host

HOUR, DAY = 3600, 86400
FIFO = Rules(order=Order.FIFO)


def starts(result):
    return [(booking.task, booking.start) for booking in result.bookings]


def waiting(booking, start_by):
    return Waiting(ask(booking.run_seconds, booking.task, start_by=start_by, memory_mib=1), booking)


def test_displaced_tasks_choose_first_then_booked_ones_move_up_then_new_ones():
    old, before = booked(600, 700, task="old"), fleet(host(bookings=[booked(600, 700, task="old")]))
    result = plan(
        before,
        FIFO,
        0,
        pending=[ask(submitted_at=1), ask(task="displaced", displaced=True)],
        waiting=[waiting(old, 600)],
    )
    assert starts(result) == [("displaced", 0), ("old", 100), ("new", 200)]
    assert before["h"].bookings == {"old": old}


@pytest.mark.parametrize(("order", "expected"), [("fifo", "abcd"), ("srtf", "cbda"), ("drf", "adbc")])
def test_the_order_is_the_sites_choice(order, expected):
    sizes = {"a": (200, "ann"), "b": (50, "ann"), "c": (10, "ann"), "d": (100, "ben")}
    tasks = [ask(seconds, name, user=user, submitted_at=n) for n, (name, (seconds, user)) in enumerate(sizes.items())]
    assert (
        "".join(task for task, _ in starts(plan(fleet(host()), Rules(order=Order(order)), 5, pending=tasks)))
        == expected
    )


@pytest.mark.parametrize(("seconds", "first"), [(30, "old"), (20, "new")])
def test_a_booked_task_is_passed_only_by_one_that_is_much_shorter(seconds, first):
    old = booked(600, 700, task="old")
    result = plan(fleet(host(bookings=[old])), Rules(), 0, pending=[ask(seconds)], waiting=[waiting(old, 600)])
    assert starts(result)[0] == (first, 0)


def test_drf_goes_by_the_resource_that_a_user_holds_most_of():
    held = [booked(0, 100, "h0", cpus=6, user="cpu-heavy"), booked(0, 200, "h1", user="gpu-heavy")]
    tasks = [ask(task=user, user=user, memory_mib=1) for user in ("cpu-heavy", "gpu-heavy")]
    result = plan(fleet(host(kinds="AAAA", bookings=held)), Rules(order=Order.DRF), 0, pending=tasks)
    assert result.bookings[0].task == "gpu-heavy"


def test_a_thousand_tasks_of_one_user_leave_promises_for_others_and_still_fill_idle_gpus():
    flood = [ask(HOUR, str(number), user="ann") for number in range(1000)]
    result = plan(fleet(host(lent=[(0, 60 * DAY)])), Rules(), 0, pending=flood)
    assert DAY <= max(booking.end for booking in result.bookings) < 7 * DAY
    assert len(result.bookings) + len(result.past_fair_share) == 1000
    assert Obstacles(result.fleet, Rules(), 0, result.past_fair_share).explain(flood[-1]).reason == "fair_share"
    assert plan(result.fleet, Rules(), 0, pending=[ask(HOUR, user="ben")]).bookings[0].start < 7 * DAY

    result.fleet.put(host("idle", lent=[(0, HOUR)]))
    assert starts(plan(result.fleet, Rules(), 0, pending=flood[-2:])) == [("998", 0)]


@pytest.mark.parametrize("order", Order)
@pytest.mark.parametrize(("gpus", "hours"), [(2, 1), (1, 12)], ids=["wide", "long"])
def test_a_large_task_does_not_starve_among_endless_small_ones(order, gpus, hours):
    nights = [(day * DAY, day * DAY + 13 * HOUR) for day in range(40)]
    hosts, rules, small = fleet(host(kinds="AA", lent=nights)), Rules(order=order, horizon_seconds=DAY), {}
    large = ask(hours * HOUR, "large", gpus=gpus, submitted_at=HOUR, user="lea")
    for now in range(0, 6 * DAY, HOUR):
        for number in range(len(small), 60):
            name = f"{now}.{number}"
            small[name] = ask(HOUR - 600 * (number % 3), name, submitted_at=now, user=name)
        result = plan(hosts, rules, now, pending=[*small.values(), *([large] if now else [])])
        for booking in result.bookings:
            if booking.task == "large":
                return
            hosts.book(booking)
            del small[booking.task]
    pytest.fail("It never got a promise.")


@pytest.mark.parametrize(("rivals", "expected"), [([], (0, 1000)), ([ask(1000, "sure")], (3 * DAY, 5000))])
def test_rather_than_wait_for_days_a_task_tries_its_luck_in_time_that_nobody_wants(rivals, expected):
    hosts = fleet(host(lent=[(0, 1000), (DAY, DAY + 1000), (3 * DAY, 4 * DAY)]))
    vague = Request("vague", {"A": RunTime(500, 5000, least_seconds=500, gambles=True)})
    booking = plan(hosts, Rules(), 0, pending=[vague, *rivals]).bookings[-1]
    assert (booking.task, booking.start, booking.run_seconds) == ("vague", *expected)


def test_a_booking_stretches_only_as_far_as_promises_give_way():
    running, behind = booked(0, 100, task="running"), booked(100, 200, task="behind")
    crowded = fleet(host(bookings=[running, behind]))
    assert [b.span for b in stretch(crowded, running, 150, [waiting(behind, 150)], 10)] == [(0, 150), (150, 250)]
    assert stretch(crowded, running, 151, [waiting(behind, 150)], 10) is None


def test_waiting_tasks_make_way_one_after_another():
    running, *queue = (booked(start, start + 100) for start in range(0, 500, 100))
    patient = [waiting(booking, booking.start + 30) for booking in queue]
    changed = stretch(fleet(host(bookings=[running, *queue])), running, 130, patient, 10)
    assert [booking.start for booking in changed] == [0, 130, 230, 330, 430]


def test_a_waiting_task_moves_to_another_host_where_its_promise_holds():
    running, behind = booked(0, 100, task="running"), booked(100, 200, task="behind")
    hosts = fleet(host(bookings=[running, behind]), host("o", lent=[(100, 300)]))
    assert [(b.host, b.start) for b in stretch(hosts, running, 900, [waiting(behind, 100)], 10)] == [
        ("h", 0),
        ("o", 100),
    ]


@pytest.mark.parametrize(
    ("lent_until", "most", "gained"), [(1000, 999, 60), (1000, 7, 7), (125, 999, 25), (100, 999, 0)]
)
def test_running_on_takes_a_step_up_to_the_limit_or_the_end_of_lent_time(lent_until, most, gained):
    running = booked(0, 100)
    changed = run_on(fleet(host(lent=[(0, lent_until)], bookings=[running])), running, [], 90, most_seconds=most)
    assert sum(booking.run_seconds - 100 for booking in changed) == gained


def test_a_resumable_task_is_laid_out_in_pieces_and_skips_a_scrap_of_time():
    hosts = fleet(host(lent=[(0, 400), (1000, 1030), (3000, 3900)]), host("o", lent=[(2000, 2400)]))
    request = ask(1000, floors=(250, 90), resumable=True, grace_seconds=20)
    found, end = pieces(request, settle(request, hosts, 0), hosts, 0)
    assert [(piece.host, piece.start, piece.run_seconds) for piece in found] == [
        ("h", 0, 380),
        ("o", 2000, 380),
        ("h", 3000, 240),
    ]
    assert end == pytest.approx(3240)
    hurried = replace(request, stop_by=2900)
    assert plan(hosts, Rules(), 0, pending=[hurried]).bookings == []
    assert Obstacles(hosts, Rules(), 0).explain(hurried).reason == "deadline"


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 20)), min_size=1, max_size=5), st.integers(1, 15))
def test_an_owner_gets_back_the_gpus_that_lose_least(tasks, count):
    at_stake = [([f"{number}.{gpu}" for gpu in range(width)], loss) for number, (width, loss) in enumerate(tasks)]
    uuids = [uuid for gpus, _ in at_stake for uuid in gpus]
    count = min(count, len(uuids))

    def lost(taken):
        return sum(loss for gpus, loss in at_stake if set(gpus) & set(taken))

    chosen = cheapest_gpus(count, uuids, at_stake)
    assert (len(set(chosen)), lost(chosen)) == (count, min(map(lost, combinations(uuids, count))))
