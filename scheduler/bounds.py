"""Turning a distribution of run time into the times that a task asks the scheduler for."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from gputide.core.limits import MAX_RUN_SECONDS
from scheduler.types import RunTime

MAX_RESTARTS = 3
"""How often a task is started again without having saved any work."""

# The risks of not finishing in the time that is booked where the prediction is sharp, in the time that a task settles
# for, and in the time that is its last resort.
RESERVED_RISK = 0.01
_FLOOR_RISK = 0.2
_LAST_RESORT_RISK = 0.6

# A booking of many times the expected time mostly holds GPUs idle in the plan, and running on covers long runs better.
# So a booking is capped at a multiple of the expected time, though the cap is never below a few minutes.
_MAX_TIMES_EXPECTED = 4
_MAX_TIMES_EXPECTED_FOR_PIECE = 1.25
_LOWEST_CAP_SECONDS = 600

_LAST_RESORT_SHARE_OF_DEFAULT = 1 / 60
# A busy host starts a process late by seconds, however short the task is. No coefficient covers that.
_JITTER_SECONDS = 5

# A task that was stopped with nothing saved gets more time for its next attempt.
_RETRY_GROWTH = 2
_LEAST_RETRY_GROWTH = 1.25
_RETRY_EXTRA_SECONDS = 600

_SHORTEST_PIECE_IN_OVERHEADS = 3
_PIECE_FLOOR_DIVISOR = 4
_SMALLEST_SURVIVAL_CHANCE = 1e-6
_QUANTILE_COUNT = 20


class Distribution(Protocol):
    """A prediction of run time, such as `predictor.Prediction`."""

    @property
    def expected_seconds(self) -> float: ...

    @property
    def is_rough(self) -> bool:
        """Whether the prediction rests mostly on other workloads."""

    def bound(self, risk: float) -> float:
        """Return the seconds that a run exceeds with probability `risk`."""

    def chance(self, seconds: float) -> float:
        """Return the probability that a run finishes within `seconds`."""


@dataclass(frozen=True)
class Length:
    """All that is known of how long a task runs on one kind of GPU. Its answers are about the task's next attempt."""

    prediction: Distribution | None
    default_seconds: int
    """The time to book without a prediction."""
    stated_seconds: int | None = None
    limit_seconds: int | None = None
    risk: float | None = None
    min_seconds: int = 0
    warning_seconds: int = 0
    """How long before a stop the task is warned. A run that is going to finish must not get that warning."""
    saved_seconds: int = 0
    """The run time of earlier pieces, which the task need not repeat."""
    outlasted_seconds: int = 0
    """The run time after which an earlier attempt was stopped, with nothing saved."""

    @property
    def most_seconds(self) -> int:
        """The longest that the next attempt may run."""
        total_seconds = self.stated_seconds or self.limit_seconds or MAX_RUN_SECONDS
        return max(1, total_seconds - self.saved_seconds)

    @cached_property
    def expected_seconds(self) -> float | None:
        if self.prediction is None:
            return None
        if self._survived_seconds:
            # This is the median of the runs that last at least as long as the task already has.
            total_seconds = self.prediction.bound(self._survival_chance / 2)
        else:
            total_seconds = self.prediction.expected_seconds
        return max(total_seconds, self._survived_seconds) - self.saved_seconds

    def chance(self, seconds: int) -> float | None:
        """Return the chance of finishing within `seconds`, given that the task has not finished so far."""
        if self.prediction is None:
            return None
        chance_of_outlasting = 1 - self.prediction.chance(self.saved_seconds + seconds)
        return max(0, 1 - chance_of_outlasting / self._survival_chance)

    def at_risk(self, risk: float) -> int:
        """Return the seconds that leave this risk of not finishing."""
        assert self.prediction is not None
        total_seconds = self.prediction.bound(risk * self._survival_chance)
        return self._clamp(total_seconds + _JITTER_SECONDS + self.warning_seconds - self.saved_seconds)

    @cached_property
    def quantiles(self) -> tuple[int, ...]:
        """Run times that are all equally likely, from the longest down."""
        risks = [(number + 0.5) / _QUANTILE_COUNT for number in range(_QUANTILE_COUNT)]
        return tuple(self.at_risk(risk) for risk in risks)

    def run_time(self) -> RunTime:
        """Return the times to ask for, for a task that must run in one go."""
        is_set_by_borrower = self.stated_seconds or self.risk
        if is_set_by_borrower:
            reserved = floor = least = self._seconds_as_asked()
        elif self.prediction is None:
            reserved = floor = self._seconds_by_default()
            least = self._seconds_by_default(share=_LAST_RESORT_SHARE_OF_DEFAULT)
        else:
            floor = self.at_risk(_FLOOR_RISK)
            least = self.at_risk(_LAST_RESORT_RISK)
            reserved = max(floor, self._capped_bound(_MAX_TIMES_EXPECTED))

        outlasted = self.outlasted_seconds
        if outlasted and not self.stated_seconds:
            retry_seconds = self._clamp(max(_RETRY_GROWTH * outlasted, outlasted + _RETRY_EXTRA_SECONDS))
            reserved = max(reserved, retry_seconds)
            floor = max(floor, retry_seconds)
            least = self._clamp(_LEAST_RETRY_GROWTH * outlasted)

        return RunTime(
            expected_seconds=self._expected_within(reserved),
            reserved_seconds=reserved,
            floors=(floor,),
            least_seconds=least,
            gambles=self.prediction is not None and not outlasted and least < floor,
            predicted=self if self.prediction and not is_set_by_borrower else None,
        )

    def piece_time(self, overhead_seconds: int) -> RunTime:
        """Return the times to ask for, for a resumable task.

        Each piece costs `overhead_seconds` to launch, restore and save. Being stopped costs no more than that.
        """
        if self.stated_seconds or self.risk:
            reserved = self._seconds_as_asked()
        elif self.prediction:
            reserved = self._capped_bound(_MAX_TIMES_EXPECTED_FOR_PIECE)
        else:
            reserved = self._seconds_by_default()
        retry_seconds = self._clamp(_RETRY_GROWTH * self.outlasted_seconds)
        reserved = max(reserved, retry_seconds)

        worthwhile_seconds = max(_SHORTEST_PIECE_IN_OVERHEADS * overhead_seconds, retry_seconds)
        lower_floor = min(reserved, worthwhile_seconds)
        upper_floor = max(lower_floor, reserved // _PIECE_FLOOR_DIVISOR)
        return RunTime(
            expected_seconds=self._expected_within(reserved),
            reserved_seconds=reserved,
            floors=(upper_floor, lower_floor),
            least_seconds=min(reserved, max(1, overhead_seconds)),
        )

    def _seconds_as_asked(self) -> int:
        """Return the time that the user has stated, or that leaves the risk which they have chosen."""
        if self.stated_seconds:
            return self.most_seconds
        if self.prediction and self.risk:
            return max(self.at_risk(self.risk), self._least_if_rough())
        return self._seconds_by_default()

    def _capped_bound(self, max_times_expected: float) -> int:
        expected_seconds = self.expected_seconds or 0
        cap = max(max_times_expected * expected_seconds, _LOWEST_CAP_SECONDS) + self.warning_seconds
        seconds = min(self.at_risk(RESERVED_RISK), self._clamp(cap))
        return max(seconds, self._least_if_rough())

    def _least_if_rough(self) -> int:
        """Return the default time for a rough prediction. Others' short tasks are no reason to book less than that."""
        if self.prediction and self.prediction.is_rough:
            return self._seconds_by_default()
        return 0

    def _seconds_by_default(self, share: float = 1) -> int:
        """Return a share of the default time. A resumed task is taken to need at least as long again as it has run."""
        return self._clamp(max(self.default_seconds, self.saved_seconds) * share)

    def _expected_within(self, reserved_seconds: int) -> float:
        if self.expected_seconds is None:
            return reserved_seconds
        return min(self.expected_seconds, reserved_seconds)

    def _clamp(self, seconds: float) -> int:
        whole_seconds = math.ceil(min(seconds, MAX_RUN_SECONDS))
        long_enough = max(whole_seconds, self.min_seconds, 1)
        return min(long_enough, self.most_seconds)

    @property
    def _survived_seconds(self) -> int:
        """The time that the task is known to have run without finishing."""
        return max(self.saved_seconds, self.outlasted_seconds)

    @cached_property
    def _survival_chance(self) -> float:
        """How likely the task was to run for as long as it has."""
        if self.prediction is None or not self._survived_seconds:
            return 1
        return max(_SMALLEST_SURVIVAL_CHANCE, 1 - self.prediction.chance(self._survived_seconds))
