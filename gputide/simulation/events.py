"""What is yet to happen in a simulation."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple


class Phase(IntEnum):
    """The order of what happens at one instant."""

    END = 0
    CHANGE = 1
    SUBMIT = 2
    PLAN = 3
    START = 4


class Event(NamedTuple):
    instant: float
    phase: Phase
    sequence_number: int
    action: Callable[[], None]


class Events:
    def __init__(self) -> None:
        self._heap: list[Event] = []
        self._sequence_numbers = count()

    def add(self, instant: float, phase: Phase, action: Callable[[], None]) -> None:
        heappush(self._heap, Event(instant, phase, next(self._sequence_numbers), action))

    def take_until(self, until: float) -> Iterator[Event]:
        """Remove and yield the events up to an instant, including those that are added meanwhile."""
        while self._heap and self._heap[0].instant <= until:
            yield heappop(self._heap)
