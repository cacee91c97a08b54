"""Endless jobs that can be checkpointed, on a number of processors that changes from section to section."""

import random
from collections.abc import Sequence
from dataclasses import replace

from gputide.core.errors import InputError
from gputide.simulation import checkpoint_policies
from gputide.simulation.checkpoint_policies import Job, Section
from gputide.simulation.host_outages import RigidJob, Walk
from gputide.simulation.measures import share
from gputide.simulation.site import Progress
from gputide.simulation.wording import Figures

MAX_PROCESSORS = 256


def simulate(
    trace: Sequence[RigidJob], walk: Walk, count: int, save_seconds: int, policy: str, progress: Progress
) -> Figures:
    """The trace gives only widths. Jobs are drawn from it until they could fill the most processors there ever are."""
    most = (walk.machines + walk.spread) * walk.cores
    if most > MAX_PROCESSORS:
        raise InputError(f"At most {MAX_PROCESSORS} processors can be simulated, and this could reach {most}.")
    if 2 * save_seconds >= walk.period_seconds:
        raise InputError("A restore and a save must fit in a period. Give a longer --period or a shorter --save-time.")
    if not (widths := [job.cores for job in trace if job.cores <= most]):
        raise InputError(f"No job fits in {most} processors.")
    rng, jobs = random.Random(walk.seed), list[Job]()
    while sum(job.processors for job in jobs) < most:
        jobs.append(Job(rng.choice(widths), save_seconds, save_seconds))

    counts, work = walk.counts(count), 0.0
    for number, machines in enumerate(counts):
        fewest_next = max(machines - walk.spread // 4, walk.machines - walk.spread)
        section = Section(
            number * walk.period_seconds, walk.period_seconds, machines * walk.cores, fewest_next * walk.cores
        )
        chosen = list(zip(jobs, checkpoint_policies.POLICIES[policy](jobs, section), strict=True))
        work += sum(section.work(job, step) for job, step in chosen)
        jobs = [
            replace(job, worked_seconds=job.worked_seconds + section.useful_seconds(job, step), last=step)
            for job, step in chosen
        ]
        progress((number + 1) / count)
    return {
        "goodput": share(work, sum(counts) * walk.cores * walk.period_seconds),
        "min_yield": min(job.worked_seconds for job in jobs) / (count * walk.period_seconds),
        "jobs": len(jobs),
    }
