"""A pass looks at every waiting task, and for nearly all of them nothing has changed."""

from math import inf

from scheduler.fleet import Fleet
from scheduler.types import Pool, Request


class Sieve:
    """Tells at once of most tasks that they cannot start by some time. It must `forget` when the fleet changes."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet, self._now = fleet, now
        self._soonest: dict[tuple[Pool, int], float] = {}

    def rules_out(self, request: Request, start_by: float) -> bool:
        for question in request.least_needs:
            if question not in self._soonest:
                self._soonest[question] = self._ask(*question)
            if self._soonest[question] <= start_by:
                return False
        return True

    def forget(self) -> None:
        self._soonest.clear()

    def _ask(self, pool: Pool, length: int) -> float:
        kind, count, _ = pool
        suitable = (c for c in self._fleet if c.host.online and (not count or kind in c.host.kinds))
        return min((calendar.soonest(pool, length, self._now) for calendar in suitable), default=inf)
