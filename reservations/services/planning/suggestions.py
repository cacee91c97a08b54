"""Finding the changes with which a task that does not fit would fit. Each is tried, so none is a guess."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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

_TIME_STEP_SECONDS = 5 * MINUTE
_MEMORY_STEP_MIB = 1024
# Lent time that has begun grows shorter while the borrower reads the quote.
_SECONDS_TO_DECIDE = MINUTE
_REASONS_THAT_ONLY_WAITING_LIFTS = (Reason.BEYOND_HORIZON, Reason.FAIR_SHARE)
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
        return self._keep_those_that_fit(self._single_changes()) or self._keep_those_that_fit(self._double_changes())

    def _single_changes(self) -> Iterator[Changes]:
        yield from self._wider_choices()
        yield self._fewer_gpus({})
        if self._quote.reason == Reason.CPUS:
            yield self._largest_that_fits("cpus", below=self._task.resources.cpus)
        if self._quote.reason == Reason.MEMORY:
            yield self._largest_that_fits("memory_mib", self._task.resources.memory_mib or 0, step=_MEMORY_STEP_MIB)
        yield self._shorter_time({})
        if not (self._task.timing.resumable or self._task.timing.start_at or self._task.is_hold):
            yield {"resumable": True}

    def _double_changes(self) -> Iterator[Changes]:
        yield {name: value for choice in self._wider_choices() for name, value in choice.items()}
        if fewer_gpus := self._fewer_gpus({"time_seconds": _TIME_STEP_SECONDS}):
            yield fewer_gpus | self._shorter_time(fewer_gpus)

    def _wider_choices(self) -> Iterator[Changes]:
        resources = self._task.resources
        if resources.only_host_id:
            yield {"host": None}
        if resources.gpu_model:
            yield {"gpu_model": None}
        if resources.min_gpu_memory_mib:
            yield {"min_gpu_memory_mib": None}

    def _fewer_gpus(self, beside: Changes) -> Changes:
        return self._largest_that_fits("gpus", below=self._task.resources.gpus, beside=beside)

    def _shorter_time(self, beside: Changes) -> Changes:
        timing = self._task.timing
        if timing.end_at or timing.max_time_seconds or timing.risk or self._quote.prediction is None:
            return {}
        has_fixed_room = timing.start_at or self._quote.reason in QUOTA_REASONS
        return self._largest_that_fits(
            "time_seconds",
            below=self._quote.prediction.reserved_seconds,
            step=_TIME_STEP_SECONDS,
            spare=0 if has_fixed_room else _SECONDS_TO_DECIDE,
            beside=beside,
        )

    def _largest_that_fits(
        self, name: str, below: int, *, step: int = 1, spare: int = 0, beside: Changes | None = None
    ) -> Changes:
        """Return the largest amount of a field that fits with `spare` more, or no change if none does."""

        def is_too_large(amount: int) -> bool:
            forecast = self._forecast((beside or {}) | {name: amount + spare})
            return self._book(forecast) is None

        amounts = range(step, below, step)
        if not amounts or is_too_large(amounts[0]):
            return {}
        fitting_count = bisect_left(amounts, True, lo=1, key=is_too_large)
        return {name: amounts[fitting_count - 1]}

    def _keep_those_that_fit(self, candidates: Iterator[Changes]) -> list[Suggestion]:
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
