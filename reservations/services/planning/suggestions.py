"""Finding the changes with which a task that does not fit would fit. Each is tried, so none is a guess."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.utils import timezone

import scheduler
from gputide.core.reason_codes import QUOTA_REASONS, Reason
from gputide.core.units import MINUTE, counted, describe_duration, describe_mib
from reservations.models import Task
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import quotes, single_task
from reservations.services.planning.quotes import Offer, Quote
from reservations.services.prediction import estimates

Changes = dict[str, Any]
"""New values for fields of a task's body. None leaves a field out."""

_STEP_BY_FIELD = {"gpus": 1, "cpus": 1, "memory_mib": 1024, "time_seconds": 5 * MINUTE}
# Lent time that has begun grows shorter while the borrower reads the quote.
_SECONDS_TO_DECIDE = MINUTE
_REASONS_THAT_ONLY_WAITING_LIFTS = (Reason.BEYOND_HORIZON, Reason.FAIR_SHARE, Reason.PROMISED_LATE)
_DESCRIBE_BY_FIELD: dict[str, Callable[[Any], str]] = {
    "host": lambda _: "on any host",
    "gpu_model": lambda _: "on any model",
    "min_gpu_memory_mib": lambda _: "with any GPU memory",
    "gpus": lambda gpus: f"with {counted(gpus, 'GPU')}",
    "cpus": lambda cpus: f"with {counted(cpus, 'CPU')}",
    "memory_mib": lambda mib: f"with {describe_mib(mib)} of memory",
    "time_seconds": lambda seconds: f"for {describe_duration(seconds)}",
    "resumable": lambda _: "as resumable, if it goes on from its own saved files",
}


@dataclass(frozen=True)
class Suggestion:
    changes: Changes
    offer: Offer

    @property
    def description(self) -> str:
        """Words that complete "Book it ..."."""
        return " and ".join(_DESCRIBE_BY_FIELD[name](value) for name, value in self.changes.items())

    @property
    def warning(self) -> str:
        """A shorter time is a limit, which the task may not finish in."""
        if "time_seconds" not in self.changes:
            return ""
        expected_seconds = self.offer.prediction.expected_seconds
        if expected_seconds and expected_seconds > self.changes["time_seconds"]:
            return f"It is expected to need {describe_duration(expected_seconds)}, so it would be stopped unfinished."
        return "It is stopped after that time."


def find(task: Task, quote: Quote) -> list[Suggestion]:
    if quote.fits or task.standby or quote.reason in _REASONS_THAT_ONLY_WAITING_LIFTS:
        return []
    return _Search(task, quote).run()


class _Search:
    def __init__(self, task: Task, quote: Quote) -> None:
        self._task = task
        self._quote = quote
        self._now = timezone.now()
        self._fleet = fleet_cache.fleet(self._now)

    def run(self) -> list[Suggestion]:
        return self._keep_those_that_fit(self._single_changes()) or self._keep_those_that_fit([self._several_changes()])

    def _single_changes(self) -> Iterator[Changes]:
        for name, least in self._least_values().items():
            yield self._give_back(name, {name: least})
        if not (self._task.timing.resumable or self._task.timing.start_at or self._task.is_hold):
            yield {"resumable": True}

    def _several_changes(self) -> Changes:
        """Ask for the least of everything, and then give back as much of each as still fits."""
        changes = self._least_values()
        for name in list(changes):
            changes = self._give_back(name, changes)
        return changes

    def _least_values(self) -> Changes:
        """Return the most modest value of each field in which the task could ask for less."""
        least: Changes = {name: None for name, choice in self._choices.items() if choice}
        for name, amount in self._amounts.items():
            if amount > _STEP_BY_FIELD[name]:
                least[name] = _STEP_BY_FIELD[name]
        return least

    @cached_property
    def _choices(self) -> Changes:
        resources = self._task.resources
        return {
            "host": resources.only_host_id,
            "gpu_model": resources.gpu_model,
            "min_gpu_memory_mib": resources.min_gpu_memory_mib,
        }

    @cached_property
    def _amounts(self) -> dict[str, int]:
        resources = self._task.resources
        timing = self._task.timing
        amounts = {"gpus": resources.gpus, "cpus": resources.cpus, "memory_mib": resources.memory_mib or 0}
        may_state_time = not (timing.end_at or timing.max_time_seconds or timing.risk)
        if may_state_time and self._quote.prediction:
            amounts["time_seconds"] = self._quote.prediction.reserved_seconds
        return amounts

    def _give_back(self, name: str, changes: Changes) -> Changes:
        """Bring one field as near to what was asked for as fits. Return no changes if even these do not fit."""
        if name not in changes or not self._fits(changes):
            return {}
        other_changes = {other: value for other, value in changes.items() if other != name}
        if other_changes and self._fits(other_changes):
            return other_changes
        if name in self._choices:
            return changes

        step = _STEP_BY_FIELD[name]
        has_fixed_room = self._task.timing.start_at or self._quote.reason in QUOTA_REASONS
        spare = _SECONDS_TO_DECIDE if name == "time_seconds" and not has_fixed_room else 0

        def is_too_large(amount: int) -> bool:
            return not self._fits(changes | {name: amount + spare})

        amounts = range(step, self._amounts[name], step)
        fitting_count = bisect_left(amounts, True, lo=1, key=is_too_large)
        return changes | {name: amounts[fitting_count - 1]}

    def _fits(self, changes: Changes) -> bool:
        return self._book(self._forecast(changes)) is not None

    def _keep_those_that_fit(self, candidates: Iterable[Changes]) -> list[Suggestion]:
        suggestions = []
        for changes in filter(None, candidates):
            forecast = self._forecast(changes)
            timing = forecast.task.timing
            if timing.time_seconds and timing.time_seconds <= timing.warning_seconds:
                continue  # Its warning signal would come before its start.
            if booking := self._book(forecast):
                (offer,) = quotes.build_offers(forecast, [booking], self._fleet, self._now)
                suggestions.append(Suggestion(changes, offer))
        return suggestions

    def _book(self, forecast: estimates.Forecast) -> scheduler.Booking | None:
        return single_task.find_booking(forecast, self._fleet, self._now)

    def _forecast(self, changes: Changes) -> estimates.Forecast:
        task = self._task.copy()
        for name, value in changes.items():
            if name == "host":
                task.resources.only_host = None
            elif name == "gpu_model":
                task.resources.gpu_model = ""
            elif name in ("time_seconds", "resumable"):
                setattr(task.timing, name, value)
            else:
                setattr(task.resources, name, value)
        return estimates.forecast(task, self._fleet)
