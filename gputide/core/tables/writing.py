"""Writing CSV in which text stays text: a spreadsheet must not take anyone's name for a formula."""

import csv
import io
from collections.abc import Iterable

# A spreadsheet would run a cell that begins like a formula, unless an apostrophe comes first. Text that begins with an
# apostrophe gets one too, so that the escaping can be undone.
_ESCAPED_BEGINNINGS = ("=", "+", "-", "@", "\t", "\r", "'")


def line(cells: Iterable[object]) -> str:
    """Write one row of CSV, with its line end."""
    text = io.StringIO()
    csv.writer(text).writerow(_format_cell(cell) for cell in cells)
    return text.getvalue()


def unescape(cell: str) -> str:
    """Return the text that a cell was written from, without the apostrophe that keeps it from being a formula."""
    if cell.startswith("'") and cell[1:].startswith(_ESCAPED_BEGINNINGS):
        return cell[1:]
    return cell


def _format_cell(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.startswith(_ESCAPED_BEGINNINGS):
        return f"'{value}"
    return value
