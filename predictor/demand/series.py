"""Demand for GPUs, CPUs and memory, hour by hour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gputide.core.errors import InputError
from gputide.core.history.runs import Run
from gputide.core.units import DAY, HOUR
from predictor.numpy_helpers import Array

RESOURCES = ("gpus", "cpus", "memory_mib")
HOURS_PER_DAY = 24
HOURS_PER_WEEK = 168
MAX_YEARS = 5

_MAX_SECONDS = MAX_YEARS * 366 * DAY
_DEMAND_DECIMALS = 4


class Use(NamedTuple):
    """The resources that one task used, and when."""

    arrived_at: float
    start: float
    end: float
    gpus: float
    cpus: float
    memory_mib: float

    @classmethod
    def from_run(cls, run: Run) -> Self:
        assert run.submitted_at is not None
        # A run whose end is unknown is taken to have started at once.
        start = run.submitted_at if run.ended_at is None else run.ended_at - run.run_seconds
        return cls(
            arrived_at=run.submitted_at,
            start=start,
            end=start + run.run_seconds,
            gpus=1 if run.job.gpus is None else run.job.gpus,
            cpus=run.job.cpus or 0,
            memory_mib=run.job.memory_mib or 0,
        )


@dataclass(frozen=True)
class Series:
    start: float
    demand: Array
    """A row for each hour, with the mean use of each resource."""
    arrivals: Array
    """A row for each hour, with the number of tasks submitted, followed by the sum of what they asked for."""
    capacity: Array

    @classmethod
    def of(cls, uses: Sequence[Use], start: float, end: float, capacity: Sequence[float] | None = None) -> Self:
        """Add up uses by the hour. With no `capacity`, the highest demand stands in for it."""
        if end - start > _MAX_SECONDS:
            raise InputError(f"The runs span more than {MAX_YEARS} years. Check their times, or take a part.")
        hour_count = math.ceil((end - start) / HOUR)
        table = np.array(uses, dtype=float).reshape(-1, len(Use._fields))
        times, amounts = np.split(table, [-len(RESOURCES)], axis=1)
        arrival_hours, start_hours, end_hours = ((times - start) / HOUR).T
        demand = _hourly_demand(start_hours, end_hours, amounts, hour_count)
        arrivals = _hourly_arrivals(arrival_hours, amounts, hour_count)
        if capacity is None:
            return cls(start, demand, arrivals, demand.max(axis=0, initial=0))
        return cls(start, demand, arrivals, np.array(capacity))

    def __len__(self) -> int:
        return len(self.demand)

    @property
    def scale(self) -> Array:
        """The capacity, with 1 in place of 0, so that it is safe to divide by."""
        return np.where(self.capacity > 0, self.capacity, 1)

    def with_the_next_hour(self) -> Self:
        """Return the series with an empty hour at its end, so that this hour gets an envelope."""
        one_more_row = ((0, 1), (0, 0))
        return replace(self, demand=np.pad(self.demand, one_more_row), arrivals=np.pad(self.arrivals, one_more_row))


def lagged(table: Array, hours: int) -> Array:
    """Replace each row by the one that many hours before it, or by the first row if there is none."""
    return table[np.maximum(np.arange(len(table)) - hours, 0)]


def _hourly_demand(start_hours: Array, end_hours: Array, amounts: Array, hour_count: int) -> Array:
    """Return the mean use in each hour, so that half an hour's use counts as half."""
    # Demand steps up at a use's start and down at its end. Each step is split between its own hour and the next.
    steps = np.zeros((hour_count + 2, len(RESOURCES)))
    for edges, changes in ((start_hours, amounts), (end_hours, -amounts)):
        fractions, whole_hours = np.modf(edges.clip(0, hour_count))
        hours = whole_hours.astype(int)
        np.add.at(steps, hours, changes * (1 - fractions)[:, None])
        np.add.at(steps, hours + 1, changes * fractions[:, None])
    demand = steps.cumsum(axis=0)[:hour_count]
    return demand.round(_DEMAND_DECIMALS).clip(0)


def _hourly_arrivals(arrival_hours: Array, amounts: Array, hour_count: int) -> Array:
    is_inside = (arrival_hours >= 0) & (arrival_hours < hour_count)
    counts_and_amounts = np.column_stack([np.ones(len(amounts)), amounts])
    arrivals = np.zeros((hour_count, 1 + len(RESOURCES)))
    np.add.at(arrivals, arrival_hours[is_inside].astype(int), counts_and_amounts[is_inside])
    return arrivals
