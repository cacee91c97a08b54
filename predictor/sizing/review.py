"""What right-sizing makes of each workload in a history, and how well its model predicts later runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gputide.core.history.runs import Run
from predictor.sizing.response import BOOSTED, FOREST, Response
from predictor.sizing.sizer import MIN_RUNS, Size, Sizers

_TRAINED_SHARE = 0.8


@dataclass(frozen=True)
class Error:
    mae_seconds: float
    wmape: float | None


@dataclass(frozen=True)
class Review:
    workload: str
    variant: str
    runs: int
    tested: int
    asked: Size
    """By its latest run."""
    enough: Size
    importance: dict[str, float]
    lightgbm: Error
    random_forest: Error


def review(runs: Sequence[Run]) -> Iterator[Review]:
    for (workload, variant, _), sizer in Sizers(runs).by_group.items():
        if len(full := sizer.completed) >= MIN_RUNS:
            cut, job = int(len(full) * _TRAINED_SHARE), full[-1].job
            errors = (_error(Response.fit(full[:cut], growth), full[cut:]) for growth in (BOOSTED, FOREST))
            sizes = Size(job.cpus, job.memory_mib), sizer.trim(job)
            yield Review(workload, variant, len(full), len(full) - cut, *sizes, sizer.importance, *errors)


def _error(response: Response, tested: Sequence[Run]) -> Error:
    real = np.array([run.run_seconds for run in tested])
    mae = float(np.abs(response.seconds([run.job for run in tested]) - real).mean())
    return Error(mae, mae / float(real.mean()) if real.any() else None)
