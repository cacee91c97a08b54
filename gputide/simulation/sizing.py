"""Right-sizing on hosts that are short of CPUs. Only the throughputs are measured: the tasks are generated."""

import math
import random
from collections.abc import Iterator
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
from gputide.simulation.policies.requests import KIND
from gputide.simulation.site import Progress, Site
from gputide.simulation.tasks import Task
from gputide.simulation.wording import Figures
from predictor.sizing import Sizers
from scheduler import Gpu, Host, Order, Rules

HOST_GPUS, HOST_CPUS = 8, 48
_CPU_ROWS, _MEMORY_COLUMNS_MIB = (1, 2, 3, 4, 5, 6, 9, 12, 24), (21_330, 64_000, 128_000, 192_000, 256_000)
_ASKED_CPUS, _USERS = (3, 6, 9, 12, 24), 20
_HOURS, _TASKS_AN_HOUR, _PAST_RUNS_EACH = 12, 70, 100
_LENGTH_SPREAD, _NOISE = 0.7, 0.02
_MAX_BYTES = 2**20

Profiles = dict[str, list[list[float]]]
"""By model, its throughput with each number of CPUs and each amount of memory."""


class _Entry(msgspec.Struct):
    tput: list[list[float]] = []


def read_profiles(path: Path) -> Profiles:
    """Synergy's format. Only the entries for one GPU are used."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path.name} is larger than 1 MiB, which is the most for profiles.")
    try:
        entries = msgspec.json.decode(decode(path.read_bytes()), type=dict[str, _Entry])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path.name} is not a file of profiles: {error}.") from None
    if not (found := {name: entry.tput for name, entry in entries.items() if name.endswith("_1")}):
        raise InputError(f"{path.name} has no profile for one GPU. Their names end in _1.")
    for name, rows in found.items():
        if list(map(len, rows)) != [len(_MEMORY_COLUMNS_MIB)] * len(_CPU_ROWS) or np.min(rows) <= 0:
            raise InputError(f"In {path.name}, the tput of {name} must be 9 rows of 5 numbers above 0.")
    return found


@dataclass(frozen=True)
class Workload:
    runs: list[Run]
    """As they would go with what they ask for."""
    trimmed: list[Run]

    @classmethod
    def generate(cls, profiles: Profiles, seed: int) -> "Workload":
        rng = random.Random(seed)
        sizers = Sizers(list(_runs(profiles, _PAST_RUNS_EACH * len(profiles), rng)))

        def trim(run: Run) -> Run:
            job = replace(run.job, cpus=sizers.trim(run.job).cpus)
            return replace(run, job=job, run_seconds=run.run_seconds * _pace(profiles, run.job) / _pace(profiles, job))

        runs = list(_runs(profiles, _HOURS * _TASKS_AN_HOUR, rng))
        return cls(runs, list(map(trim, runs)))


def simulate(workload: Workload, hosts: int, order: Order, progress: Progress, *, trims: bool) -> Figures:
    runs, end = workload.trimmed if trims else workload.runs, _HOURS * HOUR
    cards = tuple(Gpu(str(index), KIND, None, (Span(0, math.inf),)) for index in range(HOST_GPUS))
    site = Site([Host(f"host {n}", HOST_CPUS, 0, cards) for n in range(hosts)], 0)
    for number, run in enumerate(runs):
        job = replace(run.job, limit_seconds=run.run_seconds)
        site.submit(Task(str(number), job, run.submitted_at or 0, run.run_seconds, cpus=job.cpus or 1, is_stated=True))
    # With a longer horizon each task is booked as it comes, and the order has little left to decide.
    site.run(Planner(site, Rules(order, horizon_seconds=HOUR // 4)), end, progress)
    asked, given = (sum(run.job.cpus or 0 for run in side) for side in (workload.runs, runs))
    return {
        "gpu_allocated": sum(a.worked_seconds for a in site.attempts) / (hosts * HOST_GPUS * end),
        "cpu_allocated": sum(a.worked_seconds * a.task.cpus for a in site.attempts) / (hosts * HOST_CPUS * end),
        "deployed": len(site.attempts) / len(runs),
        **{
            name: value
            for name, value in measures.waits(site).items()
            if name in ("finished", "median_turnaround_seconds")
        },
        "cpus_saved": 1 - given / asked,
        "slowdown": max(run.run_seconds / whole.run_seconds for run, whole in zip(runs, workload.runs, strict=True))
        - 1,
        "tasks": len(runs),
    }


def _runs(profiles: Profiles, count: int, rng: random.Random) -> Iterator[Run]:
    """People ask without knowing the profile. At its best pace, the median task takes an hour."""
    for _ in range(count):
        name, hours = rng.choice(sorted(profiles)), rng.lognormvariate(0, _LENGTH_SPREAD)
        cpus, memory_mib = rng.choice(_ASKED_CPUS), rng.choice(_MEMORY_COLUMNS_MIB[1:])
        job = Job(f"user {rng.randrange(_USERS)}", name, gpus=1, cpus=cpus, memory_mib=memory_mib, work_units=hours)
        seconds = hours * HOUR * np.max(profiles[name]) / _pace(profiles, job) * rng.lognormvariate(0, _NOISE)
        yield Run(job, float(seconds), submitted_at=rng.uniform(0, _HOURS * HOUR))


def _pace(profiles: Profiles, job: Job) -> float:
    column = _MEMORY_COLUMNS_MIB.index(job.memory_mib)
    return float(np.interp(job.cpus or 1, _CPU_ROWS, [row[column] for row in profiles[job.workload]]))
