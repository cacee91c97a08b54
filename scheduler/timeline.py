"""How much of one resource is free, over time."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from math import inf
from typing import Self

from gputide.core.spans import Span

ALWAYS = (Span(-inf, inf),)


class Timeline:
    """An immutable step function. `free[i]` is the amount that is free from `edges[i]` to `edges[i + 1]`."""

    __slots__ = ("_edges", "_free", "_gaps_by_amount")

    def __init__(self, edges: list[float], free: list[int]) -> None:
        self._edges = edges
        self._free = free
        self._gaps_by_amount: dict[int, list[tuple[float, float]]] = {}

    @classmethod
    def build(cls, capacity: int, offered: Iterable[Span], uses: Iterable[tuple[Span, int]]) -> Self:
        """Make the timeline that has `capacity` in the `offered` spans, less the amount of each use."""
        changes: Counter[float] = Counter()
        for start, end in offered:
            changes[start] += capacity
            changes[end] -= capacity
        for (start, end), amount in uses:
            changes[start] -= amount
            changes[end] += amount
        inner_edges = sorted(edge for edge, change in changes.items() if change and -inf < edge < inf)
        step_starts = [-inf, *inner_edges]
        free = list(accumulate(changes[edge] for edge in step_starts))
        return cls([*step_starts, inf], free)

    def minus(self, start: float, end: float, amount: int) -> "Timeline":
        """Return a timeline that has `amount` less from `start` to `end`."""
        if not amount:
            return self
        edges = self._edges.copy()
        free = self._free.copy()
        first = _ensure_edge(edges, free, start)
        last = _ensure_edge(edges, free, end)
        free[first:last] = [before - amount for before in free[first:last]]
        # Merge the steps at either end with their neighbours, if they have become equal.
        for index in (last, first):
            if 0 < index < len(free) and free[index - 1] == free[index]:
                del edges[index]
                del free[index]
        return Timeline(edges, free)

    def free_at(self, instant: float) -> int:
        return self._free[bisect_right(self._edges, instant) - 1]

    def earliest_start(self, amount: int, length: float, since: float, latest: float) -> float:
        """Return the first start from `since` to `latest` at which `amount` is free for `length`, or infinity."""
        edges = self._edges
        free = self._free
        start = since
        for index in range(bisect_right(edges, since) - 1, len(free)):
            if free[index] < amount:
                start = edges[index + 1]
                if start > latest:
                    break
            elif edges[index + 1] >= start + length:
                return start
        return inf

    def free_until(self, amount: int, since: float) -> float:
        """Return the first instant from `since` on at which less than `amount` is free."""
        edges = self._edges
        free = self._free
        for index in range(bisect_right(edges, since) - 1, len(free)):
            if free[index] < amount:
                return max(since, edges[index])
        return inf

    def gaps(self, amount: int) -> list[tuple[float, float]]:
        """Return the start and end of every interval in which `amount` is free."""
        if amount not in self._gaps_by_amount:
            has_enough = [free >= amount for free in self._free]
            around_edges = zip(self._edges, [False, *has_enough], [*has_enough, False], strict=True)
            gap_edges = [edge for edge, before, after in around_edges if before != after]
            self._gaps_by_amount[amount] = list(zip(gap_edges[::2], gap_edges[1::2], strict=True))
        return self._gaps_by_amount[amount]


def _ensure_edge(edges: list[float], free: list[int], instant: float) -> int:
    """Split a step if needed so that one begins at `instant`, and return its index."""
    index = bisect_left(edges, instant)
    if edges[index] != instant:
        edges.insert(index, instant)
        free.insert(index, free[index - 1])
    return index
