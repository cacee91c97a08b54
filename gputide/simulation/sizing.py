"""Simulating right-sizing on hosts that are short of CPUs. Throughputs are measured, but tasks are generated."""

import math
import random
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from gputide.core.errors import InputError
from gputide.core.history.runs import Job, Run
from gputide.core.spans import Span
from gputide.core.text import decode
from gputide.core.units import HOUR
from gputide.simulation import measures
from gputide.simulation.policies.planner import Planner
from gputide.simulation.policies.requests import GPU_KIND
from gputide.simulation.site import Progress, Site
from gputide.simulation.tasks import Task
from gputide.simulation.wording import Figures
from predictor.sizing import Sizers
from scheduler import Gpu, Host, Order, Rules

HOST_GPUS = 8
HOST_CPUS = 48

_MAX_FILE_BYTES = 2**20
_PROFILE_ROW_CPUS = (1, 2, 3, 4, 5, 6, 9, 12, 24)
_PROFILE_COLUMN_MIB = (21_330, 64_000, 128_000, 192_000, 256_000)

_SIMULATED_HOURS = 12
_TASKS_PER_HOUR = 70
_PAST_RUNS_PER_PROFILE = 100
_USER_COUNT = 20
_ASKED_CPUS = (3, 6, 9, 12, 24)
_ASKED_MEMORY_MIB = _PROFILE_COLUMN_MIB[1:]
_LENGTH_LOG_SPREAD = 0.7
_NOISE_LOG_SPREAD = 0.02
# With a longer horizon, each task would be booked as it comes, and the order would have little left to decide.
_HORIZON_SECONDS = HOUR // 4

Profiles = dict[str, list[list[float]]]
"""Each model's throughput, with a row for each number of CPUs and a column for each amount of memory."""


class _Entry(msgspec.Struct):
    tput: list[list[float]] = []


def read_profiles(path: Path) -> Profiles:
    """Read a file in Synergy's format. Only its entries for one GPU are used."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path.name} is larger than 1 MiB, which is the most for profiles.")
    try:
        entries = msgspec.json.decode(decode(path.read_bytes()), type=dict[str, _Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path.name} is not a file of profiles: {error}.") from None
    profiles = {name: entry.tput for name, entry in entries.items() if name.endswith("_1")}
    if not profiles:
        raise InputError(f"{path.name} has no profile for one GPU. Their names end in _1.")
    for name, rows in profiles.items():
        has_all_rows = len(rows) == len(_PROFILE_ROW_CPUS)
        has_all_columns = all(len(row) == len(_PROFILE_COLUMN_MIB) for row in rows)
        if not has_all_rows or not has_all_columns or np.min(rows) <= 0:
            raise InputError(f"In {path.name}, the tput of {name} must be 9 rows of 5 numbers above 0.")
    return profiles


@dataclass(frozen=True)
class Workload:
    runs: list[Run]
    """The runs as they would go with what they ask for."""
    trimmed: list[Run]
    """The same runs as they would go with their CPUs trimmed."""

    @classmethod
    def generate(cls, profiles: Profiles, seed: int) -> "Workload":
        rng = random.Random(seed)
        past_runs = [_draw_run(profiles, rng) for _ in range(_PAST_RUNS_PER_PROFILE * len(profiles))]
        sizers = Sizers(past_runs)
        runs = [_draw_run(profiles, rng) for _ in range(_SIMULATED_HOURS * _TASKS_PER_HOUR)]
        return cls(runs, trimmed=[_trim_run(run, sizers, profiles) for run in runs])


def simulate(workload: Workload, host_count: int, order: Order, progress: Progress, *, trims: bool) -> Figures:
    runs = workload.trimmed if trims else workload.runs
    end = _SIMULATED_HOURS * HOUR
    site = Site([_make_host(number) for number in range(host_count)], now=0)
    for number, run in enumerate(runs):
        site.submit(_make_task(number, run))
    site.run(Planner(site, Rules(order, horizon_seconds=_HORIZON_SECONDS)), end, progress)

    gpu_seconds = sum(attempt.worked_seconds for attempt in site.attempts)
    cpu_seconds = sum(attempt.worked_seconds * attempt.task.cpus for attempt in site.attempts)
    asked_cpus = sum(run.job.cpus or 0 for run in workload.runs)
    given_cpus = sum(run.job.cpus or 0 for run in runs)
    time_ratios = [run.run_seconds / as_asked.run_seconds for run, as_asked in zip(runs, workload.runs, strict=True)]
    completion = measures.completion_figures(site)
    return {
        "gpu_allocated": gpu_seconds / (host_count * HOST_GPUS * end),
        "cpu_allocated": cpu_seconds / (host_count * HOST_CPUS * end),
        "deployed": len(site.attempts) / len(runs),
        "finished": completion["finished"],
        "median_turnaround_seconds": completion["median_turnaround_seconds"],
        "cpus_saved": 1 - given_cpus / asked_cpus,
        "slowdown": max(time_ratios) - 1,
        "tasks": len(runs),
    }


def _make_host(number: int) -> Host:
    always = (Span(0, math.inf),)
    gpus = tuple(Gpu(str(index), GPU_KIND, memory_mib=None, lent=always) for index in range(HOST_GPUS))
    return Host(f"host {number}", cpus=HOST_CPUS, memory_mib=0, gpus=gpus)


def _make_task(number: int, run: Run) -> Task:
    return Task(
        id=str(number),
        job=replace(run.job, limit_seconds=run.run_seconds),
        submitted_at=run.submitted_at or 0,
        needs_seconds=run.run_seconds,
        cpus=run.job.cpus or 1,
        is_stated=True,
    )


def _draw_run(profiles: Profiles, rng: random.Random) -> Run:
    """Draw a run whose user asks without knowing the profile. At its best throughput, the median run takes an hour."""
    name = rng.choice(sorted(profiles))
    best_hours = rng.lognormvariate(0, _LENGTH_LOG_SPREAD)
    cpus = rng.choice(_ASKED_CPUS)
    memory_mib = rng.choice(_ASKED_MEMORY_MIB)
    user = f"user {rng.randrange(_USER_COUNT)}"
    job = Job(user=user, workload=name, gpus=1, cpus=cpus, memory_mib=memory_mib, work_units=best_hours)
    noise = rng.lognormvariate(0, _NOISE_LOG_SPREAD)
    seconds = best_hours * HOUR * np.max(profiles[name]) / _throughput(profiles, job) * noise
    return Run(job, float(seconds), submitted_at=rng.uniform(0, _SIMULATED_HOURS * HOUR))


def _trim_run(run: Run, sizers: Sizers, profiles: Profiles) -> Run:
    trimmed_job = replace(run.job, cpus=sizers.trim(run.job).cpus)
    run_seconds = run.run_seconds * _throughput(profiles, run.job) / _throughput(profiles, trimmed_job)
    return replace(run, job=trimmed_job, run_seconds=run_seconds)


def _throughput(profiles: Profiles, job: Job) -> float:
    column = _PROFILE_COLUMN_MIB.index(job.memory_mib)
    throughput_by_row = [row[column] for row in profiles[job.workload]]
    return float(np.interp(job.cpus or 1, _PROFILE_ROW_CPUS, throughput_by_row))
