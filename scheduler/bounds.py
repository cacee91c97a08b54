"""From a distribution of run time to the times that are asked for."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from gputide.core.limits import MAX_RUN_SECONDS
from scheduler.types import RunTime

MAX_RESTARTS = 3
"""How often a task is started again without having saved any work."""

# The risks of not finishing: what is booked where prediction is sharp, what a task settles for, and its last resort.
_SAFE, _LIKELY, _CHANCY = 0.01, 0.2, 0.6
# A bound of many times the expected time mostly holds GPUs idle in the plan. Running on covers the tail better.
_SHARP, _SHARP_FOR_A_PIECE, _CHEAP_SECONDS = 4, 1.25, 600
_LEAST_SHARE_OF_DEFAULT = 1 / 60
# A busy host starts a process late by seconds, however short the task. No coefficient covers that.
_JITTER_SECONDS = 5
_RETRY_GROWTH, _LEAST_RETRY_GROWTH, _RETRY_EXTRA_SECONDS = 2, 1.25, 600
_PIECE_OVERHEADS = 3
_SMALLEST_TAIL = 1e-6


class Distribution(Protocol):
    @property
    def expected_seconds(self) -> float: ...

    @property
    def is_rough(self) -> bool: ...

    def bound(self, risk: float) -> float: ...

    def chance(self, seconds: float) -> float: ...


@dataclass(frozen=True)
class Length:
    """All that is known of how long a task runs on one kind of GPU. What it answers is about the next attempt."""

    prediction: Distribution | None
    default_seconds: int
    """What to book without a prediction."""
    stated_seconds: int | None = None
    limit_seconds: int | None = None
    risk: float | None = None
    min_seconds: int = 0
    warning_seconds: int = 0
    """It is warned this long before a stop, which must not happen to a run that is going to finish."""
    saved_seconds: int = 0
    """Run time of earlier pieces, which it need not do again."""
    outlasted_seconds: int = 0
    """It has once been stopped after this long, with nothing saved."""

    @property
    def most_seconds(self) -> int:
        return max(1, (self.stated_seconds or self.limit_seconds or MAX_RUN_SECONDS) - self.saved_seconds)

    @cached_property
    def expected_seconds(self) -> float | None:
        if self.prediction is None:
            return None
        seconds = self.prediction.bound(self._tail / 2) if self._survived else self.prediction.expected_seconds
        return max(seconds, self._survived) - self.saved_seconds

    def chance(self, seconds: int) -> float | None:
        """Of finishing within `seconds`, given that it has not finished so far."""
        if self.prediction is None:
            return None
        return max(0, 1 - (1 - self.prediction.chance(self.saved_seconds + seconds)) / self._tail)

    def at_risk(self, risk: float) -> int:
        """The time that leaves this risk of not finishing."""
        assert self.prediction is not None
        return self._clamped(
            self.prediction.bound(risk * self._tail) + _JITTER_SECONDS + self.warning_seconds - self.saved_seconds
        )

    def run_time(self) -> RunTime:
        """For a task that must run in one go."""
        if self.stated_seconds or self.risk:
            reserved = floor = least = self._as_asked()
        elif self.prediction is None:
            reserved = floor = self._by_default(1)
            least = self._by_default(_LEAST_SHARE_OF_DEFAULT)
        else:
            floor, least = self.at_risk(_LIKELY), self.at_risk(_CHANCY)
            reserved = max(floor, self._sharp_bound(_SHARP))
        if self.outlasted_seconds and not self.stated_seconds:
            more = max(_RETRY_GROWTH * self.outlasted_seconds, self.outlasted_seconds + _RETRY_EXTRA_SECONDS)
            reserved, floor = max(reserved, self._clamped(more)), max(floor, self._clamped(more))
            least = self._clamped(_LEAST_RETRY_GROWTH * self.outlasted_seconds)
        gambles = self.prediction is not None and not self.outlasted_seconds and least < floor
        return RunTime(self._expected_within(reserved), reserved, (floor,), least, gambles)

    def piece_time(self, overhead_seconds: int) -> RunTime:
        """For a resumable task. Each piece costs `overhead_seconds` to launch, restore and save, and a stop no more."""
        if self.stated_seconds or self.risk:
            reserved = self._as_asked()
        else:
            reserved = self._sharp_bound(_SHARP_FOR_A_PIECE) if self.prediction else self._by_default(1)
        long_enough = self._clamped(_RETRY_GROWTH * self.outlasted_seconds)
        reserved = max(reserved, long_enough)
        shortest = min(reserved, max(_PIECE_OVERHEADS * overhead_seconds, long_enough))
        floors = max(shortest, reserved // 4), shortest
        return RunTime(self._expected_within(reserved), reserved, floors, min(reserved, max(1, overhead_seconds)))

    def _as_asked(self) -> int:
        if self.stated_seconds:
            return self.most_seconds
        return (
            max(self.at_risk(self.risk), self._for_a_stranger())
            if self.prediction and self.risk
            else self._by_default(1)
        )

    def _sharp_bound(self, times_expected: float) -> int:
        ceiling = max(times_expected * (self.expected_seconds or 0), _CHEAP_SECONDS) + self.warning_seconds
        return max(min(self.at_risk(_SAFE), self._clamped(ceiling)), self._for_a_stranger())

    def _for_a_stranger(self) -> int:
        """Other people's short tasks are no reason to give an unknown one less than the default."""
        return self._by_default(1) if self.prediction and self.prediction.is_rough else 0

    def _by_default(self, share: float) -> int:
        """With nothing else to go by, a resumed task is taken to need as long again as it has run so far."""
        return self._clamped(max(self.default_seconds, self.saved_seconds) * share)

    def _expected_within(self, reserved_seconds: int) -> float:
        return reserved_seconds if self.expected_seconds is None else min(self.expected_seconds, reserved_seconds)

    def _clamped(self, seconds: float) -> int:
        return min(max(math.ceil(min(seconds, MAX_RUN_SECONDS)), self.min_seconds, 1), self.most_seconds)

    @property
    def _survived(self) -> int:
        return max(self.saved_seconds, self.outlasted_seconds)

    @cached_property
    def _tail(self) -> float:
        """How likely it was to run as long as it has."""
        if self.prediction is None or not self._survived:
            return 1
        return max(_SMALLEST_TAIL, 1 - self.prediction.chance(self._survived))
