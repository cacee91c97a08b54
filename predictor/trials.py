"""Predicting a job's run time from a trial, which is an earlier run of the same command that was watched."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from gputide.core.history.runs import Job
from predictor.calibration import Errors, to_score
from predictor.features import ASSUMED_EXPONENTS
from predictor.prediction import Basis, Prediction

# Until trials have turned out, an error is assumed to be about one spread.
_ASSUMED_SCORE = 1


class Inference(StrEnum):
    """How a job's run time follows from a trial. Each way has its own errors, and so its own margin."""

    PACED = "paced"
    """The trial was stopped, and the job is taken to keep its pace."""
    REPEATED = "repeated"
    """The trial ran to its end, and the job is taken to do the same again."""
    SCALED = "scaled"
    """The job has other hardware than the trial had, or another amount of work than a trial that ran to its end."""


_SPREADS = {Inference.PACED: 0.1, Inference.REPEATED: 0.1, Inference.SCALED: 0.3}


@dataclass(frozen=True)
class Measurement:
    """What a trial ran on, and what it has shown."""

    job: Job
    startup_seconds: float
    work_seconds: float
    """How long all of the trial's work takes, after the start-up."""
    is_whole: bool
    """Whether the trial ran to its end."""
    gpu_percent: float | None = None

    def inference_for(self, job: Job) -> Inference:
        has_other_gpu = bool(job.gpus) and job.gpu_model != self.job.gpu_model
        if has_other_gpu or job.cpus != self.job.cpus:
            return Inference.SCALED
        if not self.is_whole:
            return Inference.PACED
        return Inference.REPEATED if job.work_units == self.job.work_units else Inference.SCALED

    def seconds_for(self, job: Job) -> float:
        """Return the time that a job should take. Its start-up grows neither with its work nor with a slower GPU."""
        return self.startup_seconds + self.work_seconds * self._work_factor(job) * self._gpu_factor(job)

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


class Outcome(NamedTuple):
    """How a prediction from a trial has turned out."""

    inference: Inference
    error: float
    """How much longer the run took than predicted, in log seconds."""
    is_cut_off: bool
    """Whether the run used up its time, so that the true error is larger."""


def calibrate(outcomes: Sequence[Outcome]) -> dict[Inference, Errors]:
    """Return the errors from which the margin of each kind of inference follows."""
    errors_by_inference = {}
    for inference, spread in _SPREADS.items():
        own_outcomes = [outcome for outcome in outcomes if outcome.inference == inference]
        scores = to_score(np.array([outcome.error for outcome in own_outcomes]), spread)
        is_cut_off = np.array([outcome.is_cut_off for outcome in own_outcomes], dtype=bool)
        errors_by_inference[inference] = Errors.of(scores, _ASSUMED_SCORE, is_cut_off)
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
