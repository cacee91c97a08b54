"""Measuring the outcome of a simulation. docs/operators/simulator.md defines each figure."""

from collections.abc import Iterable
from statistics import median

from gputide.core.units import HOUR
from gputide.simulation.site import Site
from gputide.simulation.tasks import Attempt, Ending
from gputide.simulation.wording import Figures
from predictor.demand import Series, Use
from scheduler import Booking


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def total_work(attempts: Iterable[Attempt]) -> float:
    """Return the GPU-seconds that attempts have worked, or the core-seconds for tasks that have no GPUs."""
    return sum(attempt.worked_seconds * attempt.task.width for attempt in attempts)


def is_lost(attempt: Attempt) -> bool:
    return attempt.ending in (Ending.OUTRAN, Ending.INTERRUPTED)


def completion_figures(site: Site) -> Figures:
    """Measure how many tasks finished, and how long that took them."""
    turnarounds = []
    slowdowns = []
    for task in site.tasks.values():
        if task.finished_at is not None:
            turnaround_seconds = task.finished_at - task.submitted_at
            turnarounds.append(turnaround_seconds)
            slowdowns.append(turnaround_seconds / max(task.needs_seconds, 1))
    left_over_count = len(site.pending) + len(site.planned) + len(site.running)
    return {
        "finished": share(len(turnarounds), len(site.tasks)),
        "left_over": share(left_over_count, len(site.tasks)),
        "median_turnaround_seconds": median(turnarounds) if turnarounds else None,
        "max_stretch": max(slowdowns, default=None),
    }


def recent_demand(site: Site, hours: int) -> Series:
    """Return the demand of guaranteed work in the last whole hours, as the live service measures it."""
    end = site.now // HOUR * HOUR
    start = end - hours * HOUR
    uses = []
    for attempt in reversed(site.attempts):
        if attempt.left_at <= start:
            break
        if not attempt.task.is_standby:
            uses.append(_use(site, attempt.booking, until=attempt.left_at))
    for booking in site.running.values():
        uses.append(_use(site, booking, until=site.now))
    return Series.of(uses, start, end)


def _use(site: Site, booking: Booking, until: float) -> Use:
    submitted_at = site.tasks[booking.task].submitted_at
    return Use(submitted_at, booking.start, until, gpus=len(booking.gpus), cpus=0, memory_mib=0)
