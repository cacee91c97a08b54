"""What was asked for, hour by hour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gputide.core.errors import InputError
from gputide.core.history.runs import Run
from gputide.core.units import HOUR
from predictor.numpy_helpers import Array

RESOURCES = ("gpus", "cpus", "memory_mib")
MAX_YEARS = 5


class Use(NamedTuple):
    arrived_at: float
    start: float
    end: float
    gpus: float
    cpus: float
    memory_mib: float

    @classmethod
    def of(cls, run: Run) -> Self:
        """A run with no end is taken to have started at once."""
        assert run.submitted_at is not None
        start, job = run.submitted_at if run.ended_at is None else run.ended_at - run.run_seconds, run.job
        gpus = 1 if job.gpus is None else job.gpus
        return cls(run.submitted_at, start, start + run.run_seconds, gpus, job.cpus or 0, job.memory_mib or 0)


@dataclass(frozen=True)
class Series:
    start: float
    demand: Array
    """A row for each hour, with the mean of each resource."""
    arrivals: Array
    """How many tasks were submitted in each hour, and then the sum of what they asked for."""
    capacity: Array

    @classmethod
    def of(cls, uses: Sequence[Use], start: float, end: float, capacity: Sequence[float] | None = None) -> Self:
        """Half an hour's use counts as half. With no capacity, the highest demand stands in for it."""
        if end - start > MAX_YEARS * 366 * 24 * HOUR:
            raise InputError(f"The runs span more than {MAX_YEARS} years. Check their times, or take a part.")
        hours, table = math.ceil((end - start) / HOUR), np.array(uses, dtype=float).reshape(-1, len(Use._fields))
        times, amounts = (table[:, :3] - start) / HOUR, table[:, 3:]
        # A use adds to every hour from its start and takes away from its end, and in part in those two hours.
        steps = np.zeros((hours + 2, len(RESOURCES)))
        for edge, sign in ((times[:, 1], 1), (times[:, 2], -1)):
            part, hour = np.modf(edge.clip(0, hours))
            np.add.at(steps, hour.astype(int), sign * amounts * (1 - part)[:, None])
            np.add.at(steps, hour.astype(int) + 1, sign * amounts * part[:, None])
        demand = steps.cumsum(axis=0)[:hours].round(4).clip(0)
        arrivals, inside = np.zeros((hours, 1 + len(RESOURCES))), (times[:, 0] >= 0) & (times[:, 0] < hours)
        np.add.at(arrivals, times[inside, 0].astype(int), np.column_stack([np.ones(len(table)), amounts])[inside])
        return cls(start, demand, arrivals, demand.max(axis=0, initial=0) if capacity is None else np.array(capacity))

    def __len__(self) -> int:
        return len(self.demand)

    @property
    def scale(self) -> Array:
        """The capacity, where there is any to divide by."""
        return np.where(self.capacity > 0, self.capacity, 1)

    def with_the_next_hour(self) -> Self:
        """Which is empty, so that it gets an envelope."""
        demand, arrivals = (np.pad(table, ((0, 1), (0, 0))) for table in (self.demand, self.arrivals))
        return replace(self, demand=demand, arrivals=arrivals)


def earlier(table: Array, hours: int) -> Array:
    """Each row is the one that many hours before it, or the first."""
    return table[np.maximum(np.arange(len(table)) - hours, 0)]
