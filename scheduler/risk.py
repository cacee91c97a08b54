"""What a host's unannounced losses, such as reclaims and crashes, mean for where a task should go."""

import math

from gputide.core.units import DAY, HOUR
from scheduler.types import Host

SNAPSHOT_SECONDS = 900
"""How often a resumable task's folder is saved while it runs, and so the most work that it can lose."""

_ASSUMED_QUIET_SECONDS = DAY
_MUCH_TO_LOSE_SECONDS = HOUR
_NOTICEABLE_DELAY_SHARE = 0.05
_MAX_EXPECTED_LOSSES = 20
_DAYS_PER_WEEK = 7


def losses_per_day(losses: int, lent_seconds: float) -> float:
    """Estimate a host's rate of losses. It is rounded to a power of two, so that hosts with like records stay alike."""
    if not losses:
        return 0
    # A quiet day is added to the record. Otherwise one loss in a host's first hour would give it a huge rate.
    rate = losses * DAY / (lent_seconds + _ASSUMED_QUIET_SECONDS)
    return 2.0 ** round(math.log2(rate))


def expected_delay(host: Host, seconds: float, *, resumable: bool) -> float:
    """Return the seconds that a task this long can expect to spend on repeating lost work.

    A delay that is too small to notice counts as none, so that packing decides between such hosts.
    """
    if not host.losses_per_day:
        return 0
    expected_losses = _seconds_at_stake(seconds, resumable) * host.losses_per_day / DAY
    expected_losses = min(expected_losses, _MAX_EXPECTED_LOSSES)
    # With losses at random moments, achieving one unbroken run takes this many times the run's own length.
    slowdown = math.expm1(expected_losses) / expected_losses
    delay_share = slowdown - 1
    return seconds * delay_share if delay_share > _NOTICEABLE_DELAY_SHARE else 0


def preference(host: Host, seconds: float, *, resumable: bool) -> int:
    """Rank a host by its risk, where less is better.

    A task with little to lose prefers risky hosts, which leaves the safe ones to tasks with much to lose.
    """
    losses_per_week = _DAYS_PER_WEEK * host.losses_per_day
    risk_level = round(math.log2(1 + losses_per_week))
    has_much_to_lose = _seconds_at_stake(seconds, resumable) > _MUCH_TO_LOSE_SECONDS
    return risk_level if has_much_to_lose else -risk_level


def _seconds_at_stake(seconds: float, resumable: bool) -> float:
    if resumable:
        seconds = min(seconds, SNAPSHOT_SECONDS)
    return max(1, seconds)
