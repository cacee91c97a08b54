"""The times and rules that hosts, the server and the simulator share for pausing."""

import math

from gputide.core.units import DAY, HOUR

LOCK_SECONDS = 10
"""How long the work that a process has already handed to its card may take to finish."""

MAX_UNBOOKED_SECONDS = 7 * DAY
"""A task that has no place this long after its pause starts again from the beginning."""

MAX_PAUSED_SECONDS = 30 * DAY
"""A host ends a paused task after this long, even if it hears nothing from its server."""

_COPIED_MIB_PER_SECOND = 800
_YOUNG_TASK_SECONDS = 2 * HOUR


def timeout_seconds(card_mib: int) -> int:
    """Return how long pausing a task on a card of this size may take. Restoring it may take as long again."""
    return LOCK_SECONDS + math.ceil(card_mib / _COPIED_MIB_PER_SECOND)


def is_too_young_for_room(ran_seconds: float, left_mib: int, room_mib: int) -> bool:
    """A task that has little work to lose leaves the second half of the room to the tasks that have run all night."""
    return ran_seconds < _YOUNG_TASK_SECONDS and left_mib <= room_mib / 2
