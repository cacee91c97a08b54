"""The predictor as a site would have had it at each moment: it has seen only runs that have ended."""

from collections.abc import Sequence
from dataclasses import replace

import predictor
from gputide.core.history.runs import Run
from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Length, Rules

# The live service trains again after 5%. Doing that here would take longer than all the rest.
_GROWTH_TO_RETRAIN = 1.5


class Forecaster:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._runs: list[Run] = []
        self._model: predictor.Model | None = None
        self._followed = 0
        self.version = 0
        """How many runs the model was trained on."""

    def observe(self, attempt: Attempt, now: float) -> None:
        """As in the service, an attempt that was cut off is a lower bound, and pieces are one run."""
        task = attempt.task
        if attempt.ending is Ending.FINISHED:
            run = Run(task.job, task.needs_seconds, "completed", task.submitted_at, now)
        else:
            run = Run(task.job, attempt.worked_seconds, "timeout", task.submitted_at, now)
        if task.is_stated or (task.resumable and run.outcome != "completed"):
            return
        self._runs.append(run)
        if len(self._runs) >= max(predictor.MIN_RUNS, self.version * _GROWTH_TO_RETRAIN):
            self._model, self.version = predictor.train(self._runs), len(self._runs)
            self._followed = self.version

    def lengths(self, tasks: list[Task]) -> list[Length]:
        if self._model and tasks:
            self._model, self._followed = self._model.after(self._runs[self._followed :]), len(self._runs)
        predictions = (
            self._model.predict([task.job for task in tasks]) if self._model and tasks else [None] * len(tasks)
        )
        return [self._length(task, prediction) for task, prediction in zip(tasks, predictions, strict=True)]

    def _length(self, task: Task, prediction: predictor.Prediction | None) -> Length:
        length = Length(
            None if prediction is None or prediction.is_guess else prediction,
            self._rules.default_run_seconds,
            limit_seconds=task.limit_seconds,
            saved_seconds=task.saved_seconds,
            outlasted_seconds=task.outlasted_seconds,
        )
        return replace(length, stated_seconds=task.limit_seconds) if task.is_stated else length


class Frozen(Forecaster):
    """Predictions that were made beforehand, in the order of the tasks. Many replays can share the cost."""

    def __init__(self, rules: Rules, predictions: Sequence[predictor.Prediction | None]) -> None:
        super().__init__(rules)
        self._predictions = predictions

    def observe(self, attempt: Attempt, now: float) -> None:
        pass

    def lengths(self, tasks: list[Task]) -> list[Length]:
        return [self._length(task, self._predictions[int(task.id)]) for task in tasks]
