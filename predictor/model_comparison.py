"""Whether a new model should replace the one that serves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gputide.core.history.runs import Run
from predictor.prediction import Prediction, Predictor
from predictor.training_runs import log_seconds

_SCORED_RISKS = (0.1, 0.01)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Contest:
    """The mean losses of an old and a new model on the same runs, and the standard error of their difference."""

    runs: int
    old_loss: float
    new_loss: float
    standard_error: float

    @property
    def is_worse(self) -> bool:
        """Whether the new model is worse by more than the luck of these runs explains."""
        return self.new_loss - self.old_loss > self.standard_error + _ROUNDING


def compare(old: Predictor, new: Predictor, runs: Sequence[Run], *, is_seen: bool = False) -> Contest | None:
    """Compare two models on the completed runs of workloads that either knows. Return None if there are no such runs.

    `is_seen` says that `new` was trained on these runs. Then only estimates count, and not bounds.
    """
    completed = [run for run in runs if run.outcome == "completed"]
    jobs = [run.job for run in completed]
    loss = _estimate_loss if is_seen else _bound_loss
    old_losses = []
    new_losses = []
    for by_old, by_new, actual in zip(old.predict(jobs), new.predict(jobs), log_seconds(completed), strict=True):
        if by_old.is_rough and by_new.is_rough:
            continue
        old_losses.append(loss(by_old, actual))
        new_losses.append(loss(by_new, actual))
    if not old_losses:
        return None
    differences = np.subtract(new_losses, old_losses)
    standard_error = np.std(differences) / np.sqrt(max(len(differences) - 1, 1))
    return Contest(
        runs=len(differences),
        old_loss=float(np.mean(old_losses)),
        new_loss=float(np.mean(new_losses)),
        standard_error=float(standard_error),
    )


def _estimate_loss(prediction: Prediction, actual_log_seconds: float) -> float:
    return abs(actual_log_seconds - prediction.log_seconds)


def _bound_loss(prediction: Prediction, actual_log_seconds: float) -> float:
    """Return the pinball loss of log time, with the estimate as the median. It is least for true and tight bounds."""
    bound_losses = []
    for risk in _SCORED_RISKS:
        overrun = actual_log_seconds - math.log(prediction.bound(risk))
        bound_losses.append(max(overrun * (1 - risk), -overrun * risk))
    median_loss = _estimate_loss(prediction, actual_log_seconds) / 2
    return median_loss + sum(bound_losses)
