"""An index of a host's free time, which answers "how soon could a task this long start here?" with one bisection.

Of all the moments at which enough GPUs come free, only those matter from which they stay free for longer than from
any earlier moment. There are few such records, and they are sorted by start and by length at once.
"""

from bisect import bisect_left
from collections.abc import Iterable
from heapq import heappushpop
from math import inf

_ROUNDING_SECONDS = 1e-3


class Outlook:
    """It knows nothing of CPUs and memory, so a real start is never earlier than its answer, but may be later."""

    __slots__ = ("_free_until", "_lengths", "_starts", "expires", "since")

    def __init__(self, gaps: Iterable[tuple[float, float]], count: int, since: float) -> None:
        """`gaps` are those of all the GPUs, of which `count` are needed at once."""
        self.since, self.expires, self._free_until = since, inf, -inf
        self._starts: list[float] = []
        self._lengths: list[float] = []
        # A GPU's earlier gap has ended by the time its next begins, so it can never be counted twice.
        latest_ends, longest = [-inf] * count, 0.0
        for start, end in sorted(gaps):
            heappushpop(latest_ends, end)
            if start <= since:
                self._free_until = latest_ends[0]
                continue
            if start < self.expires:
                self.expires = start
            if latest_ends[0] - start > longest:
                longest = latest_ends[0] - start
                self._starts.append(start)
                self._lengths.append(longest)
        self._starts.append(inf)

    def earliest(self, length: float, now: float) -> float:
        """For any `now` from `since` until it `expires`."""
        if now + length <= self._free_until:
            return now
        return self._starts[bisect_left(self._lengths, length - _ROUNDING_SECONDS)]
