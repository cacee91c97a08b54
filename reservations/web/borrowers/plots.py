"""Plotting the number columns of a CSV file, such as a training run's losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

from gputide.core.errors import InputError
from gputide.core.tables.reading import Header, Row, Source
from gputide.core.units import counted

T = TypeVar("T")

MAX_BYTES = 32 * 2**20

_MAX_ROWS = 5000
_MAX_COLUMNS = 100
_MAX_PLOTS = 12
_MAX_POINTS = 1000
_WIDTH = 1000
_HEIGHT = 100
# The first of these that the file has, and whose values never fall, is the horizontal axis.
_COUNTER_NAMES = ("step", "global_step", "steps", "iteration", "iter", "epoch", "episode", "time")


class Point(NamedTuple):
    x: float
    y: float


@dataclass(frozen=True)
class Plot:
    name: str
    x_name: str
    points: list[Point]

    @property
    def lowest(self) -> float:
        return min(point.y for point in self.points)

    @property
    def highest(self) -> float:
        return max(point.y for point in self.points)

    @property
    def first(self) -> Point:
        return self.points[0]

    @property
    def last(self) -> Point:
        return self.points[-1]

    @property
    def polyline(self) -> str:
        """The points for an SVG of `_WIDTH` by `_HEIGHT`."""
        lowest = self.lowest
        highest = self.highest
        pairs = []
        for point in _every_nth(self.points, math.ceil(len(self.points) / _MAX_POINTS)):
            x = _WIDTH * _share_of_range(point.x, self.first.x, self.last.x)
            y = _HEIGHT * (1 - _share_of_range(point.y, lowest, highest))
            pairs.append(f"{x:.1f},{y:.1f}")
        return " ".join(pairs)


@dataclass
class Plots:
    plots: list[Plot] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What is not in the plots, and why."""


def of(name: str, data: bytes) -> Plots:
    result = Plots()
    try:
        rows, columns = _read_rows(Source.of(name, data), result.notes)
        values_by_column = {column: [row.as_number(column) for row in rows] for column in columns}
    except InputError as error:
        return Plots(notes=[f"It is not plotted. {error}"])
    number_columns = [column for column in columns if _is_mostly_numbers(rows, column, values_by_column[column])]
    x_name = _choose_counter(number_columns, values_by_column)
    x_values = values_by_column[x_name] if x_name else [row.line for row in rows]

    plotted_columns = [column for column in number_columns if column != x_name]
    for column in sorted(plotted_columns, key=lambda column: column in _COUNTER_NAMES):
        values = values_by_column[column]
        points = [Point(x, y) for x, y in zip(x_values, values, strict=True) if x is not None and y is not None]
        if len(points) > 1:
            result.plots.append(Plot(column, x_name or "line", points))
        if odd_rows := [row for row, value in zip(rows, values, strict=True) if value is None and row.text(column)]:
            result.notes.append(
                f"{column} is not a number in {counted(len(odd_rows), 'row')}, first in line {odd_rows[0].line}."
            )
    if len(result.plots) > _MAX_PLOTS:
        result.notes.append(f"Only the first {_MAX_PLOTS} of {len(result.plots)} number columns are plotted.")
        del result.plots[_MAX_PLOTS:]
    return result


def _read_rows(source: Source, notes: list[str]) -> tuple[list[Row], list[str]]:
    header = source.header(is_known=_is_a_name)
    if not header.columns:
        raise InputError("It needs a first line that names its columns.")
    if len(header.columns) > _MAX_COLUMNS:
        raise InputError(f"It has more than {_MAX_COLUMNS} columns.")
    stride = math.ceil((len(source.lines) - header.line) / _MAX_ROWS)
    if stride > 1:
        notes.append(f"It is long, so one row in {stride:,} is plotted.")
        source = _thinned(source, header, stride)
    bad_rows: list[InputError] = []
    rows = list(source.rows(header, on_bad_row=bad_rows.append))
    if stride > 1:
        rows = [replace(row, line=header.line + 1 + (row.line - header.line - 1) * stride) for row in rows]
    if bad_rows:
        notes.append(f"{counted(len(bad_rows), 'row')} cannot be read. {bad_rows[0] if stride <= 1 else ''}".strip())
    return rows, [column for column in header.columns if column]


def _thinned(source: Source, header: Header, stride: int) -> Source:
    lines = source.lines[: header.line] + _every_nth(source.lines[header.line :], stride)
    return replace(source, text="".join(lines))


def _is_a_name(heading: str) -> bool:
    """A line of data has numbers, of which only an exponent and words such as `nan` have letters."""
    try:
        float(heading.replace("_", "-").replace(",", "."))
    except ValueError:
        return any(character.isalpha() for character in heading)
    return False


def _is_mostly_numbers(rows: Sequence[Row], column: str, values: Sequence[float | None]) -> bool:
    """A loss that has turned to `nan` counts as blank here, so its curve is still plotted up to there."""
    number_count = sum(value is not None for value in values)
    filled_count = sum(not row.is_blank(column) for row in rows)
    return number_count > 0 and 2 * number_count >= filled_count


def _choose_counter(number_columns: Sequence[str], values_by_column: dict[str, list[float | None]]) -> str:
    if len(number_columns) < 2:
        return ""
    for column in _COUNTER_NAMES:
        if column in number_columns:
            values = [value for value in values_by_column[column] if value is not None]
            if values[0] < values[-1] and all(earlier <= later for earlier, later in pairwise(values)):
                return column
    return ""


def _every_nth(items: list[T], stride: int) -> list[T]:
    """The last item is always kept, since it is the latest news."""
    return [*items[:-1:stride], items[-1]]


def _share_of_range(value: float, lowest: float, highest: float) -> float:
    # Halving keeps the difference of two huge numbers finite.
    return (value / 2 - lowest / 2) / (highest / 2 - lowest / 2) if highest / 2 > lowest / 2 else 0.5
