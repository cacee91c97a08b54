"""Measure the time that the scheduler takes to place one task in a large, well-booked fleet, or in a share of it."""

import itertools
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import scheduler
from gputide.core.spans import Span
from gputide.core.units import DAY, HOUR, MINUTE
from gputide.core.weekly import weekly_spans
from scheduler import Calendar, Fleet, Host, Mix, Request, RunTime, Shape

RESERVATION_COUNT = 50_000
TIMED_PLACEMENTS = 1000
NOW = 1_803_902_400  # This is noon on a Monday.
LENT_PERIOD = Span(NOW, NOW + 45 * DAY)
LENT_HOURS = ["19:00-08:00; Sat-Sun", "18:00-07:00; Sat-Sun", "20:00-09:00", "always"]

# A task's length lies between these two, and is up to twice as long on a slow kind of GPU.
SHORTEST_TASK_SECONDS = 10 * MINUTE
LONGEST_TASK_SECONDS = 12 * HOUR
MAX_SLOWNESS = 2
EXPECTED_SHARE_OF_RESERVED_TIME = 0.7


def measure(nodes: Sequence[Host], pods: Sequence[Request], fleet_share: float) -> dict[str, float]:
    """Have the scheduler itself fill the calendars, and then time its next placements.

    Each timed task is booked too, so that the scheduler can reuse no answer.
    """
    rng = random.Random(0)
    hosts = _draw_hosts(nodes, fleet_share, rng)
    shapes = (Shape(pod.gpus, pod.share_mib, pod.cpus, pod.memory_mib or 0) for pod in pods)
    fleet = Fleet(map(Calendar.of, hosts), Mix.of(shapes))
    gpu_pods = [pod for pod in pods if pod.gpus]

    placement_seconds = []
    booked_count = 0
    for request in _draw_requests(gpu_pods, fleet.kinds, rng):
        is_timed = booked_count >= RESERVATION_COUNT * fleet_share
        began = time.perf_counter()
        if booking := scheduler.place(request, fleet, NOW):
            fleet.book(booking)
            booked_count += 1
        if is_timed:
            placement_seconds.append(time.perf_counter() - began)
        if len(placement_seconds) == TIMED_PLACEMENTS:
            break
    return {
        "hosts": len(hosts),
        "gpus": sum(len(host.gpus) for host in hosts),
        "reservations": booked_count - TIMED_PLACEMENTS,
        "median_ms": 1000 * statistics.median(placement_seconds),
        "p95_ms": 1000 * statistics.quantiles(placement_seconds, n=20)[-1],
    }


def _draw_hosts(nodes: Sequence[Host], fleet_share: float, rng: random.Random) -> list[Host]:
    """Draw a share of the nodes, and lend each one on one of the weekly schedules."""
    schedules = [tuple(weekly_spans(hours, "UTC", LENT_PERIOD)) for hours in LENT_HOURS]
    host_count = round(len(nodes) * fleet_share)
    hosts = []
    for node in rng.sample(nodes, host_count):
        lent_spans = rng.choice(schedules)
        gpus = tuple(replace(gpu, lent=lent_spans) for gpu in node.gpus)
        hosts.append(replace(node, gpus=gpus, turnover_seconds=5))
    return hosts


def _draw_requests(pods: Sequence[Request], gpu_kinds: Sequence[str], rng: random.Random) -> Iterator[Request]:
    """Yield requests without end. They have the shapes of real pods, and lengths that are even on a log scale."""
    slowness_by_kind = {kind: rng.uniform(1, MAX_SLOWNESS) for kind in gpu_kinds}
    length_ratio = LONGEST_TASK_SECONDS / SHORTEST_TASK_SECONDS
    for number in itertools.count():
        seconds = SHORTEST_TASK_SECONDS * length_ratio ** rng.random()
        run_times = {}
        for kind, slowness in slowness_by_kind.items():
            run_times[kind] = RunTime(
                expected_seconds=EXPECTED_SHARE_OF_RESERVED_TIME * seconds * slowness,
                reserved_seconds=round(seconds * slowness),
            )
        yield replace(
            rng.choice(pods),
            task=str(number),
            run_times=run_times,
            launch_seconds=5,
            grace_seconds=30,
            start_by=NOW + 14 * DAY,
        )
