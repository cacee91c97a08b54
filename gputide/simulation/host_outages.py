"""Jobs of known length on machines that are switched off and on without notice."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.history.runs import Job
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.spans import Span
from gputide.core.tables.reading import read_rows
from gputide.simulation import measures, policies
from gputide.simulation.policies.targets import Machines
from gputide.simulation.site import Progress, Site, switched
from gputide.simulation.tasks import Task
from gputide.simulation.wording import Figures
from scheduler import Host

MAX_PERIODS = 100_000


@dataclass(frozen=True)
class Walk:
    """The number of machines that are alive goes up or down each period, by a quarter of `spread`."""

    machines: int = 24
    spread: int = 8
    period_seconds: int = 1200
    cores: int = 24
    seed: int = 0

    def counts(self, periods: int) -> list[int]:
        if self.spread > self.machines:
            raise InputError(f"{self.machines} machines cannot vary by {self.spread}. Give a smaller --spread.")
        if periods > MAX_PERIODS:
            raise InputError(f"The jobs span more than {MAX_PERIODS:,} periods. Use a longer period, or fewer jobs.")
        rng, counts = random.Random(self.seed), [self.machines]
        while len(counts) < periods:
            moved = counts[-1] + rng.choice((-1, 1)) * (self.spread // 4)
            counts.append(min(max(moved, self.machines - self.spread), self.machines + self.spread))
        return counts


@dataclass(frozen=True)
class RigidJob:
    release_seconds: float
    run_seconds: float
    cores: int


def read_jobs(path: Path) -> list[RigidJob]:
    """Time begins at the first release. A job whose `state` is `running` began before that, and has its rest to do."""
    rows = list(read_rows(path, ["release_seconds", "run_seconds", "cores"]))
    released = [row.required("release_seconds") for row in rows if row.text("state").lower() != "running"]
    if len(set(released)) < 2:
        raise InputError(f"{path.name} needs jobs that are released at two different times at least.")
    first, jobs = min(released), []
    for row in rows:
        release, seconds = row.required("release_seconds") - first, row.required("run_seconds")
        if not (cores := row.count("cores")):
            raise row.error("cores", "must be 1 or more")
        if seconds > MAX_RUN_SECONDS:
            raise row.error("run_seconds", "is longer than any task may run")
        if (left := seconds + min(release, 0)) > 0:
            jobs.append(RigidJob(max(release, 0), left, cores))
    return jobs


def check_widths(jobs: Sequence[RigidJob], cores: int) -> None:
    if (widest := max((job.cores for job in jobs), default=0)) > cores:
        raise InputError(f"A job needs {widest} cores, and a machine has only {cores}. Raise --cores.")


def simulate(jobs: Sequence[RigidJob], walk: Walk, policy: str, progress: Progress) -> Figures:
    """Up to the last release. As in the heuristics' own paper, work that is still running then counts as goodput."""
    check_widths(jobs, walk.cores)
    period = Span(0, max((job.release_seconds for job in jobs), default=0))
    counts = walk.counts(int(period.end // walk.period_seconds) + 1)
    ids = [f"machine {number}" for number in range(walk.machines + walk.spread)]
    site = Site((Host(name, walk.cores, 0, (), online=index < counts[0]) for index, name in enumerate(ids)), 0)
    for number, job in enumerate(jobs):
        told = Job(limit_seconds=job.run_seconds)
        site.submit(Task(str(number), told, job.release_seconds, job.run_seconds, 0, job.cores, is_stated=True))
    for step, (before, after) in enumerate(pairwise(counts), 1):
        for name in ids[min(before, after) : max(before, after)]:
            site.change_host(step * walk.period_seconds, name, switched(after > before))
    machines = Machines(ids, walk.machines - walk.spread, walk.seed)
    site.run(policies.FOR_VARYING_CAPACITY[policy](site, machines), period.end, progress)

    lengths = (min(walk.period_seconds, period.end - step * walk.period_seconds) for step in range(len(counts)))
    available = walk.cores * sum(count * seconds for count, seconds in zip(counts, lengths, strict=True))
    return {
        "goodput": measures.share(measures.work(site.attempts, lambda a: not measures.is_lost(a)), available),
        "aborted": measures.share(measures.work(site.attempts, measures.is_lost), available),
        **measures.waits(site),
    }
