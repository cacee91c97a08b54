"""Deciding how long to book a task for."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest

from django.conf import settings

import scheduler
from predictor import Basis, Prediction
from reservations.models import Task, TrainedModel
from reservations.models.tasks import Estimate
from reservations.services.prediction import serving_model, trials
from scheduler.bounds import RESERVED_RISK
from scheduler.rules import LAUNCH_SECONDS

# No finite history makes it certain that a task finishes in time.
_MAX_CHANCE = 0.999


@dataclass(frozen=True)
class Forecast:
    """What is known of a task's run time, by kind of GPU."""

    task: Task
    predictions: dict[str, Prediction | None]
    model: TrainedModel | None
    pause_seconds: int = 0
    """If the task may be paused and any host does that, the longest that a pause takes."""

    def run_times(self) -> dict[str, scheduler.RunTime]:
        """Return the time to ask the scheduler for on each kind of GPU."""
        task = self.task
        if task.pause_id and not task.timing.resumable:
            return self._times_between_pauses()
        lengths = {kind: self._length(kind) for kind in self.predictions}
        if not task.timing.resumable:
            return {kind: length.run_time() for kind, length in lengths.items()}
        overhead_seconds = task.launch_allowance + task.timing.warning_seconds + task.timing.grace_seconds
        return {kind: length.piece_time(overhead_seconds) for kind, length in lengths.items()}

    def piece_times(self) -> dict[str, scheduler.RunTime]:
        """Return the times to ask for in place of those, if the task is to be paused on the way."""
        if not self.pause_seconds or self.task.pause_id or self.task.timing.resumable:
            return {}
        return self._times_between_pauses()

    def _times_between_pauses(self) -> dict[str, scheduler.RunTime]:
        overhead_seconds = LAUNCH_SECONDS + 2 * self.pause_seconds + self.task.timing.grace_seconds
        return {kind: self._length(kind).piece_time(overhead_seconds) for kind in self.predictions}

    def estimates(self, booking: scheduler.Booking | None = None) -> dict[str, Estimate]:
        """Return the estimate to store for each kind of GPU.

        If `booking` settles for less than the full time, the times on all other kinds are shortened in proportion.
        """
        run_times = self.run_times()
        estimates_by_kind = {}
        for kind, run_time in run_times.items():
            reserved_seconds = run_time.reserved_seconds
            if booking:
                wanted_seconds = run_times[booking.kind].reserved_seconds
                reserved_seconds = math.ceil(reserved_seconds * booking.run_seconds / wanted_seconds)
            estimates_by_kind[kind] = self._estimate(kind, reserved_seconds)
        return estimates_by_kind

    def _length(self, kind: str) -> scheduler.Length:
        task = self.task
        return scheduler.Length(
            self._usable_prediction(kind),
            settings.RULES.default_run_seconds,
            stated_seconds=task.timing.time_seconds,
            limit_seconds=task.timing.max_time_seconds,
            risk=task.timing.risk,
            min_seconds=task.timing.min_time_seconds,
            warning_seconds=task.timing.warning_seconds,
            saved_seconds=task.saved_seconds,
            outlasted_seconds=task.outlasted_seconds,
        )

    def _usable_prediction(self, kind: str) -> Prediction | None:
        """A mere guess is never used. Beside a time that the borrower stated, a rough prediction is not used either."""
        prediction = self.predictions[kind]
        if prediction is None:
            return None
        is_too_weak = prediction.is_rough if self.task.timing.time_seconds else prediction.is_guess
        return None if is_too_weak else prediction

    def _estimate(self, kind: str, reserved_seconds: int) -> Estimate:
        prediction = self.predictions[kind]
        if self.task.timing.time_seconds:
            basis = "stated"
        elif prediction:
            basis = prediction.basis.value
        else:
            basis = "no_history"
        length = self._length(kind)
        expected_seconds = length.expected_seconds
        chance = length.chance(reserved_seconds)
        if prediction is None or expected_seconds is None or chance is None:
            return Estimate(reserved_seconds, basis)
        chance_rounded_down = math.floor(chance * 1000) / 1000
        is_from_trial = prediction.basis is Basis.TRIAL
        return Estimate(
            reserved_seconds,
            basis,
            runs=prediction.runs,
            expected_seconds=round(expected_seconds, 2),
            chance=min(chance_rounded_down, _MAX_CHANCE),
            model=self.model.pk if self.model and not is_from_trial else None,
            coefficient=None if is_from_trial else self._coefficient(prediction),
            is_from_trial=is_from_trial,
        )

    def _coefficient(self, prediction: Prediction) -> float | None:
        timing = self.task.timing
        if self.model is None or not self.model.is_the_papers or timing.time_seconds:
            return None
        return round(prediction.bound(timing.risk or RESERVED_RISK) / prediction.expected_seconds, 2)


def forecasts(tasks: Sequence[Task], fleet: scheduler.Fleet) -> list[Forecast]:
    """Forecast many tasks in one call, because the predictor takes hardly longer for a thousand than for one."""
    kinds_per_task = [_possible_kinds(task, fleet) for task in tasks]
    tasks_on_kinds: list[tuple[Task, str]] = []
    for task, kinds in zip(tasks, kinds_per_task, strict=True):
        if _is_predictable(task):
            tasks_on_kinds += [(task, kind) for kind in kinds]
    model, answers = _predict(tasks_on_kinds)

    # The answers come in the order of the questions.
    remaining_answers = iter(answers)
    pause_seconds = _longest_pause_seconds(fleet)
    task_forecasts = []
    for task, kinds in zip(tasks, kinds_per_task, strict=True):
        predictions: dict[str, Prediction | None]
        if _is_predictable(task):
            predictions = {kind: next(remaining_answers) for kind in kinds}
        else:
            predictions = dict.fromkeys(kinds)
        task_forecasts.append(Forecast(task, predictions, model, pause_seconds if task.is_pausable else 0))
    return task_forecasts


def _is_predictable(task: Task) -> bool:
    """A hold runs nothing, and a check is not meant to finish."""
    return not task.is_hold and not task.is_check


def _predict(tasks_on_kinds: Sequence[tuple[Task, str]]) -> tuple[TrainedModel | None, list[Prediction | None]]:
    """Predict each task on its kind of GPU from its trial or from the history, whichever knows it better."""
    if not tasks_on_kinds:
        return None, []
    latest_trials = trials.latest([task for task, _ in tasks_on_kinds])
    jobs = serving_model.jobs(tasks_on_kinds)
    measured_jobs = [trials.with_measurements(job, trial) for job, trial in zip(jobs, latest_trials, strict=True)]
    model, models_predictions = serving_model.predict(measured_jobs)
    errors_of_trials = trials.calibrate() if any(latest_trials) else {}

    predictions: list[Prediction | None] = []
    for job, trial, from_history in zip_longest(jobs, latest_trials, models_predictions):
        if trial and trials.is_better_than(trial, from_history):
            predictions.append(trials.predict(trial, job, errors_of_trials))
        else:
            predictions.append(from_history)
    return model, predictions


def _longest_pause_seconds(fleet: scheduler.Fleet) -> int:
    one_of_each_group = [next(iter(group.values())) for group in fleet.groups.values()]
    return max((calendar.host.pause_seconds for calendar in one_of_each_group), default=0)


def _possible_kinds(task: Task, fleet: scheduler.Fleet) -> Collection[str]:
    if task.resources.gpus:
        return fleet.kinds
    return [scheduler.CPUS_ONLY if task.is_cpu_task else scheduler.NO_GPU]


def forecast(task: Task, fleet: scheduler.Fleet) -> Forecast:
    return forecasts([task], fleet)[0]


def record(task: Task, estimates: dict[str, Estimate]) -> None:
    """Set a task's estimates. The caller saves the task."""
    task.estimates = {kind: asdict(estimate) for kind, estimate in estimates.items()}


def stored(task: Task) -> dict[str, scheduler.RunTime]:
    """Return the run times that a booked task was given, by kind of GPU."""
    run_times = {}
    for kind, fields in task.estimates.items():
        estimate = Estimate(**fields)
        expected_seconds = min(estimate.expected_seconds or math.inf, estimate.reserved_seconds)
        run_times[kind] = scheduler.RunTime(expected_seconds, estimate.reserved_seconds)
    return run_times


def add_new_kinds(task: Task, fleet: scheduler.Fleet) -> None:
    """Let a booked task move to a kind of GPU that has joined since. The times that it was given stay."""
    if not task.resources.gpus:
        return
    new_kinds = set(fleet.kinds) - task.estimates.keys()
    if new_kinds:
        earlier_estimates = task.estimates
        record(task, forecast(task, fleet).estimates())
        task.estimates.update(earlier_estimates)
