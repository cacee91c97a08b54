"""A trained model and its predictions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from gputide.core.history import Job
from predictor.boosters import Array
from predictor.calibration import Errors
from predictor.regressor import Regressor, Trees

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
        return _exp(self.log_seconds + self.spread * self.errors.bound(risk))

    def chance(self, seconds: float) -> float:
        return self.errors.chance((math.log(seconds) - self.log_seconds) / self.spread)


class Workload(Struct, frozen=True):
    runs: int
    variants: set[str]
    gpu_models: set[str]


class Model(Struct, frozen=True):
    regressor: Regressor
    workloads: dict[str, Workload]
    errors: dict[Basis, Errors]
    spreads: Trees | None = None
    """Predicts the log of the regressor's error, so that noisy kinds of task get wider margins than steady ones."""

    def predict(self, jobs: Sequence[Job]) -> list[Prediction]:
        predictions = []
        for job, log_seconds, spread in zip(jobs, self.regressor.predict(jobs), self.spread(jobs), strict=True):
            basis = self.basis(job)
            runs = self.workloads[job.workload].runs if job.workload in self.workloads else 0
            scale = float(spread) if basis is Basis.TRAINED else 1
            predictions.append(Prediction(basis, runs, float(log_seconds), scale, self.errors[basis]))
        return predictions

    def basis(self, job: Job) -> Basis:
        seen = self.workloads.get(job.workload)
        if seen is None or seen.runs < MIN_RUNS:
            return Basis.NEW_WORKLOAD
        unfamiliar = [
            *([Basis.NEW_VARIANT] if job.variant not in seen.variants else []),
            *([Basis.NEW_GPU] if job.gpu_model not in seen.gpu_models else []),
        ]
        return max(unfamiliar, key=lambda basis: self.errors[basis].bound(0.01), default=Basis.TRAINED)

    def spread(self, jobs: Sequence[Job]) -> Array:
        if self.spreads is None:
            return np.ones(len(jobs))
        return np.exp(self.spreads.booster.predict(self.regressor.features(jobs)))

    def dumps(self) -> str:
        """JSON that holds the boosters in their own formats. Nothing is pickled."""
        return msgspec.json.encode(self).decode()

    @classmethod
    def loads(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)


def _exp(log_seconds: float) -> float:
    return math.exp(min(log_seconds, _MAX_LOG_SECONDS))
