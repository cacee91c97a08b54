"""The backtests of the prediction benchmark: each method of prediction, on each public history."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gputide.core.history import loading
from gputide.core.history.runs import Run
from gputide.core.tables.reading import Source
from predictor.backtest import Backtest
from predictor.methods import METHODS


class Case(NamedTuple):
    """A history, and how it is split into the runs to learn from and the runs to predict."""

    history: str
    split: str

    @property
    def title(self) -> str:
        return f"{self.history}, {self.split}"


class Result(NamedTuple):
    figures_by_risk: dict[float, dict[str, float]]
    unfinished_shares: list[float]
    """For each of `COEFFICIENTS`, the share of runs that would not fit if every estimate were multiplied by it."""


Results = dict[tuple[Case, str], Result]
"""The result of each case with each method."""

CASES = (
    Case("video-detection", "later"),
    Case("video-detection", "new-variant"),
    Case("video-detection", "new-gpu"),
    Case("image-generation", "later"),
    Case("kth", "later"),
    Case("supercloud", "later"),
    Case("nfcore-mag", "later"),
    Case("nfcore-eager", "later"),
    Case("itp-02", "later"),
)
RISKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
COEFFICIENTS = [1.05**power for power in range(48)]


def read_history(data: Path, name: str) -> list[Run]:
    source = Source.open(data / f"history/{name}.csv")
    return loading.read(source).runs


def run_all(data: Path, process_count: int) -> Results:
    with ProcessPoolExecutor(process_count) as pool:
        futures = {}
        for case in CASES:
            for method in METHODS:
                futures[case, method] = pool.submit(_run_one, data, case, method)
        return {key: future.result() for key, future in futures.items()}


def _run_one(data: Path, case: Case, method: str) -> Result:
    runs = read_history(data, case.history)
    backtest = Backtest.of(runs, METHODS[method], case.split)
    return Result(
        figures_by_risk={risk: backtest.figures(risk) for risk in RISKS},
        unfinished_shares=[backtest.unfinished(coefficient) for coefficient in COEFFICIENTS],
    )
