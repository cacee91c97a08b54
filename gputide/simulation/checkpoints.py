"""Simulating endless jobs that can be checkpointed, on a number of processors that changes from section to section."""

import random
from collections.abc import Sequence
from dataclasses import replace

from gputide.core.errors import InputError
from gputide.simulation import checkpoint_policies
from gputide.simulation.checkpoint_policies import Job, Section, Step
from gputide.simulation.host_outages import RigidJob, Walk
from gputide.simulation.measures import share
from gputide.simulation.site import Progress
from gputide.simulation.wording import Figures

MAX_PROCESSORS = 256


def simulate(
    trace: Sequence[RigidJob], walk: Walk, section_count: int, save_seconds: int, policy: str, progress: Progress
) -> Figures:
    """Run jobs for `section_count` periods of the walk. Only the widths of the trace's jobs are used."""
    most_processors = walk.most_machines * walk.cores
    if most_processors > MAX_PROCESSORS:
        raise InputError(
            f"At most {MAX_PROCESSORS} processors can be simulated, and this could reach {most_processors}."
        )
    if 2 * save_seconds >= walk.period_seconds:
        raise InputError("A restore and a save must fit in a period. Give a longer --period or a shorter --save-time.")
    jobs = _draw_jobs(trace, most_processors, save_seconds, walk.seed)

    choose_steps = checkpoint_policies.POLICIES[policy]
    machine_counts = walk.machine_counts(section_count)
    work = 0.0
    for number, machines in enumerate(machine_counts):
        fewest_machines_next = max(machines - walk.step, walk.fewest_machines)
        section = Section(
            start=number * walk.period_seconds,
            seconds=walk.period_seconds,
            processors=machines * walk.cores,
            safe_processors=fewest_machines_next * walk.cores,
        )
        jobs_and_steps = list(zip(jobs, choose_steps(jobs, section), strict=True))
        work += sum(section.work(job, step) for job, step in jobs_and_steps)
        jobs = [_after_step(job, step, section) for job, step in jobs_and_steps]
        progress((number + 1) / section_count)

    available_work = sum(machine_counts) * walk.cores * walk.period_seconds
    return {
        "goodput": share(work, available_work),
        "min_yield": min(job.worked_seconds for job in jobs) / (section_count * walk.period_seconds),
        "jobs": len(jobs),
    }


def _draw_jobs(trace: Sequence[RigidJob], processors: int, save_seconds: int, seed: int) -> list[Job]:
    """Draw widths from the trace until the jobs could fill all of the processors."""
    widths = [job.cores for job in trace if job.cores <= processors]
    if not widths:
        raise InputError(f"No job fits in {processors} processors.")
    rng = random.Random(seed)
    jobs: list[Job] = []
    while sum(job.processors for job in jobs) < processors:
        jobs.append(Job(rng.choice(widths), save_seconds=save_seconds, restore_seconds=save_seconds))
    return jobs


def _after_step(job: Job, step: Step, section: Section) -> Job:
    worked_seconds = job.worked_seconds + section.useful_seconds(job, step)
    return replace(job, worked_seconds=worked_seconds, last_step=step)
