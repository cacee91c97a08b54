"""The figures and plots in docs/operators/prediction.md, from the public histories that it names."""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import count, islice, product
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import predictor
from gputide.core.history import loading
from gputide.core.history.runs import Run
from gputide.core.tables.reading import Source
from predictor.backtest import Backtest
from predictor.methods import METHODS

CASES = (
    *(("video-detection", split) for split in ("later", "new-variant", "new-gpu")),
    *((name, "later") for name in ("image-generation", "kth", "supercloud", "nfcore-mag", "nfcore-eager", "itp-02")),
)
PLOTTED = CASES[:5]
RISKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
COEFFICIENTS = [1.05**power for power in range(48)]
MANY_RUNS = 100_000
CENTURY = 100 * 365 * 86400

Result = dict[str, Any]


def _runs(data: Path, name: str) -> list[Run]:
    return loading.read(Source.open(data / f"history/{name}.csv")).runs


def backtest(data: Path, name: str, split: str, method: str) -> Result:
    result = Backtest.of(_runs(data, name), METHODS[method], split)
    return {"at": {risk: result.figures(risk) for risk in RISKS}, "curve": list(map(result.unfinished, COEFFICIENTS))}


def _many_runs(data: Path) -> Iterator[Run]:
    """Every history, as one site's over the same time, and then all again for other users and workloads."""
    for lap, name in ((lap, name) for lap in count() for name in dict(CASES)):
        runs = _runs(data, name)
        began, span = runs[0].submitted_at, runs[-1].submitted_at - runs[0].submitted_at
        for run in runs:
            job = replace(run.job, user=f"{name} {lap} {run.job.user}", workload=f"{name} {lap} {run.job.workload}")
            submitted_at = (run.submitted_at - began) / span * CENTURY
            yield replace(run, job=job, submitted_at=submitted_at, ended_at=submitted_at + run.run_seconds)


def speed(data: Path) -> str:
    runs, began = list(islice(_many_runs(data), MANY_RUNS)), time.perf_counter()
    text = predictor.train(runs).dumps()
    seconds, peak_mib = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    model, times = predictor.Model.loads(text), []
    kinds = {run.job.gpu_model: run.job.gpu_tflops for run in runs if run.job.gpu_tflops} | {"a new card": 100}
    for run in runs[:: MANY_RUNS // 500]:
        jobs, began = [replace(run.job, gpu_model=kind, gpu_tflops=kinds[kind]) for kind in kinds], time.perf_counter()
        [prediction.bound(0.01) for prediction in model.predict(jobs)]
        times.append((time.perf_counter() - began) * 1000)
    return (
        f"Training on {len(runs):,} runs: {seconds:.0f} s, {peak_mib:.0f} MiB, a model of {len(text) / 2**20:.1f} MiB. "
        f"One task on {len(kinds)} kinds of GPU: {median(times):.1f} ms, and {sorted(times)[-5]:.1f} ms at the 99th "
        "percentile."
    )


def table(headings: list[str], cell: Callable[[tuple[str, str], str], str]) -> str:
    rows = [["history, split", *headings], ["---"] * (len(headings) + 1)]
    rows += [[", ".join(case), *(cell(case, heading) for heading in headings)] for case in CASES]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(results: dict[tuple[tuple[str, str], str], Result], folder: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter, ScalarFormatter

    def panels(name: str, x_label: str, y_label: str) -> Iterator[tuple[Any, tuple[str, str]]]:
        figure = Figure((13, 3), layout="constrained")
        for axes, case in zip(figure.subplots(1, len(PLOTTED), sharey=True), PLOTTED, strict=True):
            yield axes, case
            axes.set(title=", ".join(case), xlabel=x_label)
            axes.title.set_fontsize(10)
            axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
            axes.grid(alpha=0.3)
        figure.axes[0].set_ylabel(y_label)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
        figure.savefig(folder / f"{name}.png", dpi=90)

    for axes, case in panels("utilisation", "unfinished", "utilisation"):
        for method in ("default", "uslgb", "usxgb"):
            points = results[case, method]["at"].values()
            axes.plot([1 - at["finished"] for at in points], [at["utilisation"] for at in points], ".-", label=method)
        axes.set(xlim=(-0.003, 0.12), ylim=(0, 1), xticks=[0, 0.02, 0.05, 0.1])
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    for axes, case in panels("coefficient", "one coefficient for every task", "unfinished"):
        for method in ("default", "lgb", "xgb"):
            axes.semilogx(COEFFICIENTS, results[case, method]["curve"], label=method)
        axes.set_xticks([1, 2, 3, 5, 10])
        axes.minorticks_off()
        axes.xaxis.set_major_formatter(ScalarFormatter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with history/")
    parser.add_argument("--plots", type=Path, default=Path("docs/plots"))
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn")) as alone:  # so that the time and the memory are its own
        print(alone.submit(speed, options.data).result(), end="\n\n", flush=True)
    with ProcessPoolExecutor(options.processes) as pool:
        jobs = {
            (case, name): pool.submit(backtest, options.data, *case, name) for case, name in product(CASES, METHODS)
        }
        results = {key: job.result() for key, job in jobs.items()}

    def outcome(case: tuple[str, str], method: str, risk: float = 0.01) -> str:
        return "{finished:.1%} / {utilisation:.1%}".format(**results[case, method]["at"][risk])

    print("Finished / utilisation, at a risk of 1%:\n", table(list(METHODS), outcome), sep="\n")
    print(
        "The default at other risks:\n", table(["0.05", "0.1"], lambda c, r: outcome(c, "default", float(r))), sep="\n"
    )
    print(
        "MAPE:\n", table(["default", "lgb", "xgb"], lambda c, m: f"{results[c, m]['at'][0.01]['mape']:.1%}"), sep="\n"
    )
    options.plots.mkdir(exist_ok=True)
    plot(results, options.plots)


if __name__ == "__main__":
    main()
