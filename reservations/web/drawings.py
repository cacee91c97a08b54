"""Where the shapes of a drawing go, in percent. They are SVG attributes, since the content policy allows no styles."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from math import log
from typing import NamedTuple

from django.utils import timezone

from gputide.core.units import DAY, HOUR, MINUTE
from reservations.services.accounting.daily_totals import Total
from reservations.services.lent_time.availability import Stretch

_TICKS = {1: "1 s", 10: "10 s", MINUTE: "1 min", 10 * MINUTE: "10 min", HOUR: "1 h", 6 * HOUR: "6 h", DAY: "1 day"}


def percent(part: float, whole: float) -> float:
    return round(100 * min(1, max(0, part / whole)), 2) if whole > 0 else 0


@dataclass(frozen=True)
class TimeBar:
    """From a start to the end of reserved time."""

    start: datetime
    likely_end: datetime | None
    reserved_until: datetime
    reached: datetime | None = None

    @property
    def likely_width(self) -> float:
        return self._width(self.likely_end)

    @property
    def reached_width(self) -> float:
        return self._width(self.reached)

    def _width(self, until: datetime | None) -> float:
        start = self.start.timestamp()
        return percent(until.timestamp() - start, self.reserved_until.timestamp() - start) if until else 0


class Block(NamedTuple):
    x: float
    width: float
    share: float
    """Of the host's GPUs."""


def lent_days(stretches: Sequence[Stretch], first: date, count: int, gpus: int) -> dict[date, list[Block]]:
    """By the clock, in the viewer's zone."""
    found: dict[date, list[Block]] = {first + timedelta(days=n): [] for n in range(count)}
    for row in stretches:
        start, end = timezone.make_naive(row.start), timezone.make_naive(row.end)
        for day, blocks in found.items():
            left, right = (
                percent((edge - datetime.combine(day, time())).total_seconds(), DAY) for edge in (start, end)
            )
            if left < right:
                blocks.append(Block(left, round(right - left, 2), round(len(row.gpu_uuids) / gpus, 2) if gpus else 1))
    return found


class Column(NamedTuple):
    day: date
    total: Total
    offered: float
    reserved: float
    used: float


def use_columns(totals: Mapping[date, Total]) -> tuple[float, list[Column]]:
    """With the GPU-seconds that the full height stands for."""
    top = max(max(total.offered, total.reserved, total.used) for total in totals.values())
    return top, [
        Column(day, total, *(percent(amount, top) for amount in (total.offered, total.reserved, total.used)))
        for day, total in totals.items()
    ]


class Scatter:
    """Seconds against seconds, on the same logarithmic scale."""

    def __init__(self, points: Iterable[tuple[float, float, bool]]) -> None:
        given = [(max(x, 0.1), max(y, 0.1), is_marked) for x, y, is_marked in points]
        values = [value for x, y, _ in given for value in (x, y)]
        self._low, self._high = min(values, default=1) / 2, max(values, default=1) * 2
        self.points = [(self._place(x), round(100 - self._place(y), 2), is_marked) for x, y, is_marked in given]
        inside = {self._place(value): label for value, label in _TICKS.items() if self._low < value < self._high}
        self.ticks = [(place, round(100 - place, 2), label) for place, label in inside.items()]

    def _place(self, value: float) -> float:
        return percent(log(value / self._low), log(self._high / self._low))
