"""The tasks that stand paused on simulated hosts, and what becomes of their pieces."""

import random
from collections import defaultdict
from dataclasses import replace

from gputide.core import pausing
from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Booking, Fleet
from scheduler.pausing import pause_mib_at_stop

_CARD_MIB = 80 * 1024
PAUSE_SECONDS = pausing.timeout_seconds(_CARD_MIB)
"""The time that a pause takes, and a restore too. It is all that a real host allows for a large card."""

_PAUSED_TASK_MIB = 1
"""A simulated card has no size, so a host's room is counted in paused tasks."""


class Pauses:
    """Keeps each host's room for paused tasks in `fleet`, and the record of their pieces in `attempts`, up to date."""

    def __init__(self, fleet: Fleet, attempts: list[Attempt], failed_share: float, seed: int) -> None:
        self._fleet = fleet
        self._attempts = attempts
        self._failed_share = failed_share
        self._random = random.Random(f"pauses {seed}")
        self._piece_positions: dict[str, list[int]] = defaultdict(list)
        """For each task: where in `attempts` the pieces are that only its paused processes hold."""

    def is_possible(self, task: Task, booking: Booking) -> bool:
        """Return whether a task that has to stop now can be paused instead."""
        has_time_left = task.saved_seconds + booking.run_seconds < task.limit_seconds
        has_room = pause_mib_at_stop(self._fleet[booking.host], booking) >= _PAUSED_TASK_MIB
        return booking.pause_seconds > 0 and has_time_left and has_room

    def draw_failure(self) -> bool:
        return self._random.random() < self._failed_share

    def take_room(self, booking: Booking) -> None:
        calendar = self._fleet[booking.host]
        self._fleet.put(calendar.with_paused({**calendar.paused_mib, booking.task: _PAUSED_TASK_MIB}))

    def free_room(self, booking: Booking) -> None:
        calendar = self._fleet[booking.host]
        if booking.task in calendar.paused_mib:
            others = {task_id: mib for task_id, mib in calendar.paused_mib.items() if task_id != booking.task}
            self._fleet.put(calendar.with_paused(others))

    def keep_latest_attempt(self) -> None:
        """Note that the attempt which was recorded last is a piece of a task that now stands paused."""
        attempt = self._attempts[-1]
        attempt.task.saved_seconds += attempt.booking.run_seconds
        attempt.task.paused_in = attempt.booking
        self._piece_positions[attempt.task.id].append(len(self._attempts) - 1)

    def lose_pieces(self, task: Task) -> None:
        """Throw away all that a task did before its pauses, if it had any."""
        if task.paused_in is None:
            return
        self.free_room(task.paused_in)
        for position in self._piece_positions.pop(task.id):
            self._attempts[position] = replace(self._attempts[position], ending=Ending.INTERRUPTED)
        task.saved_seconds = 0
        task.paused_in = None
