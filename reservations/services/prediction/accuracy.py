"""How the predictions that tasks were booked by have turned out."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from reservations.models import PastRun, State

LATEST_RUNS = 3000

_K = TypeVar("_K", bound=Hashable)


class Result(NamedTuple):
    ended_at: datetime
    basis: str
    expected_seconds: float | None
    reserved_seconds: float
    chance: float | None
    run_seconds: float
    is_whole: bool

    @property
    def is_miss(self) -> bool:
        return not self.is_whole or self.run_seconds > self.reserved_seconds


@dataclass(frozen=True)
class Score:
    """Each figure is a share. One that no run has a prediction for is None."""

    runs: int
    promised_misses: float | None
    misses: float
    utilisation: float
    median_error: float | None


def latest() -> list[Result]:
    """Of runs that completed, or that used up their time. One that failed or was cut short proves nothing."""
    runs = PastRun.objects.filter(prediction__isnull=False, outcome__in=[State.COMPLETED, State.TIMEOUT])
    rows = runs.order_by("-pk").values_list("ended_at", "prediction", "run_seconds", "outcome")[:LATEST_RUNS]
    return [
        Result(at, p["basis"], p["expected_seconds"], p["reserved_seconds"], p["chance"], ran, end == State.COMPLETED)
        for at, p, ran, end in rows
        if at and p
    ]


def score(results: Sequence[Result]) -> Score:
    risks = [1 - result.chance for result in results if result.chance is not None]
    errors = [
        abs(r.expected_seconds / r.run_seconds - 1)
        for r in results
        if r.expected_seconds and r.is_whole and r.run_seconds
    ]
    used = sum(min(result.run_seconds, result.reserved_seconds) for result in results)
    return Score(
        runs=len(results),
        promised_misses=fmean(risks) if risks else None,
        misses=fmean(result.is_miss for result in results),
        utilisation=used / sum(result.reserved_seconds for result in results),
        median_error=median(errors) if errors else None,
    )


def scores(results: Iterable[Result], by: Callable[[Result], _K]) -> dict[_K, Score]:
    groups: dict[_K, list[Result]] = defaultdict(list)
    for result in results:
        groups[by(result)].append(result)
    return {key: score(group) for key, group in groups.items()}
