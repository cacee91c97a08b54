"""CSV files, as programs write them and as spreadsheets save them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from gputide.core.errors import InputError, shown

MAX_TABLE_BYTES = 200 * 2**20

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_BLANKS = {"", "na", "n/a", "nan", "null", "none", "-"}
_MAX_NUMBER = 1e15


@dataclass(frozen=True)
class Row:
    """Every reader of a cell names the file, the line and the column when it cannot make sense of it."""

    source: str
    line: int
    cells: dict[str, str]
    decimal_comma: bool

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float | None:
        """None where the cell is blank."""
        if (text := self.text(column)).lower() in _BLANKS:
            return None
        if self.decimal_comma and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
            raise self.error(column, "could be thousands or a decimal. Write it like 1234 or 1,234")
        if (number := self.as_number(text)) is None or not 0 <= number < _MAX_NUMBER:
            raise self.error(column, "is not a number of 0 or more. Write it like 1234.5")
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
        """Unix seconds. A time with no offset is UTC."""
        if (text := self.text(column)).lower() in _BLANKS:
            return None
        try:
            moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            raise self.error(column, "is not an ISO 8601 time. Write it like 2027-03-01T19:00:00Z") from None

    def as_number(self, text: str) -> float | None:
        if self.decimal_comma and re.fullmatch(r"-?\d+,\d+", text):
            text = text.replace(",", ".")
        try:
            return number if math.isfinite(number := float(text)) and "_" not in text else None
        except ValueError:
            return None

    def error(self, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, line {self.line}: {column} {shown(self.text(column))} {problem}.")


def read_rows(path: Path, required: Collection[str]) -> Iterator[Row]:
    """The header is the first line that has the `required` columns, in any letter case. Empty rows are skipped."""
    lines = io.StringIO(_text(path), newline="").readlines()
    skipped, delimiter, columns = _header(path, lines, required)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            line, cells = skipped + reader.line_num, [cell.strip() for cell in raw]
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if not any(cells) or is_comment or list(map(_column, cells)) == columns:
                continue
            if any(cells[len(columns) :]):
                raise InputError(f"{path.name}, line {line}: there are more cells than the {len(columns)} columns.")
            yield Row(path.name, line, dict(zip(columns, cells, strict=False)), delimiter == ";")
    except csv.Error as error:
        raise InputError(f"{path.name}, line {skipped + reader.line_num}: {error}.") from None


def _text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_TABLE_BYTES + 1)
    if len(data) > MAX_TABLE_BYTES:
        raise InputError(f"{path.name} is larger than {MAX_TABLE_BYTES // 2**20} MiB.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data:
        raise InputError(f"{path.name} is not a text file. Save it as CSV, and unpack it if it is compressed.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    found: list[str] = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        delimiter = max(_DELIMITERS, key=line.count)
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
        columns = list(map(_column, cells))
        if set(required) <= set(columns):
            if twice := next((name for name in columns if name and columns.count(name) > 1), None):
                raise InputError(f"{path.name}, line {number}: the column {shown(twice)} comes twice.")
            return number, delimiter, columns
        found = max(found, columns, key=lambda names: len(set(names) & set(required)))
    missing = ", ".join(name for name in required if name not in found)
    raise InputError(f"{path.name} has no column named {missing}. Its first line must name the columns.")


def _column(heading: str) -> str:
    """A parameter's own name is the user's, and stays as it is."""
    name, dot, rest = heading.strip().partition(".")
    return re.sub(r"[\s-]+", "_", name.lower()) + dot + rest
