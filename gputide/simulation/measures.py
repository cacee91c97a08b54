"""What a simulation came to. docs/operators/simulator.md defines each figure."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from statistics import median

from gputide.core.units import HOUR
from gputide.simulation.site import Site
from gputide.simulation.tasks import Attempt, Ending
from gputide.simulation.wording import Figures
from predictor.demand import Series, Use


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def work(attempts: Sequence[Attempt], counts: Callable[[Attempt], bool]) -> float:
    return sum(attempt.worked_seconds * attempt.task.width for attempt in attempts if counts(attempt))


def is_lost(attempt: Attempt) -> bool:
    return attempt.ending in (Ending.OUTRAN, Ending.INTERRUPTED)


def waits(site: Site) -> Figures:
    done = [
        (task.finished_at - task.submitted_at, task) for task in site.tasks.values() if task.finished_at is not None
    ]
    return {
        "finished": share(len(done), len(site.tasks)),
        "left_over": share(len(site.pending) + len(site.planned) + len(site.running), len(site.tasks)),
        "median_turnaround_seconds": median(seconds for seconds, _ in done) if done else None,
        "max_stretch": max((seconds / max(task.needs_seconds, 1) for seconds, task in done), default=None),
    }


def demand(site: Site, hours: int) -> Series:
    """Of guaranteed work in the last whole hours, as the live service measures it."""
    end = site.now // HOUR * HOUR
    recent = takewhile(lambda attempt: attempt.left_at > end - hours * HOUR, reversed(site.attempts))
    ran = [(attempt.booking, attempt.left_at) for attempt in recent if not attempt.task.is_standby]
    uses = [
        Use(site.tasks[booking.task].submitted_at, booking.start, until, len(booking.gpus), 0, 0)
        for booking, until in [*ran, *((booking, site.now) for booking in site.running.values())]
    ]
    return Series.of(uses, end - hours * HOUR, end)
