"""The planner's figures in docs/operators/simulator.md, from the public traces that it names."""

import argparse
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks import placement
from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from gputide.simulation import checkpoint_policies, checkpoints, host_outages, pack, policies, replay, sizing
from gputide.simulation.wording import Figures
from predictor.sizing.review import review
from scheduler import Host, Order, Request

NIGHTS_AND_WEEKENDS = replay.Scene([8] * 4, "Mon-Sun 19:00-08:00; Sat-Sun")
Trial = tuple[str, list[Callable[[], Figures]]]
"""A label, and the runs to average."""


def _quiet(share: float) -> None:
    pass


def _replay(runs: Sequence[Run], policy: str, resumable: float = 0, standby_tasks: int = 0) -> Figures:
    scene = replace(NIGHTS_AND_WEEKENDS, resumable_share=resumable, standby_tasks=standby_tasks)
    return replay.replay(runs, scene, policy, _quiet).figures


def _cluster(data: Path) -> tuple[list[Host], list[Request]]:
    nodes = pack.read_nodes(data / "alibaba-gpu-2023/openb_node_list_gpu_node.csv")
    return nodes, pack.read_pods(data / "alibaba-gpu-2023/openb_pod_list_default.csv", nodes)


def replays(data: Path) -> Iterator[Trial]:
    runs = read_timed(data / "history/supercloud.csv")
    for resumable in (0, 0.5, 1):
        yield f"default, {resumable:.0%} resumable", [partial(_replay, runs, "default", resumable)]
    for policy in list(policies.FOR_LENT_TIME)[1:]:
        yield policy, [partial(_replay, runs, policy)]


def standby(data: Path) -> Iterator[Trial]:
    runs = read_timed(data / "history/supercloud.csv")
    for resumable in (0, 1):
        yield f"32 standby tasks, {resumable:.0%} resumable", [partial(_replay, runs, "default", resumable, 32)]


def right_sizing(data: Path) -> Iterator[Trial]:
    profiles = sizing.read_profiles(data / "profiles/synergy.json")
    workloads = [sizing.Workload.generate(profiles, seed) for seed in range(3)]
    for order, trims in product(Order, (False, True)):
        runs = [partial(sizing.simulate, workload, 16, order, _quiet, trims=trims) for workload in workloads]
        yield order + ", trimmed" * trims, runs
    yield "the model, on the generated tasks", [partial(_errors, workload.runs) for workload in workloads]
    for name in ("nfcore-mag", "nfcore-eager"):
        yield f"the model, on {name}", [partial(_errors, read_timed(data / f"history/{name}.csv"))]


def _errors(runs: Sequence[Run]) -> Figures:
    """Over all of the tested runs."""
    reviews, figures = list(review(runs)), {}
    for name in ("lightgbm", "random_forest"):
        errors = [(getattr(one, name), one.tested) for one in reviews]
        off = sum(error.mae_seconds * tested for error, tested in errors)
        real = sum(error.mae_seconds * tested / error.wmape for error, tested in errors if error.wmape)
        figures |= {f"{name}_mae": off / sum(tested for _, tested in errors), f"{name}_wmape": off / real}
    return dict(figures)


def tight_limits(data: Path) -> Iterator[Trial]:
    for most in (1.1, 1.5):
        rng, runs = random.Random(0), []
        for run in read_timed(data / "history/supercloud.csv"):
            seconds = min(run.run_seconds, run.job.limit_seconds or run.run_seconds)
            limit_seconds = round(seconds * rng.uniform(1, most)) + 1
            runs.append(replace(run, run_seconds=seconds, job=replace(run.job, limit_seconds=limit_seconds)))
        for policy in ("default", "limits"):
            yield f"{policy}, limits of up to {most} times the run", [partial(_replay, runs, policy)]


def packing(data: Path) -> Iterator[Trial]:
    nodes, pods = _cluster(data)
    yield "default", [partial(pack.pack, nodes, pods, 1.3, seed, "default", _quiet) for seed in range(10)]


def varying_capacity(data: Path) -> Iterator[Trial]:
    jobs, walks = host_outages.read_jobs(data / "borg/week.csv"), [host_outages.Walk(seed=seed) for seed in range(3)]
    for policy in policies.FOR_VARYING_CAPACITY:
        yield policy, [partial(host_outages.simulate, jobs, walk, policy, _quiet) for walk in walks]


def saving(data: Path) -> Iterator[Trial]:
    jobs = host_outages.read_jobs(data / "borg/week.csv")
    walks = [host_outages.Walk(period_seconds=3600, cores=2, seed=seed) for seed in range(3)]
    for policy in checkpoint_policies.POLICIES:
        yield policy, [partial(checkpoints.simulate, jobs, walk, 200, 300, policy, _quiet) for walk in walks]


def placing(data: Path) -> Iterator[Trial]:
    for share in (1, 0.1):
        yield f"{share:.0%} of the fleet", [partial(placement.measure, *_cluster(data), share)]


PARTS = {
    part.__name__: part
    for part in (replays, standby, right_sizing, tight_limits, packing, varying_capacity, saving, placing)
}


def _timed(run: Callable[[], Figures]) -> Figures:
    began = time.perf_counter()
    return {**run(), "seconds": time.perf_counter() - began}


def _means(results: Iterable[Figures]) -> str:
    runs = list(results)
    return ", ".join(f"{name} {fmean(run[name] or 0 for run in runs):.4g}" for name in runs[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with history/, alibaba-gpu-2023/, borg/ and profiles/")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--processes", type=int, default=1, help="more finish sooner, but disturb the timings")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.processes) as pool:
        trials = [(name, *trial) for name in options.only or PARTS for trial in PARTS[name](options.data)]
        for name, label, results in [(name, label, pool.map(_timed, runs)) for name, label, runs in trials]:
            print(f"{name}: {label}: {_means(results)}", flush=True)


if __name__ == "__main__":
    main()
