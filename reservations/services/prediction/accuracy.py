"""How the predictions that tasks were booked by have turned out."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from reservations.models import PastRun, State

LATEST_RUNS = 3000

_Key = TypeVar("_Key", bound=Hashable)


class Result(NamedTuple):
    """A run, with what was predicted for it."""

    ended_at: datetime
    basis: str
    expected_seconds: float | None
    reserved_seconds: float
    chance: float | None
    run_seconds: float
    is_whole: bool
    """The run completed, rather than using up its time."""

    @property
    def is_miss(self) -> bool:
        return not self.is_whole or self.run_seconds > self.reserved_seconds


@dataclass(frozen=True)
class Score:
    """How good some predictions were. Each figure but `runs` is a share, or None if no run has a prediction for it."""

    runs: int
    promised_misses: float | None
    misses: float
    utilisation: float
    median_error: float | None


def latest() -> list[Result]:
    """Return the latest runs that completed or used up their time. One that failed or was cut short proves nothing."""
    runs = PastRun.objects.filter(prediction__isnull=False, outcome__in=[State.COMPLETED, State.TIMEOUT])
    rows = runs.order_by("-pk").values_list("ended_at", "prediction", "run_seconds", "outcome")[:LATEST_RUNS]
    return [
        Result(
            ended_at=ended_at,
            basis=prediction["basis"],
            expected_seconds=prediction["expected_seconds"],
            reserved_seconds=prediction["reserved_seconds"],
            chance=prediction["chance"],
            run_seconds=run_seconds,
            is_whole=outcome == State.COMPLETED,
        )
        for ended_at, prediction, run_seconds, outcome in rows
        if ended_at and prediction
    ]


def score(results: Sequence[Result]) -> Score:
    risks = [1 - result.chance for result in results if result.chance is not None]
    relative_errors = [
        abs(result.expected_seconds / result.run_seconds - 1)
        for result in results
        if result.expected_seconds and result.is_whole and result.run_seconds
    ]
    used_seconds = sum(min(result.run_seconds, result.reserved_seconds) for result in results)
    reserved_seconds = sum(result.reserved_seconds for result in results)
    return Score(
        runs=len(results),
        promised_misses=fmean(risks) if risks else None,
        misses=fmean(result.is_miss for result in results),
        utilisation=used_seconds / reserved_seconds,
        median_error=median(relative_errors) if relative_errors else None,
    )


def scores(results: Iterable[Result], by: Callable[[Result], _Key]) -> dict[_Key, Score]:
    """Group results by a key, and score each group."""
    groups: dict[_Key, list[Result]] = defaultdict(list)
    for result in results:
        groups[by(result)].append(result)
    return {key: score(group) for key, group in groups.items()}
