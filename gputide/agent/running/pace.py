"""The pace at which a task's progress grows, and the end that follows from it."""

import math
from itertools import pairwise
from typing import NamedTuple

from gputide.core.limits import MAX_RUN_SECONDS

_MIN_MEASURED_SECONDS = 2
_MAX_SECONDS_LEFT = 10 * MAX_RUN_SECONDS
_MAX_SAMPLES = 1000
# This share of the time so far is left out, so that a slow start or skipping through finished work is soon forgotten.
# With less time left in, it would matter too much whether a validation happens to fall into it.
_WARM_UP_SHARE = 0.25


class _Sample(NamedTuple):
    at: float
    done: float


class Pace:
    def __init__(self, total: float) -> None:
        self._total = total
        self._samples: list[_Sample] = []

    def add(self, now: float, done: float) -> None:
        """Record a step forward, and pass over anything else."""
        if self._samples and done <= self._samples[-1].done:
            return
        if len(self._samples) == _MAX_SAMPLES:
            # The samples must go on covering the whole run, so that rare validations and checkpoints count.
            self._samples = [*self._samples[:-1:2], self._samples[-1]]
        self._samples.append(_Sample(now, done))

    def end(self, now: float) -> float | None:
        """Return when the total will be reached, or None if that cannot be said yet."""
        if not self._samples:
            return None
        first = self._samples[0]
        last = self._samples[-1]
        if last.at - first.at < _MIN_MEASURED_SECONDS or last.done >= self._total:
            return None

        warm_at = first.at + _WARM_UP_SHARE * (last.at - first.at)
        warm_samples = [sample for sample in self._samples[:-1] if sample.at >= warm_at]
        since = self._whole_units_back(warm_samples[0] if warm_samples else self._samples[-2])
        seconds_per_unit = (last.at - since.at) / (last.done - since.done)
        # The time since the last sample counts as progress only up to one step. An overdue step delays the end.
        last_step = last.done - self._samples[-2].done
        seconds_into_step = min(now - last.at, last_step * seconds_per_unit)
        seconds_left = (self._total - last.done) * seconds_per_unit - seconds_into_step
        return now + min(max(seconds_left, 0), _MAX_SECONDS_LEFT)

    def _whole_units_back(self, roughly: _Sample) -> _Sample:
        """Return a moment near `roughly` at which the task was as far into a unit of its work as it is now.

        If the units are epochs, the time since then has the validation and the saving in their true proportion.
        """
        first = self._samples[0]
        last = self._samples[-1]
        units = min(math.ceil(last.done - roughly.done), math.floor(last.done - first.done))
        if not units:
            return roughly
        done = last.done - units
        before, after = next(pair for pair in pairwise(self._samples) if pair[1].done >= done)
        share_between = (done - before.done) / (after.done - before.done)
        return _Sample(before.at + share_between * (after.at - before.at), done)
