"""What every method answers with."""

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
    TRAINED = "trained"
    NEW_VARIANT = "new_variant"
    NEW_GPU = "new_gpu"
    NEW_WORKLOAD = "new_workload"


@dataclass(frozen=True)
class Prediction:
    """A distribution of run time. `runs` counts the finished runs of the job's workload."""

    basis: Basis
    runs: int
    log_seconds: float
    spread: float
    errors: Errors
    drift: float = 0
    """Added to every bound, in log seconds."""

    @property
    def expected_seconds(self) -> float:
        return _exp(self.log_seconds)

    @property
    def is_guess(self) -> bool:
        """The workload has never run, and too few others have to tell how wrong such an estimate tends to be."""
        return self.runs == 0 and len(self.errors.scores) < _MIN_MEASURED_ERRORS

    @property
    def is_rough(self) -> bool:
        """It rests mostly on other workloads."""
        return self.basis is Basis.NEW_WORKLOAD

    def bound(self, risk: float) -> float:
        """The expected time, scaled by the coefficient that leaves `risk` of not finishing."""
        return _exp(self.log_seconds + self.drift + to_error(self.errors.bound(risk), self.spread))

    def chance(self, seconds: float) -> float:
        return self.errors.chance(float(to_score(math.log(seconds) - self.log_seconds - self.drift, self.spread)))


class Predictor(Protocol):
    def predict(self, jobs: Sequence[Job]) -> list[Prediction]: ...


def _exp(log_seconds: float) -> float:
    return math.exp(max(-_MAX_LOG_SECONDS, min(log_seconds, _MAX_LOG_SECONDS)))
