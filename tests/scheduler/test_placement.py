from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.core.spans import Span, merge
from scheduler import Booking, Calendar, Fleet, Gpu, Host, Mix, Obstacles, Rules, Shape, place, plan, settle
from tests.scheduler.parts import ask, booked, fleet, host

HOUR, DAY = 3600, 86400
SHARING = {"cpus": 64, "card_mib": 46068}

PLACEMENTS = {
    "an idle host starts it now": ([host()], ask(), ("h0", 0)),
    "it waits for lent time": ([host(lent=[(500, 900)])], ask(), ("h0", 500)),
    "a gap that is long enough is filled": ([host(bookings=[booked(0, 50), booked(150, 900)])], ask(), ("h0", 50)),
    "a gap that is too short is not": ([host(bookings=[booked(0, 50), booked(149, 900)])], ask(), ("h0", 900)),
    "launch, grace and turnover need room": (
        [host(lent=[(0, 109), (200, 310)], turnover_seconds=2)],
        ask(launch_seconds=5, grace_seconds=3),
        ("h0", 200),
    ),
    "a faster GPU later beats a slower one now": (
        [host(), host("f", kinds=["B"], lent=[(200, 900)])],
        ask({"A": 400, "B": 100}),
        ("f0", 200),
    ),
    "unless it is too much later": (
        [host(), host("f", kinds=["B"], lent=[(350, 900)])],
        ask({"A": 400, "B": 100}),
        ("h0", 0),
    ),
    "a free GPU waits for CPUs": ([host(kinds="AA", bookings=[booked(0, 70, cpus=7)])], ask(cpus=2), ("h0", 70)),
    "and for memory": ([host(kinds="AA", bookings=[booked(0, 70, memory_mib=600)])], ask(), ("h0", 70)),
    "the tighter gap is used": ([host(kinds="AA", bookings=[booked(100, 200, "h1")])], ask(), ("h1", 0)),
    "a task's GPUs are of one kind": (
        [host(kinds="AB"), host("w", kinds="AA", lent=[(300, 900)])],
        ask({"A": 100, "B": 100}, gpus=2),
        ("w0 w1", 300),
    ),
    "only a host that allows a network gives one": (
        [host(), host("n", features=frozenset({"network"}))],
        ask(features=frozenset({"network"})),
        ("n0", 0),
    ),
    "a whole host is kept free for a wide task": (
        [host(kinds="AAAA"), host("u", kinds="AAAA", bookings=[booked(0, 900, "u0")])],
        ask(),
        ("u1", 0),
    ),
    "a share goes to a card that is already shared": (
        [host(kinds="AA", bookings=[booked(0, 900, "h1", share_mib=8000)])],
        ask(share_mib=8000),
        ("h1", 0),
    ),
    "a whole card waits for every share on it": ([host(bookings=[booked(0, 300, share_mib=1)])], ask(), ("h0", 300)),
    "a long task goes to the safe host, even a little later": (
        [host(lent=[(0, DAY)], losses_per_day=2), host("s", lent=[(HOUR, DAY)])],
        ask(10 * HOUR),
        ("s0", HOUR),
    ),
    "a short one leaves it free": ([host("s"), host(losses_per_day=2)], ask(), ("h0", 0)),
    "and so does a long one that can resume": (
        [host("s", lent=[(0, DAY)]), host(lent=[(0, DAY)], losses_per_day=2)],
        ask(10 * HOUR, resumable=True),
        ("h0", 0),
    ),
}


@pytest.mark.parametrize(("hosts", "request_", "expected"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_placement(hosts, request_, expected):
    booking = place(request_, fleet(*hosts), now=0)
    assert (" ".join(booking.gpus), booking.start) == expected


def test_no_gpu_is_stranded_without_cpus():
    """On the small host, this task would leave three GPUs and no CPU for the tasks that usually come."""
    hosts = Fleet([host(kinds="AAAA", cpus=8), host("b", kinds="AAAA", cpus=32)], Mix.of([Shape(1, None, 2)] * 50))
    assert place(ask(cpus=8), hosts, now=0).host == "b"


def test_shares_add_up_to_what_the_card_really_has():
    tasks = [ask(task=str(number), share_mib=2000) for number in range(24)]
    starts = [booking.start for booking in plan(fleet(host(**SHARING)), Rules(), 0, pending=tasks).bookings]
    assert starts == [0] * 23 + [100]


SETTLING = {
    "the full time where it is free": ([(0, 5000)], [], (0, 2000)),
    "as much as the only stretch holds": ([(0, 700)], [], (0, 700)),
    "the full time a little later": ([(0, 700), (5000, 9000)], [], (5000, 2000)),
    "less rather than days of waiting": ([(0, 700), (2 * DAY, 3 * DAY)], [], (0, 700)),
    "the last resort where no stretch holds a floor": ([(0, 60)], [], (0, 60)),
    "but not just because longer ones are taken": ([(0, 1000)], [booked(60, 1000)], None),
}


@pytest.mark.parametrize(("lent", "bookings", "expected"), SETTLING.values(), ids=SETTLING)
def test_a_task_settles_for(lent, bookings, expected):
    booking = settle(ask(2000, floors=(500, 100), least=50), fleet(host(lent=lent, bookings=bookings)), now=0)
    assert (booking and (booking.start, booking.run_seconds)) == expected


REFUSALS = {
    "no_hosts": ([], ask()),
    "gpu_model": ([host()], ask(gpu_model="H100")),
    "gpu_memory": ([host()], ask(min_gpu_memory_mib=81920)),
    "gpu_count": ([host(kinds="AB")], ask(gpus=2)),
    "cpus": ([host()], ask(cpus=9)),
    "memory": ([host()], ask(memory_mib=1001)),
    "network": ([host()], ask(features=frozenset({"network"}))),
    "host_offline": ([host(online=False)], ask()),
    "no_lent_time": ([host(lent=[])], ask()),
    "too_long": ([host()], ask(1001)),
    "too_few_lent": (
        [Calendar.of(replace(host().host, gpus=(*host().host.gpus, Gpu("h1", "A", 24576, ()))))],
        ask(gpus=2),
    ),
    "fully_booked": ([host(bookings=[booked(50, 950)])], ask()),
    "slot_taken": ([host(bookings=[booked(50, 60)])], ask(not_before=0, start_by=0)),
    "not_lent": ([host()], ask(not_before=950, start_by=950)),
    "deadline": ([host(lent=[(500, 900)])], ask(stop_by=599)),
    "starts_too_late": ([host(lent=[(500, 900)])], ask(start_by=499)),
    "gpu_busy": ([host(busy=True)], ask()),
    "share": ([host()], ask(share_mib=1, features=frozenset({"share"}))),
    "beyond_horizon": ([host(lent=[(20 * DAY, 21 * DAY)])], ask()),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_every_refusal_keeps_its_reason(reason):
    hosts, request = REFUSALS[reason]
    assert plan(fleet(*hosts), Rules(), 0, pending=[request]).bookings == []
    assert Obstacles(fleet(*hosts), Rules(), 0).explain(request).reason == reason


lent_time = st.lists(st.builds(Span, st.integers(0, 60), st.integers(0, 60)), max_size=4).map(merge).map(tuple)
gpus = st.lists(st.tuples(st.sampled_from("AB"), lent_time), min_size=1, max_size=4)
requests = st.builds(
    ask,
    st.fixed_dictionaries({"A": st.integers(1, 15), "B": st.integers(1, 15)}),
    gpus=st.integers(1, 2),
    cpus=st.integers(1, 3),
    memory_mib=st.integers(1, 6),
    not_before=st.integers(0, 20),
)
shares = st.builds(replace, requests, gpus=st.just(1), share_mib=st.integers(1, 40))


def is_valid(machine, bookings):
    for second in {booking.start for booking in bookings}:
        active = [booking for booking in bookings if booking.start <= second < booking.end]
        if (
            any(sum(b.share_mib or 40 for b in active if gpu.uuid in b.gpus) > 40 for gpu in machine.gpus)
            or sum(booking.cpus for booking in active) > machine.cpus
            or sum(booking.memory_mib for booking in active) > machine.memory_mib
        ):
            return False
    used = [(gpu.lent, booking) for gpu in machine.gpus for booking in bookings if gpu.uuid in booking.gpus]
    return all(any(span.start <= b.start and b.end <= span.end for span in lent) for lent, b in used)


def earliest_end_by_brute_force(hosts, request, now):
    candidates = (
        (
            calendar,
            Booking(
                "x",
                "",
                chosen,
                kind,
                request.cpus,
                request.memory_mib,
                end - time.reserved_seconds,
                end,
                0,
                request.share_mib,
            ),
        )
        for end in range(61)
        for calendar in hosts
        for kind, time in request.run_times.items()
        if end - time.reserved_seconds >= max(now, request.not_before)
        for chosen in combinations([gpu.uuid for gpu in calendar.host.gpus if gpu.kind == kind], request.gpus)
    )
    return next(
        (b.end for calendar, b in candidates if is_valid(calendar.host, [*calendar.bookings.values(), b])), None
    )


@given(st.lists(gpus, min_size=1, max_size=3), st.lists(st.tuples(requests | shares, st.integers(0, 4)), max_size=8))
def test_nothing_is_booked_twice_and_each_task_gets_the_earliest_finish(cards, steps):
    """Time moves on and bookings come and go, so the indexes are tried both fresh and aged."""
    hosts = Fleet(
        Calendar.of(Host(f"h{h}", 4, 8, tuple(Gpu(f"g{n}", kind, 40, lent) for n, (kind, lent) in enumerate(own))))
        for h, own in enumerate(cards)
    )
    now, made = 0, []
    for number, (request, seconds) in enumerate(steps):
        now += seconds
        if seconds == 4 and made:
            hosts.release(made.pop(0))
        booking = place(replace(request, task=str(number)), hosts, now)
        assert (booking and booking.end) == earliest_end_by_brute_force(hosts, request, now)
        if booking:
            hosts.book(booking)
            made.append(booking)
            assert is_valid(hosts[booking.host].host, hosts[booking.host].bookings.values())
