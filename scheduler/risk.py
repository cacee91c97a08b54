"""What a host's unannounced losses, such as reclaims and crashes, mean for where a task should go."""

import math

from gputide.core.units import DAY, HOUR
from scheduler.types import Host

SNAPSHOT_SECONDS = 900
"""How often a resumable task's folder is saved while it runs, and so the most work that it can lose."""

_PRIOR_SECONDS = DAY
_LONG_SECONDS = HOUR
_NOTICEABLE_SHARE = 0.05
_MAX_EXPONENT = 20


def losses_per_day(losses: int, lent_seconds: float) -> float:
    """A host's rate, from its record. It is rounded to a power of two, so that hosts with like records stay alike."""
    # A quiet day is added to the record, or one loss in a host's first hour would damn it.
    rate = losses * DAY / (lent_seconds + _PRIOR_SECONDS)
    return 2.0 ** round(math.log2(rate)) if losses else 0


def delay(host: Host, seconds: float, *, resumable: bool) -> float:
    """The time a task this long can expect to spend again. Too little to notice is none, so that packing decides."""
    if not host.losses_per_day:
        return 0
    at_stake = _at_stake(seconds, resumable)
    losses = min(at_stake * host.losses_per_day / DAY, _MAX_EXPONENT)
    # With losses at random moments, each unbroken run takes this many times its own length to achieve.
    excess = math.expm1(losses) / losses - 1
    return seconds * excess if excess > _NOTICEABLE_SHARE else 0


def preference(host: Host, seconds: float, *, resumable: bool) -> int:
    """Less is better. A task with little to lose leaves the safe hosts to those with much."""
    level = round(math.log2(1 + 7 * host.losses_per_day))
    return level if _at_stake(seconds, resumable) > _LONG_SECONDS else -level


def _at_stake(seconds: float, resumable: bool) -> float:
    return max(1, min(seconds, SNAPSHOT_SECONDS) if resumable else seconds)
