"""Where a single task is placed."""

import pytest

from gputide.core.units import DAY, HOUR
from scheduler import Fleet, Mix, Rules, Shape, place, plan
from tests.scheduler.builders import make_booking, make_calendar, make_fleet, make_request

# Each case has the hosts, the request, and the GPUs and start that it should get.
PLACEMENTS = {
    "an idle host starts it now": ([make_calendar()], make_request(), ("h0", 0)),
    "it waits for lent time": ([make_calendar(lent=[(500, 900)])], make_request(), ("h0", 500)),
    "a gap that is long enough is filled": (
        [make_calendar(bookings=[make_booking(0, 50), make_booking(150, 900)])],
        make_request(),
        ("h0", 50),
    ),
    "a gap that is too short is skipped": (
        [make_calendar(bookings=[make_booking(0, 50), make_booking(149, 900)])],
        make_request(),
        ("h0", 900),
    ),
    "launch, grace and turnover need room": (
        [make_calendar(lent=[(0, 109), (200, 310)], turnover_seconds=2)],
        make_request(launch_seconds=5, grace_seconds=3),
        ("h0", 200),
    ),
    "a faster GPU later beats a slower one now": (
        [make_calendar(), make_calendar("f", kinds=["B"], lent=[(200, 900)])],
        make_request({"A": 400, "B": 100}),
        ("f0", 200),
    ),
    "a faster GPU much later does not": (
        [make_calendar(), make_calendar("f", kinds=["B"], lent=[(350, 900)])],
        make_request({"A": 400, "B": 100}),
        ("h0", 0),
    ),
    "a free GPU waits for CPUs": (
        [make_calendar(kinds="AA", bookings=[make_booking(0, 70, cpus=7)])],
        make_request(cpus=2),
        ("h0", 70),
    ),
    "a free GPU waits for memory": (
        [make_calendar(kinds="AA", bookings=[make_booking(0, 70, memory_mib=600)])],
        make_request(),
        ("h0", 70),
    ),
    "the tighter gap is used": (
        [make_calendar(kinds="AA", bookings=[make_booking(100, 200, "h1")])],
        make_request(),
        ("h1", 0),
    ),
    "a task's GPUs are of one kind": (
        [make_calendar(kinds="AB"), make_calendar("w", kinds="AA", lent=[(300, 900)])],
        make_request({"A": 100, "B": 100}, gpus=2),
        ("w0 w1", 300),
    ),
    "only a host that allows a network gives one": (
        [make_calendar(), make_calendar("n", features=frozenset({"network"}))],
        make_request(features=frozenset({"network"})),
        ("n0", 0),
    ),
    "a whole host is kept free for a wide task": (
        [make_calendar(kinds="AAAA"), make_calendar("u", kinds="AAAA", bookings=[make_booking(0, 900, "u0")])],
        make_request(),
        ("u1", 0),
    ),
    "a share goes to a card that is already shared": (
        [make_calendar(kinds="AA", bookings=[make_booking(0, 900, "h1", share_mib=8000)])],
        make_request(share_mib=8000),
        ("h1", 0),
    ),
    "a whole card waits for every share on it": (
        [make_calendar(bookings=[make_booking(0, 300, share_mib=1)])],
        make_request(),
        ("h0", 300),
    ),
    "a long task goes to the safe host, even a little later": (
        [make_calendar(lent=[(0, DAY)], losses_per_day=2), make_calendar("s", lent=[(HOUR, DAY)])],
        make_request(10 * HOUR),
        ("s0", HOUR),
    ),
    "a short task leaves the safe host free": (
        [make_calendar("s"), make_calendar(losses_per_day=2)],
        make_request(),
        ("h0", 0),
    ),
    "a long task that can resume leaves the safe host free": (
        [make_calendar("s", lent=[(0, DAY)]), make_calendar(lent=[(0, DAY)], losses_per_day=2)],
        make_request(10 * HOUR, resumable=True),
        ("h0", 0),
    ),
}


@pytest.mark.parametrize("case", PLACEMENTS)
def test_a_task_gets_the_best_place(case):
    calendars, request, (gpus, start) = PLACEMENTS[case]
    booking = place(request, make_fleet(*calendars), now=0)
    assert list(booking.gpus) == gpus.split()
    assert booking.start == start


def test_no_gpu_is_stranded_without_cpus():
    """On the small host, this task would leave three GPUs and no CPU for the tasks that usually come."""
    small = make_calendar("small", kinds="AAAA", cpus=8)
    big = make_calendar("big", kinds="AAAA", cpus=32)
    usual_tasks = Mix.of(Shape(gpus=1, cpus=2) for _ in range(50))
    booking = place(make_request(cpus=8), Fleet([small, big], usual_tasks), now=0)
    assert booking.host == "big"


def test_shares_add_up_to_what_the_card_really_has():
    requests = [make_request(task=str(number), share_mib=2000) for number in range(24)]
    result = plan(make_fleet(make_calendar(cpus=64, card_mib=46068)), Rules(), now=0, pending=requests)
    *first_starts, last_start = [booking.start for booking in result.bookings]
    assert len(first_starts) == 23
    assert set(first_starts) == {0}
    assert last_start == 100
