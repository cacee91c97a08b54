from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.core.spans import Span, merge
from scheduler import Booking, Calendar, Gpu, Host, Request, RunTime, Waiting, first_fit, place, plan, stretch


def host(name="h", kinds=("A",), lent=((0, 1000),), bookings=(), **fields):
    spans = tuple(Span(*span) for span in lent)
    gpus = tuple(Gpu(f"{name}{number}", kind, 24576, spans) for number, kind in enumerate(kinds))
    return Host(name, **{"cpus": 8, "memory_mib": 1000} | fields, gpus=gpus, bookings=tuple(bookings))


def ask(seconds=100, task="new", **fields):
    times = seconds if isinstance(seconds, dict) else {"A": seconds}
    return Request(task, {kind: RunTime(time, time) for kind, time in times.items()}, **fields)


def booked(start, end, gpu="h0", task=None, cpus=1, memory_mib=1):
    return Booking(task or f"{gpu}@{start}", gpu[:-1], (gpu,), "A", cpus, memory_mib, start, end)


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
}


@pytest.mark.parametrize(("hosts", "request_", "expected"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_placement(hosts, request_, expected):
    booking = place(request_, map(Calendar, hosts), now=0)
    assert (" ".join(booking.gpus), booking.start) == expected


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
    "too_few_lent": ([replace(host(), gpus=(*host().gpus, Gpu("h1", "A", 24576, ())))], ask(gpus=2)),
    "fully_booked": ([host(bookings=[booked(50, 950)])], ask()),
    "slot_taken": ([host(bookings=[booked(50, 60)])], ask(not_before=0, start_by=0)),
    "not_lent": ([host()], ask(not_before=950, start_by=950)),
    "deadline": ([host(lent=[(500, 900)])], ask(stop_by=599)),
    "starts_too_late": ([host(lent=[(500, 900)])], ask(start_by=499)),
    "gpu_busy": ([replace(host(), gpus=(replace(host().gpus[0], busy=True),))], ask()),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_every_refusal_keeps_its_reason(reason):
    hosts, request = REFUSALS[reason]
    assert first_fit([request], list(map(Calendar, hosts)), now=0).reason == reason


def test_less_time_is_booked_only_where_no_stretch_is_long_enough():
    choices = [ask(2000), ask(500), ask(100)]
    assert first_fit(choices, [Calendar(host())], now=0).run_seconds == 500
    assert first_fit(choices, [Calendar(host(bookings=[booked(200, 900)]))], now=0).reason == "fully_booked"


def test_displaced_tasks_choose_first_then_booked_ones_move_up_then_new_ones():
    old = booked(600, 700, task="old")
    result = plan(
        [host(bookings=[old])],
        0,
        displaced=[[ask(task="displaced")]],
        waiting=[Waiting(ask(task="old", start_by=600), old)],
        pending=[[ask()]],
    )
    assert [(booking.task, booking.start) for booking in result.bookings] == [
        ("displaced", 0),
        ("old", 100),
        ("new", 200),
    ]


def test_a_booking_stretches_only_as_far_as_promises_give_way():
    running, behind = booked(0, 100, task="running"), booked(100, 200, task="behind")
    waiting = [Waiting(ask(task="behind", start_by=150), behind)]
    crowded = host(bookings=[running, behind])
    assert [booking.span for booking in stretch(crowded, "running", 150, waiting, 10)] == [(0, 150), (150, 250)]
    assert stretch(crowded, "running", 151, waiting, 10) is None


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


def is_valid(machine, bookings):
    lent = {gpu.uuid: gpu.lent for gpu in machine.gpus}
    for second in range(80):
        active = [booking for booking in bookings if booking.start <= second < booking.end]
        used = [uuid for booking in active for uuid in booking.gpus]
        if (
            len(used) != len(set(used))
            or not all(any(span.start <= second < span.end for span in lent[uuid]) for uuid in used)
            or sum(booking.cpus for booking in active) > machine.cpus
            or sum(booking.memory_mib for booking in active) > machine.memory_mib
        ):
            return False
    return True


def earliest_end_by_brute_force(machine, bookings, request):
    candidates = sorted(
        (start + time.reserved_seconds, start, kind, chosen)
        for kind, time in request.run_times.items()
        for chosen in combinations([gpu.uuid for gpu in machine.gpus if gpu.kind == kind], request.gpus)
        for start in range(request.not_before, 61)
    )
    for end, start, kind, chosen in candidates:
        if is_valid(
            machine, [*bookings, Booking("x", "h", chosen, kind, request.cpus, request.memory_mib, start, end)]
        ):
            return end
    return None


@given(gpus, st.lists(requests, max_size=6))
def test_nothing_is_booked_twice_and_each_task_gets_the_earliest_finish(cards, asked):
    machine = Host("h", 4, 8, tuple(Gpu(f"g{n}", kind, 1, lent) for n, (kind, lent) in enumerate(cards)))
    calendar = Calendar(machine)
    for number, request in enumerate(asked):
        booking = place(replace(request, task=str(number)), [calendar], now=0)
        assert (booking and booking.end) == earliest_end_by_brute_force(machine, calendar.bookings.values(), request)
        if booking:
            calendar.book(booking)
            assert is_valid(machine, calendar.bookings.values())
