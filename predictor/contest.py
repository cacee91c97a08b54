"""Whether a new model should replace the one that serves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gputide.core.history import Run
from predictor.past import log_seconds
from predictor.prediction import Prediction, Predictor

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
    """None if none of the runs has completed. On runs that `new` has seen, only estimates count, and not bounds."""
    if not (runs := [run for run in runs if run.outcome == "completed"]):
        return None
    loss, jobs, actual = _estimate_loss if is_seen else _bound_loss, [run.job for run in runs], log_seconds(runs)
    before, after = (np.array(list(map(loss, model.predict(jobs), actual))) for model in (old, new))
    standard_error = np.std(after - before) / np.sqrt(max(len(runs) - 1, 1))
    return Contest(len(runs), float(before.mean()), float(after.mean()), float(standard_error))


def _estimate_loss(prediction: Prediction, actual: float) -> float:
    return abs(actual - prediction.log_seconds)


def _bound_loss(prediction: Prediction, actual: float) -> float:
    """The pinball loss of log time, with the estimate as the median. It is least for bounds that are true and tight."""
    overruns = {risk: actual - math.log(prediction.bound(risk)) for risk in _RISKS}
    return _estimate_loss(prediction, actual) / 2 + sum(max(over * (1 - risk), -over * risk) for risk, over in overruns.items())
