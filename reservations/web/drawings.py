"""The positions and sizes of the shapes in the pages' drawings, in percent.

They become SVG attributes, because the Content Security Policy allows no inline styles.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from math import log
from typing import NamedTuple

from django.utils import timezone

from gputide.core.units import DAY, HOUR, MINUTE
from reservations.services.accounting.daily_totals import Total
from reservations.services.lent_time.availability import Stretch

_TICK_LABELS = {
    1: "1 s",
    10: "10 s",
    MINUTE: "1 min",
    10 * MINUTE: "10 min",
    HOUR: "1 h",
    6 * HOUR: "6 h",
    DAY: "1 day",
}
_SHORTEST_PLOTTED_SECONDS = 0.1  # A logarithmic scale has no place for 0.


def _percent(part: float, whole: float) -> float:
    """Return `part` as a percentage of `whole`, held between 0 and 100."""
    if whole <= 0:
        return 0
    share = min(1, max(0, part / whole))
    return round(100 * share, 2)


@dataclass(frozen=True)
class TimeBar:
    """A bar from a task's start to the end of its reserved time."""

    start: datetime
    likely_end: datetime | None
    reserved_until: datetime
    reached: datetime | None = None
    """The time up to which the task has run."""

    @property
    def likely_width(self) -> float:
        return self._width(self.likely_end)

    @property
    def reached_width(self) -> float:
        return self._width(self.reached)

    def _width(self, until: datetime | None) -> float:
        if until is None:
            return 0
        start = self.start.timestamp()
        return _percent(until.timestamp() - start, self.reserved_until.timestamp() - start)


class LentBlock(NamedTuple):
    """The part of a lent stretch that falls on one day."""

    x: float
    width: float
    gpu_share: float
    """The share of the host's GPUs that are lent."""


def lent_blocks_by_day(
    stretches: Sequence[Stretch], first_day: date, *, day_count: int, gpu_count: int
) -> dict[date, list[LentBlock]]:
    """Cut stretches into days, and place them by the wall clock in the viewer's zone."""
    blocks_by_day: dict[date, list[LentBlock]] = {first_day + timedelta(days=n): [] for n in range(day_count)}
    for stretch in stretches:
        start = timezone.make_naive(stretch.start)
        end = timezone.make_naive(stretch.end)
        gpu_share = round(len(stretch.gpu_uuids) / gpu_count, 2) if gpu_count else 1
        for day, blocks in blocks_by_day.items():
            midnight = datetime.combine(day, time())
            left = _percent((start - midnight).total_seconds(), DAY)
            right = _percent((end - midnight).total_seconds(), DAY)
            if left < right:
                blocks.append(LentBlock(x=left, width=round(right - left, 2), gpu_share=gpu_share))
    return blocks_by_day


class UseColumn(NamedTuple):
    """One day in the chart of use, with the heights of its three bars."""

    day: date
    total: Total
    offered: float
    reserved: float
    used: float


def use_columns(totals: Mapping[date, Total]) -> tuple[float, list[UseColumn]]:
    """Return the GPU-seconds that the chart's full height stands for, and a column for each day."""
    top_gpu_seconds = max(max(total.offered, total.reserved, total.used) for total in totals.values())
    columns = [
        UseColumn(
            day=day,
            total=total,
            offered=_percent(total.offered, top_gpu_seconds),
            reserved=_percent(total.reserved, top_gpu_seconds),
            used=_percent(total.used, top_gpu_seconds),
        )
        for day, total in totals.items()
    ]
    return top_gpu_seconds, columns


class Scatter:
    """A scatter plot of seconds against seconds, with the same logarithmic scale on both axes.

    Each of its `points` is x, y and whether it is marked. Each of its `ticks` is x, y and a label.
    """

    def __init__(self, points: Iterable[tuple[float, float, bool]]) -> None:
        plotted = [
            (max(x, _SHORTEST_PLOTTED_SECONDS), max(y, _SHORTEST_PLOTTED_SECONDS), is_marked)
            for x, y, is_marked in points
        ]
        all_seconds = [x for x, _, _ in plotted] + [y for _, y, _ in plotted]
        self._lowest_seconds = min(all_seconds, default=1) / 2
        self._highest_seconds = max(all_seconds, default=1) * 2
        self.points = [(self._x(x), self._y(y), is_marked) for x, y, is_marked in plotted]
        self.ticks = [
            (self._x(seconds), self._y(seconds), label)
            for seconds, label in _TICK_LABELS.items()
            if self._lowest_seconds < seconds < self._highest_seconds
        ]

    def _x(self, seconds: float) -> float:
        return _percent(log(seconds / self._lowest_seconds), log(self._highest_seconds / self._lowest_seconds))

    def _y(self, seconds: float) -> float:
        """SVG counts from the top."""
        return round(100 - self._x(seconds), 2)
