"""Compute the figures and plots in docs/operators/prediction.md, from the public histories that the page names."""

import argparse
import itertools
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import predictor
from benchmarks import backtests
from benchmarks.backtests import CASES, Case, Results
from gputide.core.history.runs import Run
from gputide.core.units import DAY
from predictor.methods import METHODS

TRAINING_RUN_COUNT = 100_000
TIMED_PREDICTIONS = 500
DEFAULT_RISK = 0.01
CENTURY_SECONDS = 100 * 365 * DAY


def merge_histories(data: Path) -> Iterator[Run]:
    """Yield every history's runs as if they were one site's, spread over the same century.

    The histories repeat without end, each time under the names of other users and workloads.
    """
    history_names = dict.fromkeys(case.history for case in CASES)
    for repetition in itertools.count():
        for name in history_names:
            runs = backtests.read_history(data, name)
            first_submitted_at = runs[0].submitted_at
            history_seconds = runs[-1].submitted_at - first_submitted_at
            prefix = f"{name} {repetition}"
            for run in runs:
                job = replace(run.job, user=f"{prefix} {run.job.user}", workload=f"{prefix} {run.job.workload}")
                submitted_at = (run.submitted_at - first_submitted_at) / history_seconds * CENTURY_SECONDS
                yield replace(run, job=job, submitted_at=submitted_at, ended_at=submitted_at + run.run_seconds)


def measure_speed(data: Path) -> str:
    """Describe what it costs to train on a long history, and to predict one task on every kind of GPU."""
    runs = list(itertools.islice(merge_histories(data), TRAINING_RUN_COUNT))
    began = time.perf_counter()
    stored_model = predictor.train(runs).dumps()
    training_seconds = time.perf_counter() - began
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    model_mib = len(stored_model) / 2**20

    model = predictor.Model.loads(stored_model)
    tflops_by_gpu_model = {run.job.gpu_model: run.job.gpu_tflops for run in runs if run.job.gpu_tflops}
    tflops_by_gpu_model["a new card"] = 100
    times_ms = []
    for run in runs[:: TRAINING_RUN_COUNT // TIMED_PREDICTIONS]:
        jobs = [replace(run.job, gpu_model=name, gpu_tflops=tflops) for name, tflops in tflops_by_gpu_model.items()]
        began = time.perf_counter()
        for prediction in model.predict(jobs):
            prediction.bound(DEFAULT_RISK)
        times_ms.append(1000 * (time.perf_counter() - began))

    slowest_percent = sorted(times_ms)[-(TIMED_PREDICTIONS // 100) :]
    return (
        f"Training on {len(runs):,} runs: {training_seconds:.0f} s, {peak_mib:.0f} MiB, "
        f"a model of {model_mib:.1f} MiB. "
        f"One task on {len(tflops_by_gpu_model)} kinds of GPU: {median(times_ms):.1f} ms, "
        f"and {slowest_percent[0]:.1f} ms at the 99th percentile."
    )


def print_table(title: str, headings: list[str], describe_cell: Callable[[Case, str], str]) -> None:
    """Print a Markdown table with a row for each case. `describe_cell` gets the case and the column's heading."""
    header = ["history, split", *headings]
    rows = [header, ["---" for _ in header]]
    for case in CASES:
        cells = [describe_cell(case, heading) for heading in headings]
        rows.append([case.title, *cells])

    print(f"{title}\n")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print()


def print_tables(results: Results) -> None:
    def describe_outcome(case: Case, method: str, risk: float = DEFAULT_RISK) -> str:
        figures = results[case, method].figures_by_risk[risk]
        return f"{figures['finished']:.1%} / {figures['utilisation']:.1%}"

    def describe_default_outcome(case: Case, risk: str) -> str:
        return describe_outcome(case, "default", float(risk))

    def describe_error(case: Case, method: str) -> str:
        figures = results[case, method].figures_by_risk[DEFAULT_RISK]
        return f"{figures['mape']:.1%}"

    print_table("Finished / utilisation, at a risk of 1%:", list(METHODS), describe_outcome)
    print_table("The default at other risks:", ["0.05", "0.1"], describe_default_outcome)
    print_table("MAPE:", ["default", "lgb", "xgb"], describe_error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with history/")
    parser.add_argument("--plots", type=Path, default=Path("docs/plots"))
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()

    # Speed is measured in a new process, with nothing beside it, so that the time and the memory are its own.
    with ProcessPoolExecutor(max_workers=1, mp_context=get_context("spawn")) as pool:
        speed = pool.submit(measure_speed, options.data).result()
        print(speed, end="\n\n", flush=True)

    results = backtests.run_all(options.data, options.processes)
    print_tables(results)

    # An import at the top would load Matplotlib into that new process too, and add to its memory.
    from benchmarks.backtest_plots import save_plots

    save_plots(results, options.plots)


if __name__ == "__main__":
    main()
