"""How much of one resource is left, over time."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from math import inf
from typing import Self

from gputide.core.spans import Span

ALWAYS = (Span(-inf, inf),)


class Timeline:
    """A step function, never changed once made. `rooms[i]` is what is left from `edges[i]` to `edges[i + 1]`."""

    __slots__ = ("_edges", "_gaps", "_rooms")

    def __init__(self, edges: list[float], rooms: list[int]) -> None:
        self._edges, self._rooms = edges, rooms
        self._gaps: dict[int, list[tuple[float, float]]] = {}

    @classmethod
    def of(cls, capacity: int, offered: Iterable[Span], uses: Iterable[tuple[Span, int]]) -> Self:
        steps: Counter[float] = Counter()
        for (start, end), amount in [*((span, -capacity) for span in offered), *uses]:
            steps[start] -= amount
            steps[end] += amount
        edges = [-inf, *sorted(edge for edge, step in steps.items() if step and -inf < edge < inf)]
        return cls([*edges, inf], list(accumulate(steps[edge] for edge in edges)))

    def less(self, start: float, end: float, amount: int) -> "Timeline":
        if not amount:
            return self
        edges, rooms = self._edges.copy(), self._rooms.copy()
        first, last = _split(edges, rooms, start), _split(edges, rooms, end)
        rooms[first:last] = [room - amount for room in rooms[first:last]]
        for index in (last, first):
            if 0 < index < len(rooms) and rooms[index - 1] == rooms[index]:
                del edges[index], rooms[index]
        return Timeline(edges, rooms)

    def at(self, instant: float) -> int:
        return self._rooms[bisect_right(self._edges, instant) - 1]

    def earliest(self, amount: int, length: float, since: float, latest: float) -> float:
        """The first start from `since` to `latest` at which `amount` is left for `length`. Else infinity."""
        edges, rooms, start = self._edges, self._rooms, since
        for index in range(bisect_right(edges, since) - 1, len(rooms)):
            if rooms[index] < amount:
                start = edges[index + 1]
                if start > latest:
                    break
            elif edges[index + 1] >= start + length:
                return start
        return inf

    def reach(self, amount: int, since: float) -> float:
        """How far from `since` that much stays left."""
        edges, rooms = self._edges, self._rooms
        for index in range(bisect_right(edges, since) - 1, len(rooms)):
            if rooms[index] < amount:
                return max(since, edges[index])
        return inf

    def gaps(self, amount: int) -> list[tuple[float, float]]:
        """Every start and end between which that much is left."""
        if amount not in self._gaps:
            enough = [room >= amount for room in self._rooms]
            changes = zip(self._edges, [False, *enough], [*enough, False], strict=True)
            turns = [edge for edge, before, after in changes if before != after]
            self._gaps[amount] = list(zip(turns[::2], turns[1::2], strict=True))
        return self._gaps[amount]


def _split(edges: list[float], rooms: list[int], instant: float) -> int:
    """See that a step begins at `instant`, and return its index."""
    index = bisect_left(edges, instant)
    if edges[index] != instant:
        edges.insert(index, instant)
        rooms.insert(index, rooms[index - 1])
    return index
