"""A quick test that rules out tasks which cannot start in time.

A pass looks at every waiting task, and for nearly all of them nothing has changed. This test spares them a search.
"""

from collections.abc import Iterator
from math import inf

from scheduler.fleet import Fleet
from scheduler.types import Pool, Request


class StartFilter:
    """Caches lower bounds on starts, which tasks with like needs share. Call `clear` when the fleet changes."""

    def __init__(self, fleet: Fleet, now: float) -> None:
        self._fleet = fleet
        self._now = now
        self._searches: dict[tuple[Pool, int], tuple[float, Iterator[float]]] = {}
        """By pool and length: the soonest start on the hosts asked so far, and the starts of the hosts yet to ask."""

    def rules_out(self, request: Request, start_by: float) -> bool:
        return not any(self._may_start(need, start_by) for need in request.least_needs)

    def clear(self) -> None:
        self._searches.clear()

    def _may_start(self, need: tuple[Pool, int], start_by: float) -> bool:
        """Ask only as many hosts as it takes to find one that might start in time."""
        search = self._searches.get(need)
        if search is None:
            search = (inf, self._starts_by_host(*need))
        soonest, remaining_starts = search
        if soonest > start_by:
            for start in remaining_starts:
                soonest = min(soonest, start)
                if soonest <= start_by:
                    break
        self._searches[need] = (soonest, remaining_starts)
        return soonest <= start_by

    def _starts_by_host(self, pool: Pool, length: int) -> Iterator[float]:
        kind, gpu_count, _ = pool
        # The groups are copied, because the fleet may change while this generator is suspended.
        groups = [list(group.values()) for group in self._fleet.groups.values()]
        for calendars in groups:
            host = calendars[0].host
            if host.online and (not gpu_count or kind in host.kinds):
                for calendar in calendars:
                    yield calendar.soonest(pool, length, self._now)
