"""Showing a task's files on its results page.

Text goes through a template, which escapes it. Only images and videos of kinds that can hold no script are served as
they are.
"""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from gputide.core.errors import InputError
from gputide.core.text import decode
from reservations.models import Output
from reservations.services.files import outputs

_MEDIA_TYPES = {
    ".avif": "image/avif",
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".webp": "image/webp",
    ".mp4": "video/mp4",
    ".webm": "video/webm",
}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_MAX_BYTES = 64 * 1024
_MAX_ROWS = 100
_MAX_COLUMNS = 30
_MAX_CHARACTER_BYTES = 4


@dataclass(frozen=True)
class Preview:
    kind: str
    """One of image, video, table, text and binary."""
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    is_cut: bool = False


def media_type(output: Output) -> str:
    """Return the content type of an image or a video, and an empty string for any other file."""
    return _MEDIA_TYPES.get(_suffix(output), "")


def kind(output: Output) -> str:
    """Return `image`, `video` or an empty string."""
    return media_type(output).partition("/")[0]


def of(output: Output) -> Preview:
    if media_kind := kind(output):
        return Preview(media_kind)
    text = _read_beginning(output)
    if text is None or "\0" in text:
        return Preview("binary")
    is_cut = output.size_bytes > _MAX_BYTES
    rows = _parse_rows(text, _suffix(output))
    if is_cut:
        rows = rows[:-1]  # The last row may be incomplete.
    if rows:
        return _table_preview(rows, is_cut=is_cut)
    return Preview("text", text, is_cut=is_cut)


def _suffix(output: Output) -> str:
    return PurePosixPath(output.path).suffix.lower()


def _read_beginning(output: Output) -> str | None:
    """Return about the first `_MAX_BYTES` of a file as text, or None if they are not text.

    Bytes that end in the middle of a character are misread as one character for each byte, if they can be read at all.
    One of four neighbouring ends lies between two characters, and that end gives the shortest text.
    """
    ends = range(_MAX_BYTES, _MAX_BYTES + _MAX_CHARACTER_BYTES)
    data = b"".join(outputs.content(output, 0, max(ends)))
    texts = []
    for end in reversed(ends):  # Of two equally short texts, the one with the later end has the whole character.
        with suppress(InputError):
            texts.append(decode(data[:end]))
    return min(texts, key=len, default=None)


def _parse_rows(text: str, suffix: str) -> list[list[str]]:
    """Return the rows of a CSV or TSV file that are not empty. Other files have no rows."""
    delimiter = _DELIMITERS.get(suffix)
    if delimiter is None or not text:
        return []
    header = text.splitlines()[0]
    if delimiter not in header and ";" in header:
        delimiter = ";"  # Spreadsheets write semicolons where the comma is the decimal mark.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    return [row for row in reader if row]


def _table_preview(rows: list[list[str]], *, is_cut: bool) -> Preview:
    is_too_long = len(rows) > _MAX_ROWS
    is_too_wide = any(len(row) > _MAX_COLUMNS for row in rows)
    visible_rows = [row[:_MAX_COLUMNS] for row in rows[:_MAX_ROWS]]
    return Preview("table", rows=visible_rows, is_cut=is_cut or is_too_long or is_too_wide)
