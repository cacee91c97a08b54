"""A simulated task, and the record of its attempts."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from gputide.core.history.runs import Job
from gputide.core.limits import MAX_RUN_SECONDS
from scheduler import Booking


@dataclass(eq=False)
class Task:
    id: str
    job: Job
    submitted_at: float
    needs_seconds: float
    """The task's true run time. A policy may look at it only if `is_stated`."""
    gpus: int = 1
    cpus: int = 0
    is_stated: bool = False
    resumable: bool = False
    is_standby: bool = False
    launch_seconds: int = 0
    grace_seconds: int = 0
    pausable: bool = False

    # These fields change as the simulation runs.
    saved_seconds: int = 0
    """The work of its earlier pieces, which is in its files or in its paused processes."""
    paused_in: Booking | None = None
    """The booking at whose end it was last paused, unless it has lost that work since."""
    outlasted_seconds: int = 0
    restarts: int = 0
    displaced: bool = False
    is_place_reclaimed: bool = False
    """Whether an owner has taken back the place in which it runs, or for which it has its promise."""
    promised_start: float | None = None
    promised_seconds: int = 0
    was_promised_at_once: bool = False
    finished_at: float | None = None

    @cached_property
    def limit_seconds(self) -> int:
        return math.ceil(min(self.job.limit_seconds or MAX_RUN_SECONDS, MAX_RUN_SECONDS))

    @property
    def start_up_seconds(self) -> int:
        """The time before the work of its next attempt. Restoring a paused task takes as long as pausing it."""
        return self.launch_seconds + (self.paused_in.pause_seconds if self.paused_in else 0)

    @property
    def paused_seconds(self) -> int:
        """The work that only its paused processes hold."""
        return self.saved_seconds if self.paused_in else 0

    @property
    def width(self) -> int:
        """The units that the task's time is counted in: its GPUs, or its cores if it has no GPUs."""
        return self.gpus or self.cpus


class Ending(StrEnum):
    FINISHED = "finished"
    SAVED = "saved"
    PAUSED = "paused"
    OUTRAN = "outran"
    """The task was stopped at the end of its booking, and its work was thrown away."""
    INTERRUPTED = "interrupted"
    """The task's work was thrown away because its host went away or was taken back, or with a later piece."""
    RUNNING = "running"
    """The simulation ended first."""


@dataclass(frozen=True)
class Attempt:
    task: Task
    booking: Booking
    worked_seconds: float
    left_at: float
    """When the attempt's last process was gone."""
    ending: Ending
    earlier_seconds: int = 0
    """The work of the task's pieces before this one, if it had been paused."""
