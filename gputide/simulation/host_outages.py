"""Simulating jobs of known length on machines that are switched off and on without notice."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from gputide.core.errors import InputError
from gputide.core.history.runs import Job
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.tables.reading import read_rows
from gputide.simulation import measures, policies
from gputide.simulation.policies.targets import Machines
from gputide.simulation.site import Progress, Site
from gputide.simulation.tasks import Task
from gputide.simulation.wording import Figures
from scheduler import Host

MAX_PERIODS = 100_000

_STEPS_PER_SPREAD = 4


@dataclass(frozen=True)
class Walk:
    """A random walk of the number of machines that are on. It stays within `spread` of `machines`."""

    machines: int = 24
    spread: int = 8
    period_seconds: int = 1200
    cores: int = 24
    seed: int = 0

    @property
    def fewest_machines(self) -> int:
        return self.machines - self.spread

    @property
    def most_machines(self) -> int:
        return self.machines + self.spread

    @property
    def step(self) -> int:
        """The number of machines that are switched on or off in each period."""
        return self.spread // _STEPS_PER_SPREAD

    def machine_counts(self, periods: int) -> list[int]:
        if self.spread > self.machines:
            raise InputError(f"{self.machines} machines cannot vary by {self.spread}. Give a smaller --spread.")
        if periods > MAX_PERIODS:
            raise InputError(f"The jobs span more than {MAX_PERIODS:,} periods. Use a longer period, or fewer jobs.")
        rng = random.Random(self.seed)
        counts = [self.machines]
        while len(counts) < periods:
            count = counts[-1] + rng.choice((-1, 1)) * self.step
            counts.append(min(max(count, self.fewest_machines), self.most_machines))
        return counts


@dataclass(frozen=True)
class RigidJob:
    """A job that needs a fixed number of cores."""

    release_seconds: float
    run_seconds: float
    cores: int


def read_jobs(path: Path) -> list[RigidJob]:
    """Read jobs from CSV, with time counted from the first release.

    A job whose `state` is `running` began before that, and has only the rest of its run time to do.
    """
    rows = list(read_rows(path, ["release_seconds", "run_seconds", "cores"]))
    releases = [row.required("release_seconds") for row in rows if row.text("state").lower() != "running"]
    if len(set(releases)) < 2:
        raise InputError(f"{path.name} needs jobs that are released at two different times at least.")
    first_release = min(releases)
    jobs = []
    for row in rows:
        release_seconds = row.required("release_seconds") - first_release
        run_seconds = row.required("run_seconds")
        cores = row.count("cores")
        if not cores:
            raise row.error("cores", "must be 1 or more")
        if run_seconds > MAX_RUN_SECONDS:
            raise row.error("run_seconds", "is longer than any task may run")
        seconds_left = run_seconds + min(release_seconds, 0)
        if seconds_left > 0:
            jobs.append(RigidJob(max(release_seconds, 0), seconds_left, cores))
    return jobs


def simulate(jobs: Sequence[RigidJob], walk: Walk, policy: str, progress: Progress) -> Figures:
    """Simulate up to the last release. As in the heuristics' own paper, work that still runs then counts as goodput."""
    widest = max((job.cores for job in jobs), default=0)
    if widest > walk.cores:
        raise InputError(f"A job needs {widest} cores, and a machine has only {walk.cores}. Raise --cores.")
    end = max((job.release_seconds for job in jobs), default=0)
    machine_counts = walk.machine_counts(int(end // walk.period_seconds) + 1)
    host_ids = [f"machine {number}" for number in range(walk.most_machines)]

    site = _make_site(host_ids, walk, machine_counts)
    for number, job in enumerate(jobs):
        site.submit(_make_task(number, job))
    machines = Machines(host_ids, always_alive=walk.fewest_machines, seed=walk.seed)
    site.run(policies.FOR_VARYING_CAPACITY[policy](site, machines), end, progress)

    available_work = _available_core_seconds(walk, machine_counts, end)
    kept = [attempt for attempt in site.attempts if not measures.is_lost(attempt)]
    lost = [attempt for attempt in site.attempts if measures.is_lost(attempt)]
    return {
        "goodput": measures.share(measures.total_work(kept), available_work),
        "aborted": measures.share(measures.total_work(lost), available_work),
        **measures.completion_figures(site),
    }


def _make_site(host_ids: Sequence[str], walk: Walk, machine_counts: Sequence[int]) -> Site:
    """Make a site that follows the walk. The machines that are on are always the first ones."""
    hosts = [
        Host(host_id, cpus=walk.cores, memory_mib=0, gpus=(), online=index < machine_counts[0])
        for index, host_id in enumerate(host_ids)
    ]
    site = Site(hosts, now=0)
    for period, (before, after) in enumerate(pairwise(machine_counts), start=1):
        switch = partial(replace, online=after > before)
        for host_id in host_ids[min(before, after) : max(before, after)]:
            site.change_host(period * walk.period_seconds, host_id, switch)
    return site


def _make_task(number: int, job: RigidJob) -> Task:
    return Task(
        id=str(number),
        job=Job(limit_seconds=job.run_seconds),
        submitted_at=job.release_seconds,
        needs_seconds=job.run_seconds,
        gpus=0,
        cpus=job.cores,
        is_stated=True,
    )


def _available_core_seconds(walk: Walk, machine_counts: Sequence[int], end: float) -> float:
    machine_seconds = []
    for period, count in enumerate(machine_counts):
        seconds = min(walk.period_seconds, end - period * walk.period_seconds)
        machine_seconds.append(count * seconds)
    return walk.cores * sum(machine_seconds)
