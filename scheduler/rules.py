"""The scheduling rules that an operator may set. The live service and the simulator share these defaults."""

from dataclasses import dataclass
from enum import StrEnum

from gputide.core.units import DAY, HOUR

LAUNCH_SECONDS = 5
GRACE_SECONDS = 30
TURNOVER_SECONDS = 5


class Order(StrEnum):
    """Which waiting task chooses first."""

    SRTF = "srtf"
    """The task with the least GPU time left to run."""
    FIFO = "fifo"
    """The task that was submitted first."""
    DRF = "drf"
    """A task of the user with the smallest dominant share, which is their largest share of any one resource."""


@dataclass(frozen=True)
class Rules:
    order: Order = Order.SRTF
    horizon_seconds: int = 14 * DAY
    """How far ahead starts are promised."""
    fair_share: float = 0.01
    """However many users there are, each gets promises for at least this share of the GPU time within the horizon."""
    default_run_seconds: int = HOUR
    """The run time that is booked for a task that nothing is known about."""
