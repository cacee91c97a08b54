"""A prediction of run time, which is what every method returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from gputide.core.history.runs import Job
from predictor.calibration import Errors, to_error, to_score

MIN_RUNS = 3
_MIN_MEASURED_ERRORS = 100
_MAX_LOG_SECONDS = 25


class Basis(StrEnum):
    """How familiar a job is to the model."""

    TRAINED = "trained"
    NEW_VARIANT = "new_variant"
    NEW_GPU = "new_gpu"
    NEW_WORKLOAD = "new_workload"
    TRIAL = "trial"
    """The prediction is not the model's. It comes from watching the job itself run."""


BASES_OF_A_MODEL = (Basis.TRAINED, Basis.NEW_VARIANT, Basis.NEW_GPU, Basis.NEW_WORKLOAD)


@dataclass(frozen=True)
class Prediction:
    """A distribution of run time. `runs` counts the finished runs of the job's workload."""

    basis: Basis
    runs: int
    log_seconds: float
    spread: float
    errors: Errors
    drift: float = 0
    """What is added to every bound while the workload's runs pass their bounds too often, in log seconds."""

    @property
    def expected_seconds(self) -> float:
        return _to_seconds(self.log_seconds)

    @property
    def is_guess(self) -> bool:
        """Whether the workload has never run, and too few others have to tell how wrong such estimates tend to be."""
        if self.basis is Basis.TRIAL:
            return False
        return self.runs == 0 and len(self.errors.scores) < _MIN_MEASURED_ERRORS

    @property
    def is_rough(self) -> bool:
        """Whether the prediction rests mostly on other workloads."""
        return self.basis is Basis.NEW_WORKLOAD

    def bound(self, risk: float) -> float:
        """Return the expected time, scaled by the coefficient that leaves `risk` of not finishing."""
        margin = to_error(self.errors.bound(risk), self.spread)
        return _to_seconds(self.log_seconds + self.drift + margin)

    def chance(self, seconds: float) -> float:
        """Return the probability of finishing within `seconds`."""
        error = math.log(seconds) - self.log_seconds - self.drift
        score = float(to_score(error, self.spread))
        return self.errors.chance(score)


class Predictor(Protocol):
    def predict(self, jobs: Sequence[Job]) -> list[Prediction]: ...


def _to_seconds(log_seconds: float) -> float:
    clipped = max(-_MAX_LOG_SECONDS, min(log_seconds, _MAX_LOG_SECONDS))
    return math.exp(clipped)
