"""Reading CSV files, as programs write them and as spreadsheets save them."""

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
# Text that is pasted from a web page or a word processor has no-break spaces, which look like ordinary ones.
_ORDINARY_SPACES = str.maketrans("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{FIGURE SPACE}", "   ")
_ONLY_DASHES = re.compile("[-=\N{EN DASH}\N{EM DASH}]*")
_TOTAL_LABEL = re.compile(r"((grand |sub-?)?totals?|sum|average):?", re.IGNORECASE)
_CLOCK_DURATION = re.compile(r"(?P<hours>\d{1,5}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d)")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
_CERTAIN_DECIMAL_CELL = re.compile(r"(?:^|[;\t|])\d+([.,])(?:\d\d?|\d{4,})(?=[;\t|\r]|$)", re.MULTILINE)
_DECIMAL_WITH_COMMA = re.compile(r"^(-?\d+),(\d+([eE][+-]?\d+)?)$")

OnBadRow = Callable[[InputError], None]
"""A function that is called with the error of each row that cannot be read. If it returns, the row is skipped."""


def _raise_error(error: InputError) -> NoReturn:
    raise error


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    columns: list[str]


@dataclass(frozen=True)
class Source:
    """The text of a file that holds a table."""

    name: str
    text: str = field(repr=False)
    zone: tzinfo = UTC
    """The zone of the times that have no offset."""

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
        """The marks in the file's numbers that can only be decimals, because their marks cannot separate thousands."""
        return set(_CERTAIN_DECIMAL_CELL.findall(self.text))

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}.")

    def header(self, is_known: Callable[[str], bool]) -> Header:
        """Find the line near the top that names the most known columns. The header has no columns if none does."""
        best = Header(line=0, delimiter=",", columns=[])
        for number, line in enumerate(self.lines[:_MAX_TITLE_LINES], 1):
            candidate = _parse_header(number, line)
            if sum(map(is_known, candidate.columns)) > sum(map(is_known, best.columns)):
                best = candidate
        for name in best.columns:
            if name and best.columns.count(name) > 1:
                raise self.error(best.line, f"the column {shown(name)} comes twice")
        return best

    def rows(
        self,
        header: Header,
        on_bad_row: OnBadRow = _raise_error,
        *,
        is_quoted: bool = True,
        overflow_column: str = "",
    ) -> Iterator["Row"]:
        """Yield the rows below the header, except for empty rows, rules of dashes, comments and repeats of the header.

        If `overflow_column` is given, a row with too many cells is taken to have delimiters in that column's text.
        """
        columns = header.columns
        min_cells = max(position for position, name in enumerate(columns, 1) if name)
        cells_above: list[str] = []
        for line, record in self._records(header, on_bad_row, is_quoted=is_quoted):
            if overflow_column and len(record) > len(columns):
                record = _join_overflow(record, header, overflow_column)
            cells = [cell.translate(_ORDINARY_SPACES).strip() for cell in record]
            if not _holds_data(cells, columns):
                continue
            if len(cells) < min_cells:
                on_bad_row(self.error(line, "there are fewer cells than columns"))
            elif any(cells[len(columns) :]):
                on_bad_row(self.error(line, "there are more cells than columns"))
            elif _is_total(cells, cells_above):
                on_bad_row(self.error(line, "it is a total of the rows above, and no row of its own"))
            else:
                cells_above = cells
                yield Row(self, line, dict(zip(columns, cells, strict=False)), header.delimiter)

    def _records(self, header: Header, on_bad_row: OnBadRow, *, is_quoted: bool) -> Iterator[tuple[int, list[str]]]:
        """Yield each CSV record with the number of its first line.

        After a stray quotation mark, a new reader starts at the next line, so that the mark swallows no good rows.
        """
        lines = self.lines
        lines_done = header.line
        while lines_done < len(lines):
            reader_start = lines_done
            reader = csv.reader(
                (lines[index] for index in range(reader_start, len(lines))),  # A slice would copy at each restart.
                delimiter=header.delimiter,
                quotechar='"' if is_quoted else None,
                skipinitialspace=is_quoted,  # A space before a quotation mark would otherwise make it ordinary text.
                strict=True,
            )
            try:
                for record in reader:
                    yield lines_done + 1, record
                    lines_done = reader_start + reader.line_num
            except csv.Error as error:
                lines_done += 1
                on_bad_row(self.error(lines_done, f"a quotation mark is out of place, or a cell is too long ({error})"))


@dataclass(frozen=True)
class Row:
    """One row of a table. When a cell cannot be read, the error names the file, the line and the column."""

    source: Source
    line: int
    cells: dict[str, str]
    delimiter: str

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def is_blank(self, column: str) -> bool:
        return self.text(column).lower() in _BLANKS

    def number(self, column: str) -> float | None:
        """Read a number of 0 or more, or None from a blank cell. A column of seconds may also hold `H:MM:SS`."""
        if self.is_blank(column):
            return None
        if column.endswith("_seconds"):
            clock = _CLOCK_DURATION.fullmatch(self.text(column))
            if clock:
                return int(clock["hours"]) * HOUR + int(clock["minutes"]) * MINUTE + int(clock["seconds"])
        number = self.as_number(column)
        if number is None or number < 0:
            raise self.error(column, "is not a number of 0 or more. Write it like 1234.5")
        if number >= _MAX_NUMBER:
            raise self.error(column, "is too large")
        return number

    def count(self, column: str) -> int | None:
        """Read a whole number of 0 or more, or None from a blank cell."""
        number = self.number(column)
        if number is None:
            return None
        if not number.is_integer():
            raise self.error(column, "is not a whole number")
        return int(number)

    def required(self, column: str) -> float:
        """Read a number of 0 or more from a cell that may not be blank."""
        number = self.number(column)
        if number is None:
            raise self.error(column, "is not a number, and this column needs one")
        return number

    def instant(self, column: str) -> float | None:
        """Read a date and time as Unix seconds, or None from a blank cell."""
        if self.is_blank(column):
            return None
        try:
            return self.source.dates.unix_seconds(self.text(column))
        except InputError as problem:
            raise self.error(column, str(problem)) from None

    def as_number(self, column: str) -> float | None:
        """Read a finite number of either sign, or return None if the cell holds something else."""
        text = self.text(column)
        ambiguous = _THOUSANDS_OR_DECIMAL.fullmatch(text)
        if ambiguous and ambiguous["mark"] != self._decimal_mark():
            if self.delimiter == ",":  # In such a file, `1,200` is just as likely to be a list.
                return None
            raise self.error(column, "could be thousands or a decimal. Write it without a thousands separator")
        if "_" in text:  # Python would read `1_000` as a number.
            return None
        try:
            number = float(_DECIMAL_WITH_COMMA.sub(r"\1.\2", text))
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def error(self, column: str, problem: str) -> InputError:
        return self.source.error(self.line, f"{column} {shown(self.text(column))} {problem}")

    def _decimal_mark(self) -> str:
        """Return the mark that the file's other numbers use, or else the one that goes with its delimiter."""
        if self.delimiter == ",":
            return "."
        if len(self.source.decimal_marks) == 1:
            (mark,) = self.source.decimal_marks
            return mark
        return "," if self.delimiter == ";" else "."


def read_rows(path: Path, required: Collection[str]) -> Iterator[Row]:
    """Read a file that must have the `required` columns. A row that cannot be read raises InputError."""
    source = Source.open(path)
    return source.rows(header_with(source, required))


def header_with(source: Source, required: Collection[str]) -> Header:
    """Find the header, and raise InputError unless it has all the `required` columns."""
    header = source.header(lambda name: name in required)
    missing = [name for name in required if name not in header.columns]
    if missing:
        raise InputError(
            f"{source.name} has no column named {', '.join(missing)}. Its first line must name the columns."
        )
    return header


def plain_name(heading: str) -> str:
    """Return a column's or a parameter's name in lower case, with underscores for its spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def unspaced_name(heading: str) -> str:
    """Return a column's name with nothing between its words, so that `Job ID` and `JobID` are the same."""
    return plain_name(heading).replace("_", "")


def _parse_header(number: int, line: str) -> Header:
    """Read a line as a header, with the delimiter that it has most often."""
    delimiter = max(_DELIMITERS, key=line.count)
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    headings = next(reader, [])
    return Header(number, delimiter, [plain_name(heading) for heading in headings])


def _join_overflow(record: list[str], header: Header, column: str) -> list[str]:
    """Join the cells that a record has too many into the cell of `column`."""
    extra_cells = len(record) - len(header.columns)
    start = header.columns.index(column)
    end = start + 1 + extra_cells
    return [*record[:start], header.delimiter.join(record[start:end]), *record[end:]]


def _holds_data(cells: list[str], columns: list[str]) -> bool:
    is_comment = len(cells) == 1 and cells[0].startswith("#")
    if is_comment or all(_ONLY_DASHES.fullmatch(cell) for cell in cells):
        return False
    repeats_header = all(unspaced_name(cell) == unspaced_name(name) for cell, name in zip(cells, columns, strict=False))
    return not repeats_header


def _is_total(cells: list[str], cells_above: list[str]) -> bool:
    """A total begins with its label. A user or a workload may have such a name too, so more must speak for it."""
    label, *other_cells = [cell for cell in cells if cell]
    if not _TOTAL_LABEL.fullmatch(label) or not cells_above:
        return False
    lacks_a_cell = any(above and not cell for cell, above in zip(cells, cells_above, strict=False))
    has_only_figures = not any(cell[0].isalpha() for cell in other_cells)
    return lacks_a_cell or (has_only_figures and "total" in label.lower())
