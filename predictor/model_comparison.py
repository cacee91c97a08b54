"""Whether a new model should replace the one that serves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gputide.core.history.runs import Run
from predictor.prediction import Prediction, Predictor
from predictor.training_runs import log_seconds

_RISKS = (0.1, 0.01)


@dataclass(frozen=True)
class Contest:
    runs: int
    old_loss: float
    new_loss: float
    standard_error: float

    @property
    def is_worse(self) -> bool:
        """By more than the luck of these runs explains."""
        return self.new_loss - self.old_loss > self.standard_error + 1e-9


def compare(old: Predictor, new: Predictor, runs: Sequence[Run], *, is_seen: bool = False) -> Contest | None:
    """On the completed runs of workloads that either knows, or None if there are none.

    On runs that `new` has seen, only estimates count, and not bounds.
    """
    runs = [run for run in runs if run.outcome == "completed"]
    loss, jobs = _estimate_loss if is_seen else _bound_loss, [run.job for run in runs]
    losses = [
        (loss(was, actual), loss(now, actual))
        for was, now, actual in zip(old.predict(jobs), new.predict(jobs), log_seconds(runs), strict=True)
        if not (was.is_rough and now.is_rough)
    ]
    if not losses:
        return None
    before, after = np.transpose(losses)
    standard_error = np.std(after - before) / np.sqrt(max(len(losses) - 1, 1))
    return Contest(len(losses), float(before.mean()), float(after.mean()), float(standard_error))


def _estimate_loss(prediction: Prediction, actual: float) -> float:
    return abs(actual - prediction.log_seconds)


def _bound_loss(prediction: Prediction, actual: float) -> float:
    """The pinball loss of log time, with the estimate as the median. It is least for bounds that are true and tight."""
    overruns = {risk: actual - math.log(prediction.bound(risk)) for risk in _RISKS}
    return _estimate_loss(prediction, actual) / 2 + sum(
        max(over * (1 - risk), -over * risk) for risk, over in overruns.items()
    )
