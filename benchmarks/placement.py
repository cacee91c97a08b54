"""The time to place one task in a large, well-booked fleet, and in a tenth of it."""

import random
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import scheduler
from gputide.core.spans import Span
from gputide.core.units import DAY, HOUR
from gputide.core.weekly import weekly_spans
from scheduler import Calendar, Fleet, Host, Mix, Request, RunTime, Shape

RESERVATIONS, MEASURED = 50_000, 1000
NOW = 1_803_902_400  # noon on a Monday
HOURS = ["19:00-08:00; Sat-Sun", "18:00-07:00; Sat-Sun", "20:00-09:00", "always"]


def measure(nodes: Sequence[Host], pods: Sequence[Request], share: float) -> dict[str, float]:
    """The reservations are made by the scheduler itself, and each timed task is booked too, so no answer is reused."""
    rng = random.Random(0)
    lent = [tuple(weekly_spans(spec, "UTC", Span(NOW, NOW + 45 * DAY))) for spec in HOURS]
    hosts = [_lent(node, rng.choice(lent)) for node in rng.sample(list(nodes), round(len(nodes) * share))]
    mix = Mix.of(Shape(pod.gpus, pod.share_mib, pod.cpus, pod.memory_mib or 0) for pod in pods)
    fleet, seconds, booked = Fleet(map(Calendar.of, hosts), mix), [], 0
    for request in _requests([pod for pod in pods if pod.gpus], fleet.kinds, rng):
        began = time.perf_counter()
        if booking := scheduler.place(request, fleet, NOW):
            fleet.book(booking)
        if booked >= RESERVATIONS * share:
            seconds.append(time.perf_counter() - began)
        booked += booking is not None
        if len(seconds) == MEASURED:
            break
    return {
        "hosts": len(hosts),
        "gpus": sum(len(host.gpus) for host in hosts),
        "reservations": booked - MEASURED,
        "median_ms": 1000 * statistics.median(seconds),
        "p95_ms": 1000 * statistics.quantiles(seconds, n=20)[-1],
    }


def _lent(node: Host, spans: tuple[Span, ...]) -> Host:
    return replace(node, gpus=tuple(replace(gpu, lent=spans) for gpu in node.gpus), turnover_seconds=5)


def _requests(pods: Sequence[Request], kinds: Sequence[str], rng: random.Random) -> Iterator[Request]:
    """Real shapes, with lengths of 10 minutes to 24 hours, on kinds of GPU that differ in speed by up to two times."""
    slowness = {kind: rng.uniform(1, 2) for kind in kinds}
    for number in count():
        seconds = 600 * (12 * HOUR / 600) ** rng.random()
        times = {kind: RunTime(0.7 * seconds * slow, round(seconds * slow)) for kind, slow in slowness.items()}
        limits = {"launch_seconds": 5, "grace_seconds": 30, "start_by": NOW + 14 * DAY}
        yield replace(rng.choice(pods), task=str(number), run_times=times, **limits)
