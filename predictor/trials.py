"""Predicting a job's run time from a trial, which is an earlier run of the same command that was watched."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gputide.core.history.runs import Job
from gputide.core.limits import MAX_RUN_SECONDS
from predictor.calibration import Errors, to_score
from predictor.features import ASSUMED_EXPONENTS
from predictor.prediction import Basis, Prediction

# Calibration starts from this many assumed errors of about one spread. Otherwise the first trial that turned out badly
# would set the margin of everyone's quotes.
_ASSUMED_ERROR_COUNT = 20
_ASSUMED_SCORES = [NormalDist().inv_cdf((rank + 0.5) / _ASSUMED_ERROR_COUNT) for rank in range(_ASSUMED_ERROR_COUNT)]
_USUAL_SCORE = 1
_LEAST_SECONDS = 0.001
_MOST_SECONDS = 10 * MAX_RUN_SECONDS


class Inference(StrEnum):
    """How a job's run time follows from a trial. Each way has its own errors, and so its own margin."""

    PACED = "paced"
    """The trial was stopped, and the job is taken to keep its pace."""
    REPEATED = "repeated"
    """The trial ran to its end, and the job is taken to do the same again."""
    SCALED = "scaled"
    """The job has other hardware than the trial had, or another amount of work than a trial that ran to its end."""
    OTHER_INDEX = "other_index"
    """The trial was one task of an array, whose other tasks may have other work."""


_SPREADS = {Inference.PACED: 0.1, Inference.REPEATED: 0.1, Inference.SCALED: 0.3, Inference.OTHER_INDEX: 0.5}


@dataclass(frozen=True)
class Measurement:
    """What a trial ran on, and what it has shown."""

    job: Job
    startup_seconds: float
    work_seconds: float
    """How long all of the trial's work takes, after the start-up."""
    is_whole: bool
    """Whether the trial ran to its end."""
    is_part_of_array: bool
    gpu_percent: float | None

    def inference_for(self, job: Job) -> Inference:
        if self.is_part_of_array:
            return Inference.OTHER_INDEX
        has_other_gpu = bool(job.gpus) and job.gpu_model != self.job.gpu_model
        if has_other_gpu or job.cpus != self.job.cpus:
            return Inference.SCALED
        if not self.is_whole:
            return Inference.PACED
        return Inference.REPEATED if job.work_units == self.job.work_units else Inference.SCALED

    def seconds_for(self, job: Job) -> float:
        """Return the time that a job should take. Its start-up grows neither with its work nor with a slower GPU."""
        seconds = self.startup_seconds + self.work_seconds * self._work_factor(job) * self._gpu_factor(job)
        return max(_LEAST_SECONDS, min(seconds, _MOST_SECONDS))

    def _work_factor(self, job: Job) -> float:
        if job.work_units and self.job.work_units:
            return job.work_units / self.job.work_units
        return 1

    def _gpu_factor(self, job: Job) -> float:
        """Another GPU changes only the share of the time in which the trial kept its GPU busy."""
        if not job.gpu_tflops or not self.job.gpu_tflops:
            return 1
        busy_share = 1 if self.gpu_percent is None else min(self.gpu_percent / 100, 1)
        factor_while_busy = math.pow(job.gpu_tflops / self.job.gpu_tflops, ASSUMED_EXPONENTS["gpu_tflops"])
        return 1 - busy_share + busy_share * factor_while_busy


class PastError(NamedTuple):
    """How a prediction from a trial has turned out."""

    inference: Inference
    log_seconds: float
    """How much longer the run took than predicted."""
    is_cut_off: bool
    """Whether the run used up its time, so that the true error is larger."""


def calibrate(past_errors: Sequence[PastError]) -> dict[Inference, Errors]:
    """Return the errors from which the margin of each kind of inference follows."""
    errors_by_inference = {}
    for inference, spread in _SPREADS.items():
        own_errors = [error for error in past_errors if error.inference == inference]
        own_scores = to_score(np.array([error.log_seconds for error in own_errors]), spread)
        scores = np.append(_ASSUMED_SCORES, own_scores)
        is_cut_off = np.array([False] * _ASSUMED_ERROR_COUNT + [error.is_cut_off for error in own_errors])
        errors_by_inference[inference] = Errors.of(scores, _USUAL_SCORE, is_cut_off)
    return errors_by_inference


def predict(trial: Measurement, job: Job, errors_by_inference: Mapping[Inference, Errors]) -> Prediction:
    inference = trial.inference_for(job)
    return Prediction(
        Basis.TRIAL,
        runs=0,
        log_seconds=math.log(trial.seconds_for(job)),
        spread=_SPREADS[inference],
        errors=errors_by_inference[inference],
    )
