"""CSV files, as programs write them and as spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cached_property
from pathlib import Path
from typing import NoReturn, Self

from gputide.core.errors import InputError, shown
from gputide.core.tables.dates import Dates
from gputide.core.text import decode
from gputide.core.units import HOUR, MINUTE

MAX_TABLE_BYTES = 200 * 2**20

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_BLANKS = {"", "na", "n/a", "nan", "null", "none", "unknown", "-"}
_MAX_NUMBER = 1e15

Skip = Callable[[InputError], None]
"""Told of each row that cannot be read."""


def stop(error: InputError) -> NoReturn:
    raise error


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    columns: list[str]


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)
    zone: tzinfo = UTC

    @classmethod
    def open(cls, path: Path, zone: tzinfo = UTC) -> Self:
        with path.open("rb") as file:
            return cls.of(path.name, file.read(MAX_TABLE_BYTES + 1), zone)

    @classmethod
    def of(cls, name: str, data: bytes, zone: tzinfo = UTC) -> Self:
        if len(data) > MAX_TABLE_BYTES:
            raise InputError(f"{name} is larger than {MAX_TABLE_BYTES // 2**20} MiB.")
        not_text = InputError(f"{name} is not a text file. Save it as CSV, and unpack it if it is compressed.")
        try:
            text = decode(data)
        except InputError:
            raise not_text from None
        if "\0" in text:
            raise not_text
        if not text.strip():
            raise InputError(f"{name} is empty.")
        return cls(name, text, zone)

    @cached_property
    def lines(self) -> list[str]:
        return io.StringIO(self.text, newline="").readlines()

    @cached_property
    def dates(self) -> Dates:
        return Dates(self.text, self.zone)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """Those of the cells that can be nothing but a decimal."""
        return set(re.findall(r"(?m)(?:^|[;\t|])\d+([.,])(?:\d\d?|\d{4,})(?=[;\t|\r]|$)", self.text))

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}.")

    def header(self, is_known: Callable[[str], bool]) -> Header:
        """The line near the top that names the most known columns, in any letter case."""
        best = Header(0, ",", [])
        for number, line in enumerate(self.lines[:_MAX_TITLE_LINES], 1):
            delimiter = max(_DELIMITERS, key=line.count)
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            columns = list(map(plain_name, cells))
            if sum(map(is_known, columns)) > sum(map(is_known, best.columns)):
                best = Header(number, delimiter, columns)
        if twice := next((name for name in best.columns if name and best.columns.count(name) > 1), None):
            raise self.error(best.line, f"the column {shown(twice)} comes twice")
        return best

    def rows(self, header: Header, skip: Skip = stop, *, is_quoted: bool = True, spill: str = "") -> Iterator["Row"]:
        """Cells that a row has too many belong to the column `spill`, if there is one. Empty rows are passed over."""
        columns = header.columns
        named = max(index for index, name in enumerate(columns, 1) if name)
        for line, raw in self._records(header, skip, is_quoted=is_quoted):
            if spill and (extra := len(raw) - len(columns)) > 0:
                place = slice(columns.index(spill), columns.index(spill) + extra + 1)
                raw[place] = [header.delimiter.join(raw[place])]
            cells = [cell.strip() for cell in raw]
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if not any(cells) or is_comment or all(map(_is_heading, cells, columns)):
                continue
            if len(cells) < named or any(cells[len(columns) :]):
                skip(self.error(line, f"there are {'fewer' if len(cells) < named else 'more'} cells than columns"))
            else:
                yield Row(self, line, dict(zip(columns, cells, strict=False)), header.delimiter)

    def _records(self, header: Header, skip: Skip, *, is_quoted: bool) -> Iterator[tuple[int, list[str]]]:
        """After a stray quotation mark, reading goes on at the next line, so that it swallows no good rows."""
        done, quote = header.line, '"' if is_quoted else None
        while done < len(self.lines):
            first, rest = done, map(self.lines.__getitem__, range(done, len(self.lines)))
            reader = csv.reader(rest, delimiter=header.delimiter, quotechar=quote, skipinitialspace=True, strict=True)
            try:
                for record in reader:
                    yield done + 1, record
                    done = first + reader.line_num
            except csv.Error as error:
                done += 1
                skip(self.error(done, f"a quotation mark is out of place, or a cell is too long ({error})"))


@dataclass(frozen=True)
class Row:
    """Every reader of a cell names the file, the line and the column when it cannot make sense of it."""

    source: Source
    line: int
    cells: dict[str, str]
    delimiter: str

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def is_blank(self, column: str) -> bool:
        return self.text(column).lower() in _BLANKS

    def number(self, column: str) -> float | None:
        if self.is_blank(column):
            return None
        if column.endswith("_seconds") and (clock := re.fullmatch(r"(\d{1,5}):([0-5]\d):([0-5]\d)", self.text(column))):
            return int(clock[1]) * HOUR + int(clock[2]) * MINUTE + int(clock[3])
        if (number := self.as_number(column)) is None or number < 0:
            raise self.error(column, "is not a number of 0 or more. Write it like 1234.5")
        if number >= _MAX_NUMBER:
            raise self.error(column, "is too large")
        return number

    def count(self, column: str) -> int | None:
        number = self.number(column)
        if number is not None and not number.is_integer():
            raise self.error(column, "is not a whole number")
        return None if number is None else int(number)

    def required(self, column: str) -> float:
        if (number := self.number(column)) is None:
            raise self.error(column, "is not a number, and this column needs one")
        return number

    def instant(self, column: str) -> float | None:
        """Unix seconds."""
        try:
            return None if self.is_blank(column) else self.source.dates.seconds(self.text(column))
        except InputError as problem:
            raise self.error(column, str(problem)) from None

    def as_number(self, column: str) -> float | None:
        text = self.text(column)
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and text[-4] != self._decimal_mark():
            if self.delimiter == ",":  # where it is as likely to be a list
                return None
            raise self.error(column, "could be thousands or a decimal. Write it without a thousands separator")
        text = re.sub(r"^(-?\d+),(\d+([eE][+-]?\d+)?)$", r"\1.\2", text)
        try:
            return number if math.isfinite(number := float(text)) and "_" not in text else None
        except ValueError:
            return None

    def _decimal_mark(self) -> str:
        marks = {"."} if self.delimiter == "," else self.source.decimal_marks
        return next(iter(marks)) if len(marks) == 1 else "," if self.delimiter == ";" else "."

    def error(self, column: str, problem: str) -> InputError:
        return self.source.error(self.line, f"{column} {shown(self.text(column))} {problem}")


def read_rows(path: Path, required: Collection[str]) -> Iterator[Row]:
    source = Source.open(path)
    return source.rows(header_with(source, required))


def header_with(source: Source, required: Collection[str]) -> Header:
    header = source.header(required.__contains__)
    if missing := ", ".join(name for name in required if name not in header.columns):
        raise InputError(f"{source.name} has no column named {missing}. Its first line must name the columns.")
    return header


def _is_heading(cell: str, column: str) -> bool:
    return plain_name(cell) == column


def plain_name(heading: str) -> str:
    """A column's or a parameter's name, whatever its letter case and spacing."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())
