"""Which jobs keep running when capacity changes, if jobs can be checkpointed.

The problem is from Benoit's talk (credited in docs/operators/simulator.md), which names these algorithms without giving them, so
they are derived here from its statement. Time is cut into sections with a known number of processors. No work may be
lost: jobs that go into the next section without a checkpoint must fit in the fewest processors that it could have.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import inf

_MILD, _STRICT = 2, 32
_WELL_BEHIND = 0.9


class Step(IntEnum):
    """What a job does in a section."""

    WAIT = 0
    RUN_AND_SAVE = 1
    RUN = 2


@dataclass(frozen=True)
class Job:
    processors: int
    save_seconds: float
    restore_seconds: float
    worked_seconds: float = 0
    last: Step = Step.WAIT


@dataclass(frozen=True)
class Section:
    start: float
    seconds: float
    processors: int
    safe_processors: int
    """The fewest that the next section can have."""

    def steps(self, job: Job) -> Sequence[Step]:
        """A job with unsaved work has to go on."""
        return (Step.RUN_AND_SAVE, Step.RUN) if job.last is Step.RUN else list(Step)

    def useful_seconds(self, job: Job, step: Step) -> float:
        if step is Step.WAIT:
            return 0
        overhead = job.restore_seconds * (job.last is Step.WAIT) + job.save_seconds * (step is Step.RUN_AND_SAVE)
        return max(0, self.seconds - overhead)

    def work(self, job: Job, step: Step) -> float:
        return job.processors * self.useful_seconds(job, step)

    def fair_work(self, job: Job, step: Step, strictness: int = _MILD) -> float:
        behind = (self.start + self.seconds) / (job.worked_seconds + self.seconds)
        return self.work(job, step) * float(min(behind, 1e6) ** strictness)

    def yield_of(self, job: Job, step: Step) -> float:
        """The share of all time, up to the section's end, in which the job has made progress."""
        return (job.worked_seconds + self.useful_seconds(job, step)) / (self.start + self.seconds)


Chooser = Callable[[Sequence[Job], Section], list[Step]]


def greedy_goodput(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Running jobs stay, since they need no restore. The widest of the others fill what is left."""
    return _greedy(jobs, section, lambda job: (job.last is Step.WAIT, -job.processors))


def greedy_yield(jobs: Sequence[Job], section: Section) -> list[Step]:
    """The jobs that are furthest behind run, and as many as can are saved, so that they can make way next time."""
    return _greedy(jobs, section, lambda job: (job.worked_seconds,), saves_all=True)


def greedy_both(jobs: Sequence[Job], section: Section) -> list[Step]:
    """The jobs that are furthest behind run, but a running job makes way only for one that is well behind it."""
    return _greedy(jobs, section, lambda job: (job.worked_seconds * (1 if job.last is Step.WAIT else _WELL_BEHIND),))


def best_goodput(jobs: Sequence[Job], section: Section) -> list[Step]:
    return _best(jobs, section, 0, lambda total, job, step: total + section.work(job, step))[1]


def best_yield(jobs: Sequence[Job], section: Section) -> list[Step]:
    """The best minimum yield. Many choices reach it, and among those the jobs that are nearly last come first."""
    lowest, _ = _best(jobs, section, inf, lambda lowest, job, step: min(lowest, section.yield_of(job, step)))

    def gain(total: float, job: Job, step: Step) -> float:
        return total + section.fair_work(job, step, _STRICT) if section.yield_of(job, step) >= lowest else -inf

    return _best(jobs, section, 0, gain)[1]


def best_both(jobs: Sequence[Job], section: Section) -> list[Step]:
    """The most work, where that of a job counts for more the further behind it is."""
    return _best(jobs, section, 0, lambda total, job, step: total + section.fair_work(job, step))[1]


POLICIES: dict[str, Chooser] = {
    "greedy-goodput": greedy_goodput,
    "greedy-yield": greedy_yield,
    "greedy-both": greedy_both,
    "dp-goodput": best_goodput,
    "dp-yield": best_yield,
    "dp-both": best_both,
}


def _greedy(
    jobs: Sequence[Job], section: Section, rank: Callable[[Job], tuple[float, ...]], *, saves_all: bool = False
) -> list[Step]:
    steps, free, safe = [Step.WAIT] * len(jobs), section.processors, 0 if saves_all else section.safe_processors
    for index in sorted(range(len(jobs)), key=lambda index: (jobs[index].last is not Step.RUN, *rank(jobs[index]))):
        if (width := jobs[index].processors) <= free:
            free -= width
            steps[index] = Step.RUN if width <= safe else Step.RUN_AND_SAVE
            safe -= width * (steps[index] is Step.RUN)
    return steps


# The steps so far, as a chain from the last job back to the first. Chains share their tails.
_Chain = tuple[Step, "_Chain"] | None


def _best(
    jobs: Sequence[Job], section: Section, nothing: float, gain: Callable[[float, Job, Step], float]
) -> tuple[float, list[Step]]:
    """A knapsack with two sizes: the processors in use, and those of them whose work is not saved."""
    table: dict[tuple[int, int], tuple[float, _Chain]] = {(0, 0): (nothing, None)}
    for job in jobs:
        grown: dict[tuple[int, int], tuple[float, _Chain]] = {}
        for step in section.steps(job):
            more_used, more_unsaved = job.processors * (step is not Step.WAIT), job.processors * (step is Step.RUN)
            for (used, unsaved), (value, chain) in table.items():
                state = used + more_used, unsaved + more_unsaved
                if state[0] <= section.processors and state[1] <= section.safe_processors:
                    value = gain(value, job, step)
                    if value > grown.get(state, (-inf,))[0]:
                        grown[state] = value, (step, chain)
        table = grown
    value, chain = max(table.values(), key=lambda entry: entry[0])
    return value, list(_unwound(chain))[::-1]


def _unwound(chain: _Chain) -> Iterator[Step]:
    while chain:
        step, chain = chain
        yield step
