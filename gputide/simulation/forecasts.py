"""The predictor as a site would have had it at each moment, when it has seen only runs that have ended."""

from collections.abc import Sequence

import predictor
from gputide.core.history.runs import Run
from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Length, Rules

# The live service trains again after a growth of 5%. Doing that here would take longer than all the rest.
_GROWTH_TO_RETRAIN = 1.5


class Forecaster:
    """Predicts the run times of simulated tasks, and learns from their attempts."""

    def __init__(self, rules: Rules) -> None:
        self.trained_run_count = 0
        self._rules = rules
        self._runs: list[Run] = []
        self._model: predictor.Model | None = None
        self._seen_run_count = 0
        """How many runs the model knows of, whether it was trained on them or took them in afterwards."""

    def observe(self, attempt: Attempt, now: float) -> None:
        """Record an attempt. As in the service, one that was cut off is a lower bound, and pieces count as one run."""
        task = attempt.task
        if task.is_stated:
            return
        if attempt.ending is Ending.FINISHED:
            run = Run(task.job, task.needs_seconds, "completed", task.submitted_at, now)
        elif task.resumable or attempt.ending is Ending.PAUSED:
            return
        else:
            run = Run(task.job, attempt.earlier_seconds + attempt.worked_seconds, "timeout", task.submitted_at, now)
        self._runs.append(run)
        if len(self._runs) >= max(predictor.MIN_RUNS, self.trained_run_count * _GROWTH_TO_RETRAIN):
            self._model = predictor.train(self._runs)
            self.trained_run_count = len(self._runs)
            self._seen_run_count = len(self._runs)

    def lengths(self, tasks: list[Task]) -> list[Length]:
        if self._model is None or not tasks:
            return [self._length(task, None) for task in tasks]
        self._model = self._model.after(self._runs[self._seen_run_count :])
        self._seen_run_count = len(self._runs)
        predictions = self._model.predict([task.job for task in tasks])
        return [self._length(task, prediction) for task, prediction in zip(tasks, predictions, strict=True)]

    def _length(self, task: Task, prediction: predictor.Prediction | None) -> Length:
        return Length(
            prediction=None if prediction is None or prediction.is_guess else prediction,
            default_seconds=self._rules.default_run_seconds,
            stated_seconds=task.limit_seconds if task.is_stated else None,
            limit_seconds=task.limit_seconds,
            saved_seconds=task.saved_seconds,
            outlasted_seconds=task.outlasted_seconds,
        )


class FixedForecaster(Forecaster):
    """Uses predictions that were made beforehand, in the order of the tasks, so that many replays share their cost."""

    def __init__(self, rules: Rules, predictions: Sequence[predictor.Prediction | None]) -> None:
        super().__init__(rules)
        self._predictions = predictions

    def observe(self, attempt: Attempt, now: float) -> None:
        pass

    def lengths(self, tasks: list[Task]) -> list[Length]:
        return [self._length(task, self._predictions[int(task.id)]) for task in tasks]
