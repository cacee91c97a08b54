"""What right-sizing makes of each workload in a history, and how well its model predicts later runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gputide.core.history.runs import Run
from predictor.sizing.floors import MIN_RUNS
from predictor.sizing.response import BOOSTED, FOREST, Response
from predictor.sizing.sizer import Size, Sizers

_TRAINED_SHARE = 0.8


@dataclass(frozen=True)
class Error:
    """A model's mean absolute error, in seconds and as a share of the mean run time."""

    mae_seconds: float
    wmape: float | None


@dataclass(frozen=True)
class Review:
    workload: str
    variant: str
    runs: int
    tested: int
    asked: Size
    """What the workload's latest run asked for."""
    enough: Size
    importance: dict[str, float]
    lightgbm: Error
    random_forest: Error


def review(runs: Sequence[Run]) -> Iterator[Review]:
    """Review each group of runs that has enough completed ones."""
    for (workload, variant, _), sizer in Sizers(runs).by_group.items():
        completed = sizer.completed
        if len(completed) < MIN_RUNS:
            continue
        trained_count = int(len(completed) * _TRAINED_SHARE)
        trained = completed[:trained_count]
        tested = completed[trained_count:]
        latest_job = completed[-1].job
        yield Review(
            workload=workload,
            variant=variant,
            runs=len(completed),
            tested=len(tested),
            asked=Size(latest_job.cpus, latest_job.memory_mib),
            enough=sizer.trim(latest_job),
            importance=sizer.importance,
            lightgbm=_measure_error(Response.fit(trained, BOOSTED), tested),
            random_forest=_measure_error(Response.fit(trained, FOREST), tested),
        )


def _measure_error(response: Response, tested: Sequence[Run]) -> Error:
    actual_seconds = np.array([run.run_seconds for run in tested])
    predicted_seconds = response.predict_seconds([run.job for run in tested])
    mae_seconds = float(np.abs(predicted_seconds - actual_seconds).mean())
    wmape = mae_seconds / float(actual_seconds.mean()) if actual_seconds.any() else None
    return Error(mae_seconds, wmape)
