"""How long to book a task for."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from django.conf import settings

import scheduler
from gputide.core.limits import MAX_RUN_SECONDS
from predictor import Basis, Prediction
from reservations.models import Task
from reservations.models.tasks import Estimate
from reservations.services import training

Estimates = dict[str, Estimate]
"""By kind of GPU."""

# Each step is a risk to take, and the share of the default time to book for a task that nothing is known about.
_STEPS = ((0.01, 1), (0.1, 1 / 4), (0.3, 1 / 16), (0.5, 1 / 60))
# A busy host starts a process late by seconds, however short the task. No coefficient covers that.
_JITTER_SECONDS = 5


def choices(task: Task, hosts: Iterable[scheduler.Host]) -> list[Estimates]:
    """What to book, and then ever shorter times to fall back on where no lent stretch is long enough.

    A time or a risk that the user has set leaves only one choice.
    """
    kinds = sorted({gpu.kind for host in hosts for gpu in host.gpus}) if task.gpus else [scheduler.NO_GPU]
    predictions = dict(zip(kinds, training.predict([training.job(task, kind) for kind in kinds]), strict=False))
    steps = [(task.risk or 0, 1)] if task.time_seconds or task.risk else _STEPS
    return [{kind: _estimate(task, predictions.get(kind), *step) for kind in kinds} for step in steps]


def chosen(among: Iterable[Estimates], booking: scheduler.Booking) -> Estimates:
    return next(choice for choice in among if choice[booking.kind].reserved_seconds == booking.run_seconds)


def stored(task: Task) -> Estimates:
    return {kind: Estimate(**fields) for kind, fields in task.estimates.items()}


def add_new_kinds(task: Task, hosts: Sequence[scheduler.Host]) -> None:
    """Let a booked task move to a kind of GPU that has joined since. The times that it was given stay."""
    if any(gpu.kind not in task.estimates for host in hosts for gpu in host.gpus):
        task.estimates = {kind: asdict(estimate) for kind, estimate in choices(task, hosts)[0].items()} | task.estimates


def _estimate(task: Task, prediction: Prediction | None, risk: float, share_of_default: float) -> Estimate:
    familiar = prediction if prediction and prediction.basis != Basis.NEW_WORKLOAD else None
    if task.time_seconds:
        return _described(task.time_seconds, "stated", familiar)
    default = settings.DEFAULT_RUN_SECONDS * share_of_default
    if prediction is None or prediction.is_guess:
        return Estimate(_bounded(task, default), prediction.basis.value if prediction else "no_history")
    bound = prediction.bound(risk) + _JITTER_SECONDS
    # Other people's short tasks are no reason to give an unknown one less than the default.
    return _described(_bounded(task, bound if familiar else max(bound, default)), prediction.basis.value, prediction)


def _bounded(task: Task, seconds: float) -> int:
    return min(max(math.ceil(seconds), task.min_time_seconds), task.max_time_seconds or MAX_RUN_SECONDS)


def _described(reserved_seconds: int, basis: str, prediction: Prediction | None) -> Estimate:
    if prediction is None:
        return Estimate(reserved_seconds, basis)
    # Rounded down, since no finite history makes finishing certain.
    chance = min(math.floor(prediction.chance(reserved_seconds) * 1000), 999) / 1000
    return Estimate(reserved_seconds, basis, prediction.runs, round(prediction.expected_seconds, 2), chance)
