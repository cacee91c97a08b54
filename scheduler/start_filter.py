"""A pass looks at every waiting task, and for nearly all of them nothing has changed."""

from collections.abc import Iterator
from math import inf

from scheduler.fleet import Fleet
from scheduler.types import Pool, Request


class Sieve:
    """Tells at once of most tasks that they cannot start by some time. It must `forget` when the fleet changes."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet, self._now = fleet, now
        self._soonest: dict[tuple[Pool, int], tuple[float, Iterator[float]]] = {}
        """The soonest start among the hosts that have been asked, and those of the others."""

    def rules_out(self, request: Request, start_by: float) -> bool:
        return not any(self._may_start(question, start_by) for question in request.least_needs)

    def forget(self) -> None:
        self._soonest.clear()

    def _may_start(self, question: tuple[Pool, int], start_by: float) -> bool:
        soonest, others = self._soonest.get(question) or (inf, self._ask(*question))
        while soonest > start_by and (start := next(others, None)) is not None:
            soonest = min(soonest, start)
        self._soonest[question] = soonest, others
        return soonest <= start_by

    def _ask(self, pool: Pool, length: int) -> Iterator[float]:
        kind, count, _ = pool
        groups = [list(group.values()) for group in self._fleet.groups.values()]
        suitable = (g for g in groups if g[0].host.online and (not count or kind in g[0].host.kinds))
        return (calendar.soonest(pool, length, self._now) for group in suitable for calendar in group)
