"""Which of several equally early places leaves the most useful room.

The measure follows Fragmentation Gradient Descent (Weng et al., credited in docs/operators/planning.md). It counts
stranded GPUs: those that a host has left but that the next task could not use, averaged over the tasks that usually
come. Unlike the paper, it also looks past that task, at what a host full of such tasks would leave.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from math import inf
from typing import NamedTuple, Self

from scheduler.calendar import Need, Room

_MAX_SHAPES = 32
_USUAL_WIDTHS = (1, 2, 4, 8)
_TASKS_BETWEEN_MIXES = 2000

# The GPUs that are usable for a shape of task are a weighted mean of three counts: the GPUs that one more such task
# could go on, those of them that have CPUs and memory for a full load of such tasks, and what that load would fill.
_NEXT_TASK_WEIGHT = 0.4
_SUPPLIED_WEIGHT = 0.5
_FILLED_WEIGHT = 0.1

_CACHED_NEEDS = 200
_CACHED_ROOMS_PER_NEED = 4000
_CACHED_STRANDED_COUNTS = 40_000
_COST_DECIMALS = 6


class Shape(NamedTuple):
    """What a task asks for. Its memory is 0 if it takes its GPUs' share of the host's, which is always there."""

    gpus: int
    share_mib: int | None = None
    cpus: int = 1
    memory_mib: int = 0


class Choice(NamedTuple):
    """The packing cost of a place. Costs compare field by field, and less is better."""

    stranded_gpus: float
    gpus_left: float
    cpus_left: int
    remnant_mib: int = 0
    """For a share, what is now left on the card to take it from. 0 stands for an untouched card."""


NO_ROOM = Choice(inf, inf, 0)


class Mix:
    """The shapes of the tasks that usually come, each with its share of them."""

    RECENT_TASKS = 5000

    def __init__(self, weights: dict[Shape, float]) -> None:
        self._weights = weights
        self.chooser = lru_cache(_CACHED_NEEDS)(self._make_chooser)
        self.stranded = lru_cache(_CACHED_STRANDED_COUNTS)(self._count_stranded_gpus)

    @classmethod
    def of(cls, recent: Iterable[Shape]) -> Self:
        counts = Counter(shape for shape in recent if shape.gpus)
        weights = Counter(dict(counts.most_common(_MAX_SHAPES)))
        # Wide tasks are too rare to be among the commonest, yet they are the hardest to place.
        for shape in counts.elements():
            if shape.gpus > 1 and shape not in weights:
                weights[Shape(shape.gpus)] += 1
        # One task of each usual width is always expected, so that whole hosts are kept free from the first day.
        for width in _USUAL_WIDTHS:
            weights[Shape(width)] += 1
        total = weights.total()
        return cls({shape: count / total for shape, count in weights.items()})

    @staticmethod
    def is_due(tasks: int) -> bool:
        """Return whether to make a new mix after this many tasks. A mix caches its answers, so it is kept a while."""
        if tasks < _TASKS_BETWEEN_MIXES:
            return tasks.bit_count() <= 1  # At first, a mix is due at every power of two.
        return tasks % _TASKS_BETWEEN_MIXES == 0

    def _make_chooser(self, need: Need) -> Callable[[Room], Choice]:
        return lru_cache(_CACHED_ROOMS_PER_NEED)(partial(self._cheapest_choice, need))

    def _cheapest_choice(self, need: Need, room: Room) -> Choice:
        """Return the cost of taking `need` out of `room`, on the card where that cost is least."""
        if room.cpus < need.cpus or room.memory_mib < need.memory_mib:
            return NO_ROOM
        remnants_mib = set()
        if need.share_mib:
            remnants_mib = {mib for mib in room.remnants_mib if mib >= need.share_mib}
        if room.whole_gpus >= need.gpus:
            remnants_mib.add(0)
        return min((self.cost(need, room, remnant_mib) for remnant_mib in remnants_mib), default=NO_ROOM)

    def cost(self, need: Need, room: Room, remnant_mib: int) -> Choice:
        """Return the cost of taking `need` from the card that has `remnant_mib` left, or from whole cards for 0."""
        remnants = list(room.remnants_mib)
        whole_gpus = room.whole_gpus
        if remnant_mib:
            remnants.remove(remnant_mib)
        else:
            whole_gpus -= need.gpus
        if need.share_mib:
            left_on_card_mib = (remnant_mib or room.card_mib) - need.share_mib
            if left_on_card_mib > 0:
                remnants.append(left_on_card_mib)
        cpus = room.cpus - need.cpus
        memory_mib = room.memory_mib - need.memory_mib
        room_after = Room(cpus, memory_mib, whole_gpus, room.card_mib, tuple(sorted(remnants)))
        newly_stranded = round(self.stranded(room_after) - self.stranded(room), _COST_DECIMALS)
        gpus_left = whole_gpus + sum(remnants) / room.card_mib
        return Choice(newly_stranded, gpus_left, cpus, remnant_mib)

    def _count_stranded_gpus(self, room: Room) -> float:
        cpus, memory_mib, whole_gpus, card_mib, remnants = room
        usable_gpus = 0.0
        for (shape_gpus, share_mib, shape_cpus, shape_memory_mib), weight in self._weights.items():
            if shape_cpus > cpus or shape_memory_mib > memory_mib:
                continue
            # Count the GPUs that this shape could go on, and how many such tasks those GPUs would hold.
            free_gpus = float(whole_gpus)
            places = whole_gpus // shape_gpus
            if share_mib:
                places *= card_mib // share_mib
                for mib in remnants:
                    if mib >= share_mib:
                        free_gpus += mib / card_mib
                        places += mib // share_mib
            if places:
                supplied_places = min(places, cpus // (shape_cpus or 1), memory_mib // (shape_memory_mib or 1))
                gpus_per_task = share_mib / card_mib if share_mib else shape_gpus
                filled_gpus = supplied_places * gpus_per_task
                usable_gpus += weight * (
                    _NEXT_TASK_WEIGHT * free_gpus
                    + _SUPPLIED_WEIGHT * free_gpus * supplied_places / places
                    + _FILLED_WEIGHT * filled_gpus
                )
        return whole_gpus + sum(remnants) / card_mib - usable_gpus
