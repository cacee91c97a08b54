"""Compute the planner's figures in docs/operators/simulator.md, from the public traces that the page names."""

import argparse
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import placement, summaries
from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from gputide.core.units import HOUR
from gputide.simulation import checkpoint_policies, checkpoints, host_outages, pack, policies, replay, sizing
from gputide.simulation.wording import Figures
from predictor.sizing.review import review
from scheduler import Host, Order, Request

NIGHTS_AND_WEEKENDS = replay.Scene(gpus_by_host=[8, 8, 8, 8], windows="Mon-Sun 19:00-08:00; Sat-Sun")
STANDBY_TASK_COUNT = 32
LONG_HISTORY_ROWS = 20_000
SIZING_HOST_COUNT = 16
# The packed pods ask for this many times the cluster's GPUs.
PACKING_LOAD = 1.3
PACKING_SEEDS = range(10)
CAPACITY_SEEDS = range(30)
SEEDS = range(3)
PAIRED_FIGURES = ("goodput", "finished")

SUPERCLOUD_HISTORY = "history/supercloud.csv"
BORG_TRACE = "borg/week.csv"


class Trial(NamedTuple):
    """One line of the output, which has the mean figures of some simulations."""

    label: str
    simulations: Sequence[Callable[[], Figures]]
    paired_with: str | None = None
    """The label of an earlier trial of the same part, which is compared with this one seed by seed."""


def replay_trials(data: Path) -> Iterator[Trial]:
    runs = read_timed(data / SUPERCLOUD_HISTORY)
    for resumable_share in (0, 0.5, 1):
        simulation = partial(_replay, runs, "default", resumable_share=resumable_share)
        yield Trial(f"default, {resumable_share:.0%} resumable", [simulation])
    for policy in policies.FOR_LENT_TIME:
        if policy != "default":
            yield Trial(policy, [partial(_replay, runs, policy)])


def pausing_trials(data: Path) -> Iterator[Trial]:
    runs = read_timed(data / SUPERCLOUD_HISTORY)
    for room in (0, 2, 4, 8):
        yield Trial(f"room for {room}", [partial(_replay, runs, "default", keep_paused=room)])

    with_troubles = partial(_replay, runs, "default", keep_paused=8, reclaims_per_week=1, failed_pause_share=0.05)
    yield Trial("room for 8, with reclaims and failed pauses", [with_troubles])

    # The spread of these shows how much of a figure is chance.
    for left_out in (7, 14, 21):
        most_runs = [run for row, run in enumerate(runs) if row % 101 != left_out]
        label = f"room for 8, without row {left_out} of each 101"
        yield Trial(label, [partial(_replay, most_runs, "default", keep_paused=8)])

    itp_runs = read_timed(data / "history/itp-02.csv")
    for room in (0, 8):
        yield Trial(f"itp-02, room for {room}", [partial(_replay, itp_runs, "default", keep_paused=room)])


def long_history_trials(data: Path) -> Iterator[Trial]:
    kth_runs = read_timed(data / "history/kth.csv")[:LONG_HISTORY_ROWS]
    yield Trial("kth on 1x8", [partial(_replay, kth_runs, "default", gpus_by_host=[8])])
    yield Trial("kth on 4x8", [partial(_replay, kth_runs, "default")])
    yield Trial("itp-04 on 4x8", [partial(_replay, read_timed(data / "history/itp-04.csv"), "default")])


def standby_trials(data: Path) -> Iterator[Trial]:
    runs = read_timed(data / SUPERCLOUD_HISTORY)
    for resumable_share in (0, 1):
        simulation = partial(
            _replay, runs, "default", resumable_share=resumable_share, standby_tasks=STANDBY_TASK_COUNT
        )
        yield Trial(f"{STANDBY_TASK_COUNT} standby tasks, {resumable_share:.0%} resumable", [simulation])


def right_sizing_trials(data: Path) -> Iterator[Trial]:
    profiles = sizing.read_profiles(data / "profiles/synergy.json")
    workloads = [sizing.Workload.generate(profiles, seed) for seed in SEEDS]
    for order in Order:
        for trims in (False, True):
            simulate = partial(
                sizing.simulate, host_count=SIZING_HOST_COUNT, order=order, progress=_ignore_progress, trims=trims
            )
            label = f"{order.value}, trimmed" if trims else order.value
            yield Trial(label, [partial(simulate, workload) for workload in workloads])

    reviews = [partial(_measure_sizing_errors, workload.runs) for workload in workloads]
    yield Trial("the model, on the generated tasks", reviews)
    for history_name in ("nfcore-mag", "nfcore-eager"):
        runs = read_timed(data / f"history/{history_name}.csv")
        yield Trial(f"the model, on {history_name}", [partial(_measure_sizing_errors, runs)])


def tight_limit_trials(data: Path) -> Iterator[Trial]:
    real_runs = read_timed(data / SUPERCLOUD_HISTORY)
    for max_factor in (1.1, 1.5):
        runs = _with_tight_limits(real_runs, max_factor)
        for policy in ("default", "limits"):
            yield Trial(f"{policy}, limits of up to {max_factor} times the run", [partial(_replay, runs, policy)])


def packing_trials(data: Path) -> Iterator[Trial]:
    nodes, pods = _read_cluster(data)
    simulate = partial(pack.pack, nodes, pods, load=PACKING_LOAD, policy="default", progress=_ignore_progress)
    yield Trial("default", [partial(simulate, seed=seed) for seed in PACKING_SEEDS])


def varying_capacity_trials(data: Path) -> Iterator[Trial]:
    jobs = host_outages.read_jobs(data / BORG_TRACE)
    walks = [host_outages.Walk(seed=seed) for seed in CAPACITY_SEEDS]
    for policy in policies.FOR_VARYING_CAPACITY:
        simulate = partial(host_outages.simulate, jobs, policy=policy, progress=_ignore_progress)
        paired_with = None if policy == "default" else "default"
        yield Trial(policy, [partial(simulate, walk) for walk in walks], paired_with)


def checkpoint_trials(data: Path) -> Iterator[Trial]:
    jobs = host_outages.read_jobs(data / BORG_TRACE)
    walks = [host_outages.Walk(period_seconds=HOUR, cores=2, seed=seed) for seed in SEEDS]
    for policy in checkpoint_policies.POLICIES:
        simulate = partial(
            checkpoints.simulate, jobs, section_count=200, save_seconds=300, policy=policy, progress=_ignore_progress
        )
        yield Trial(policy, [partial(simulate, walk) for walk in walks])


def placement_trials(data: Path) -> Iterator[Trial]:
    nodes, pods = _read_cluster(data)
    for fleet_share in (1, 0.1):
        yield Trial(f"{fleet_share:.0%} of the fleet", [partial(placement.measure, nodes, pods, fleet_share)])


PARTS = {
    "replays": replay_trials,
    "pausing": pausing_trials,
    "long_histories": long_history_trials,
    "standby": standby_trials,
    "right_sizing": right_sizing_trials,
    "tight_limits": tight_limit_trials,
    "packing": packing_trials,
    "varying_capacity": varying_capacity_trials,
    "saving": checkpoint_trials,
    "placing": placement_trials,
}


def _ignore_progress(share: float) -> None:
    pass


def _replay(runs: Sequence[Run], policy: str, **scene_fields: Any) -> Figures:
    scene = replace(NIGHTS_AND_WEEKENDS, **scene_fields)
    return replay.replay(runs, scene, policy, _ignore_progress).figures


def _read_cluster(data: Path) -> tuple[list[Host], list[Request]]:
    nodes = pack.read_nodes(data / "alibaba-gpu-2023/openb_node_list_gpu_node.csv")
    pods = pack.read_pods(data / "alibaba-gpu-2023/openb_pod_list_default.csv", nodes)
    return nodes, pods


def _with_tight_limits(runs: Sequence[Run], max_factor: float) -> list[Run]:
    """Replace each run's time limit by a random one between its run time and `max_factor` times that."""
    rng = random.Random(0)
    limited_runs = []
    for run in runs:
        run_seconds = run.run_seconds
        if run.job.limit_seconds:
            run_seconds = min(run_seconds, run.job.limit_seconds)
        limit_seconds = round(run_seconds * rng.uniform(1, max_factor)) + 1
        job = replace(run.job, limit_seconds=limit_seconds)
        limited_runs.append(replace(run, run_seconds=run_seconds, job=job))
    return limited_runs


def _measure_sizing_errors(runs: Sequence[Run]) -> Figures:
    """Return the errors of both sizing models over all of the tested runs, whatever their workload."""
    reviews = list(review(runs))
    tested_count = sum(workload_review.tested for workload_review in reviews)
    figures = {}
    for model_name in ("lightgbm", "random_forest"):
        total_error_seconds = 0.0
        total_run_seconds = 0.0
        for workload_review in reviews:
            error = getattr(workload_review, model_name)
            error_seconds = error.mae_seconds * workload_review.tested
            total_error_seconds += error_seconds
            # The WMAPE is the error over the real run time, so the run time can be worked back from it.
            if error.wmape:
                total_run_seconds += error_seconds / error.wmape
        figures[f"{model_name}_mae"] = total_error_seconds / tested_count
        figures[f"{model_name}_wmape"] = total_error_seconds / total_run_seconds
    return figures


def _run_timed(simulation: Callable[[], Figures]) -> Figures:
    began = time.perf_counter()
    figures = simulation()
    return {**figures, "seconds": time.perf_counter() - began}


def print_results(trials: Sequence[tuple[str, Trial]], pending_results: Sequence[Iterable[Figures]]) -> None:
    """Print each trial, after the name of its part, as soon as its results are there."""
    results_by_trial = {}
    for (part_name, trial), pending in zip(trials, pending_results, strict=True):
        results = list(pending)
        results_by_trial[part_name, trial.label] = results
        print(f"{part_name}: {trial.label}: {summaries.describe_means(results)}", flush=True)
        if trial.paired_with:
            earlier_results = results_by_trial[part_name, trial.paired_with]
            for name in PAIRED_FIGURES:
                differences = summaries.describe_paired_differences(earlier_results, results, name)
                print(f"{part_name}: {trial.paired_with} minus {trial.label}: {differences}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with history/, alibaba-gpu-2023/, borg/ and profiles/")
    parser.add_argument("--only", action="append", choices=PARTS)
    parser.add_argument("--processes", type=int, default=1, help="more finish sooner, but disturb the timings")
    options = parser.parse_args()

    # Every trace is read before any simulation starts, so that reading does not disturb the timings.
    trials = []
    for part_name in options.only or PARTS:
        for trial in PARTS[part_name](options.data):
            trials.append((part_name, trial))

    with ProcessPoolExecutor(options.processes) as pool:
        pending_results = [pool.map(_run_timed, trial.simulations) for _, trial in trials]
        print_results(trials, pending_results)


if __name__ == "__main__":
    main()
