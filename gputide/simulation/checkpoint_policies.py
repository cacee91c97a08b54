"""Which jobs keep running when capacity changes, if jobs can be checkpointed.

The problem is from Benoit's talk (credited in docs/operators/simulator.md). The talk names these algorithms without
giving them, so they are derived here from its statement of the problem. Time is cut into sections with a known number
of processors. No work may be lost: jobs that go into the next section without a checkpoint must fit in the fewest
processors that it could have.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import inf

# A job's work is weighted by how far behind the job is, raised to one of these powers.
_MILD_FAIRNESS = 2
_STRICT_FAIRNESS = 32
_MAX_BEHIND_RATIO = 1e6
_WELL_BEHIND_SHARE = 0.9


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
    last_step: Step = Step.WAIT


@dataclass(frozen=True)
class Section:
    start: float
    seconds: float
    processors: int
    safe_processors: int
    """The fewest processors that the next section can have."""

    def allowed_steps(self, job: Job) -> Sequence[Step]:
        has_unsaved_work = job.last_step is Step.RUN
        return (Step.RUN_AND_SAVE, Step.RUN) if has_unsaved_work else list(Step)

    def useful_seconds(self, job: Job, step: Step) -> float:
        if step is Step.WAIT:
            return 0
        restore_seconds = job.restore_seconds if job.last_step is Step.WAIT else 0
        save_seconds = job.save_seconds if step is Step.RUN_AND_SAVE else 0
        return max(0, self.seconds - (restore_seconds + save_seconds))

    def work(self, job: Job, step: Step) -> float:
        return job.processors * self.useful_seconds(job, step)

    def fair_work(self, job: Job, step: Step, fairness: int = _MILD_FAIRNESS) -> float:
        """Return the job's work, counted for more the further behind the job is."""
        behind_ratio = (self.start + self.seconds) / (job.worked_seconds + self.seconds)
        weight = float(min(behind_ratio, _MAX_BEHIND_RATIO) ** fairness)
        return self.work(job, step) * weight

    def yield_of(self, job: Job, step: Step) -> float:
        """Return the share of all time, up to the section's end, in which the job has made progress."""
        return (job.worked_seconds + self.useful_seconds(job, step)) / (self.start + self.seconds)


Chooser = Callable[[Sequence[Job], Section], list[Step]]
"""Returns each job's step in a section."""


def greedy_goodput(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Keep the running jobs, since they need no restore, and fill what is left with the widest of the others."""
    return _choose_greedily(jobs, section, lambda job: (job.last_step is Step.WAIT, -job.processors))


def greedy_yield(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Run the jobs that are furthest behind, and save them all, so that they can make way next time."""
    return _choose_greedily(jobs, section, lambda job: (job.worked_seconds,), saves_all=True)


def greedy_both(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Run the jobs that are furthest behind, but stop a running job only for one that is well behind it."""

    def rank(job: Job) -> tuple[float]:
        if job.last_step is Step.WAIT:
            return (job.worked_seconds,)
        return (job.worked_seconds * _WELL_BEHIND_SHARE,)

    return _choose_greedily(jobs, section, rank)


def best_goodput(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Find the steps that do the most work."""
    _, steps = _maximise(jobs, section, 0, lambda total, job, step: total + section.work(job, step))
    return steps


def best_yield(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Find the steps with the best minimum yield. Of the many that reach it, favour the jobs that are nearly last."""
    best_minimum, _ = _maximise(jobs, section, inf, lambda lowest, job, step: min(lowest, section.yield_of(job, step)))

    def add_step(total: float, job: Job, step: Step) -> float:
        if section.yield_of(job, step) < best_minimum:
            return -inf
        return total + section.fair_work(job, step, _STRICT_FAIRNESS)

    _, steps = _maximise(jobs, section, 0, add_step)
    return steps


def best_both(jobs: Sequence[Job], section: Section) -> list[Step]:
    """Find the steps that do the most work, where a job's work counts for more the further behind it is."""
    _, steps = _maximise(jobs, section, 0, lambda total, job, step: total + section.fair_work(job, step))
    return steps


POLICIES: dict[str, Chooser] = {
    "greedy-goodput": greedy_goodput,
    "greedy-yield": greedy_yield,
    "greedy-both": greedy_both,
    "dp-goodput": best_goodput,
    "dp-yield": best_yield,
    "dp-both": best_both,
}


def _choose_greedily(
    jobs: Sequence[Job], section: Section, rank: Callable[[Job], tuple[float, ...]], *, saves_all: bool = False
) -> list[Step]:
    """Run each job that still fits, taking those with unsaved work first and the others by ascending `rank`."""

    def order(index: int) -> tuple[bool, tuple[float, ...]]:
        job = jobs[index]
        return job.last_step is not Step.RUN, rank(job)

    steps = [Step.WAIT] * len(jobs)
    free_processors = section.processors
    safe_processors = 0 if saves_all else section.safe_processors
    for index in sorted(range(len(jobs)), key=order):
        width = jobs[index].processors
        if width > free_processors:
            continue
        free_processors -= width
        if width <= safe_processors:
            steps[index] = Step.RUN
            safe_processors -= width
        else:
            steps[index] = Step.RUN_AND_SAVE
    return steps


# The steps chosen so far, as a linked list from the last job back to the first. Such lists share their tails.
_Chain = tuple[Step, "_Chain"] | None


def _maximise(
    jobs: Sequence[Job], section: Section, initial_value: float, add_step: Callable[[float, Job, Step], float]
) -> tuple[float, list[Step]]:
    """Return the highest value that any allowed steps reach, with those steps.

    This is a knapsack problem with two sizes: the processors in use, and those of them whose work is not saved.
    """
    best_by_state: dict[tuple[int, int], tuple[float, _Chain]] = {(0, 0): (initial_value, None)}
    for job in jobs:
        best_with_job: dict[tuple[int, int], tuple[float, _Chain]] = {}
        for step in section.allowed_steps(job):
            added_used = 0 if step is Step.WAIT else job.processors
            added_unsaved = job.processors if step is Step.RUN else 0
            for (used, unsaved), (value, chain) in best_by_state.items():
                used += added_used
                unsaved += added_unsaved
                if used > section.processors or unsaved > section.safe_processors:
                    continue
                value = add_step(value, job, step)
                best_value, _ = best_with_job.get((used, unsaved), (-inf, None))
                if value > best_value:
                    best_with_job[used, unsaved] = (value, (step, chain))
        best_by_state = best_with_job
    value, chain = max(best_by_state.values(), key=lambda entry: entry[0])
    return value, _chain_to_list(chain)


def _chain_to_list(chain: _Chain) -> list[Step]:
    steps = []
    while chain:
        step, chain = chain
        steps.append(step)
    return steps[::-1]
