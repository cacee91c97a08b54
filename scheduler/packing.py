"""Which of several equally early places leaves the most useful room.

The measure follows Fragmentation Gradient Descent (Weng et al., credited in docs/operators/planning.md): the GPUs that a host has
left but that the next task could not use, averaged over the tasks that usually come. It differs in also looking past
that task, at what a host full of such tasks would leave.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache, partial
from math import inf
from typing import NamedTuple, Self

from scheduler.calendar import Need, Room

_MAX_SHAPES = 32
# Usable are: the GPUs that one more such task could go on, those of them that have CPUs and memory for a full load of
# such tasks, and what that load would really fill.
_NEXT, _FED, _FILLED = 0.4, 0.5, 0.1
_WIDTHS = (1, 2, 4, 8)
_MAX_NEEDS, _MAX_ROOMS = 200, 4000


class Shape(NamedTuple):
    """What a task asks for. Memory is 0 where it takes its GPUs' share, which is always there."""

    gpus: int
    share_mib: int | None = None
    cpus: int = 1
    memory_mib: int = 0


class Choice(NamedTuple):
    """Less is better."""

    stranded_gpus: float
    gpus_left: float
    cpus_left: int
    remnant_mib: int = 0
    """For a share, what is left now on the card to take it from. 0 stands for an untouched card."""


NO_ROOM = Choice(inf, inf, 0)


class Mix:
    """The tasks that usually come."""

    RECENT_TASKS = 5000

    def __init__(self, weights: dict[Shape, float]) -> None:
        self._weights = weights
        self.chooser = lru_cache(_MAX_NEEDS)(lambda need: lru_cache(_MAX_ROOMS)(partial(self._choose, need)))
        self.stranded = lru_cache(10 * _MAX_ROOMS)(self._stranded)

    @classmethod
    def of(cls, recent: Iterable[Shape]) -> Self:
        """One task of each usual width is always expected, so that whole hosts are kept free from the first day."""
        counts = Counter(shape for shape in recent if shape.gpus)
        weights = Counter(dict(counts.most_common(_MAX_SHAPES)))
        # Wide tasks are too rare to be among the commonest, yet they are the hardest to place.
        weights.update(Shape(shape.gpus) for shape in counts.elements() if shape.gpus > 1 and shape not in weights)
        weights.update(map(Shape, _WIDTHS))
        return cls({shape: count / weights.total() for shape, count in weights.items()})

    @staticmethod
    def is_due(tasks: int) -> bool:
        """Whether to make a new mix after this many tasks. A mix remembers its answers, so it is kept for a while."""
        return tasks % 2000 == 0 or (tasks < 2000 and tasks & (tasks - 1) == 0)

    def _choose(self, need: Need, room: Room) -> Choice:
        """What taking `need` out of `room` costs, on the card where that is least."""
        if room.cpus < need.cpus or room.memory_mib < need.memory_mib:
            return NO_ROOM
        remnants = {mib for mib in room.remnants_mib if need.share_mib and mib >= need.share_mib}
        cards = remnants | ({0} if room.whole_gpus >= need.gpus else set())
        return min((self.cost(need, room, remnant_mib) for remnant_mib in cards), default=NO_ROOM)

    def cost(self, need: Need, room: Room, remnant_mib: int) -> Choice:
        remnants = list(room.remnants_mib)
        if remnant_mib:
            remnants.remove(remnant_mib)
        if need.share_mib and (left_mib := (remnant_mib or room.card_mib) - need.share_mib) > 0:
            remnants.append(left_mib)
        after = Room(
            room.cpus - need.cpus,
            room.memory_mib - need.memory_mib,
            room.whole_gpus - (0 if remnant_mib else need.gpus),
            room.card_mib,
            tuple(sorted(remnants)),
        )
        gpus_left = after.whole_gpus + sum(remnants) / room.card_mib
        return Choice(round(self.stranded(after) - self.stranded(room), 6), gpus_left, after.cpus, remnant_mib)

    def _stranded(self, room: Room) -> float:
        cpus, memory_mib, whole_gpus, card_mib, remnants = room
        usable = 0.0
        for (gpus, share_mib, shape_cpus, shape_mib), weight in self._weights.items():
            if shape_cpus > cpus or shape_mib > memory_mib:
                continue
            free_gpus, places = float(whole_gpus), whole_gpus // gpus
            if share_mib:
                places *= card_mib // share_mib
                for mib in remnants:
                    if mib >= share_mib:
                        free_gpus += mib / card_mib
                        places += mib // share_mib
            if places:
                fed = min(places, cpus // (shape_cpus or 1), memory_mib // (shape_mib or 1))
                filled = fed * (share_mib / card_mib if share_mib else gpus)
                usable += weight * (_NEXT * free_gpus + _FED * free_gpus * fed / places + _FILLED * filled)
        return whole_gpus + sum(remnants) / card_mib - usable
