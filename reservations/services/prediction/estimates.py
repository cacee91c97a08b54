"""How long to book a task for."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from django.conf import settings

import scheduler
from predictor import Prediction
from reservations.models import Task
from reservations.models.tasks import Estimate
from reservations.services.prediction import serving_model


@dataclass(frozen=True)
class Forecast:
    """What is known of a task's run time, by kind of GPU."""

    task: Task
    predictions: dict[str, Prediction | None]
    model: int | None

    def run_times(self) -> dict[str, scheduler.RunTime]:
        task, lengths = self.task, {kind: self._length(kind) for kind in self.predictions}
        if not task.timing.resumable:
            return {kind: length.run_time() for kind, length in lengths.items()}
        overhead_seconds = task.launch_allowance + task.timing.warning_seconds + task.timing.grace_seconds
        return {kind: length.piece_time(overhead_seconds) for kind, length in lengths.items()}

    def estimates(self, booking: scheduler.Booking | None = None) -> dict[str, Estimate]:
        """Where `booking` settles for less than the full time, so does every other kind of GPU, in proportion."""
        times = self.run_times()
        got, wanted = (booking.run_seconds, times[booking.kind].reserved_seconds) if booking else (1, 1)
        return {kind: self._estimate(kind, -(-time.reserved_seconds * got // wanted)) for kind, time in times.items()}

    def _length(self, kind: str) -> scheduler.Length:
        task, prediction = self.task, self.predictions[kind]
        is_of_use = prediction and not (prediction.is_rough if task.timing.time_seconds else prediction.is_guess)
        return scheduler.Length(
            prediction if is_of_use else None,
            settings.RULES.default_run_seconds,
            stated_seconds=task.timing.time_seconds,
            limit_seconds=task.timing.max_time_seconds,
            risk=task.timing.risk,
            min_seconds=task.timing.min_time_seconds,
            warning_seconds=task.timing.warning_seconds,
            saved_seconds=task.saved_seconds,
            outlasted_seconds=task.outlasted_seconds,
        )

    def _estimate(self, kind: str, reserved_seconds: int) -> Estimate:
        length, prediction = self._length(kind), self.predictions[kind]
        basis = "stated" if self.task.timing.time_seconds else prediction.basis.value if prediction else "no_history"
        expected, chance = length.expected_seconds, length.chance(reserved_seconds)
        if prediction is None or expected is None or chance is None:
            return Estimate(reserved_seconds, basis)
        # Rounded down, since no finite history makes finishing certain.
        chance = min(math.floor(chance * 1000), 999) / 1000
        return Estimate(reserved_seconds, basis, prediction.runs, round(expected, 2), chance, self.model)


def forecasts(tasks: Sequence[Task], fleet: scheduler.Fleet) -> list[Forecast]:
    """All at once, since the predictor takes hardly longer for a thousand than for one."""
    kinds = [fleet.kinds if task.resources.gpus else [scheduler.NO_GPU] for task in tasks]
    pairs = [(task, kind) for task, own in zip(tasks, kinds, strict=True) for kind in own if not task.is_hold]
    model, answers = serving_model.predict(pairs)
    predicted = iter(answers)
    return [
        Forecast(task, {kind: None if task.is_hold else next(predicted, None) for kind in own}, model)
        for task, own in zip(tasks, kinds, strict=True)
    ]


def forecast(task: Task, fleet: scheduler.Fleet) -> Forecast:
    return forecasts([task], fleet)[0]


def record(task: Task, estimates: dict[str, Estimate]) -> None:
    task.estimates = {kind: asdict(estimate) for kind, estimate in estimates.items()}


def stored(task: Task) -> dict[str, scheduler.RunTime]:
    """The times that a booked task was given."""
    estimates = {kind: Estimate(**fields) for kind, fields in task.estimates.items()}
    return {
        kind: scheduler.RunTime(min(time.expected_seconds or math.inf, time.reserved_seconds), time.reserved_seconds)
        for kind, time in estimates.items()
    }


def add_new_kinds(task: Task, fleet: scheduler.Fleet) -> None:
    """Let a booked task move to a kind of GPU that has joined since. The times that it was given stay."""
    if task.resources.gpus and not task.estimates.keys() >= set(fleet.kinds):
        given = task.estimates
        record(task, forecast(task, fleet).estimates())
        task.estimates |= given
