"""Showing a task's files on its results page.

Text goes through a template, which escapes it. Only images and videos of kinds that can hold no script are served as
they are.
"""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from gputide.core.errors import InputError
from gputide.core.manifests import Entry
from gputide.core.text import decode
from gputide.core.units import describe_bytes
from reservations.models import Output, Task
from reservations.services.base.errors import Refused
from reservations.services.store.readers import Reader
from reservations.web.borrowers import plots
from reservations.web.borrowers.plots import Plots

File = Output | Entry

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
    """One of image, video, table, text, binary, and unreadable, for which `text` says why."""
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    is_cut: bool = False
    plots: Plots | None = None


def media_type(file: File) -> str:
    """Return the content type of an image or a video, and an empty string for any other file."""
    return _MEDIA_TYPES.get(_suffix(file), "")


def kind(file: File) -> str:
    """Return `image`, `video` or an empty string."""
    return media_type(file).partition("/")[0]


def is_table(file: File) -> bool:
    return _suffix(file) in _DELIMITERS


def of(task: Task, file: File) -> Preview:
    if media_kind := kind(file):
        return Preview(media_kind)
    is_plotted = is_table(file) and file.size_bytes <= plots.MAX_BYTES
    try:
        with Reader(task.user_id) as reader:
            end = None if is_plotted else _MAX_BYTES + _MAX_CHARACTER_BYTES
            data = b"".join(reader.read(reader.locate_hash(file.sha256), 0, end))
    except Refused as refusal:
        return Preview("unreadable", str(refusal))
    preview = of_beginning(file, data)
    if preview.kind != "table":
        return preview
    if not is_plotted:
        return replace(preview, plots=Plots(notes=[f"A file is plotted up to {describe_bytes(plots.MAX_BYTES)}."]))
    return replace(preview, plots=plots.of(PurePosixPath(file.path).name, data))


def of_beginning(file: File, data: bytes) -> Preview:
    text = _decode_beginning(data)
    if text is None or "\0" in text:
        return Preview("binary")
    is_cut = file.size_bytes > _MAX_BYTES
    rows = _parse_rows(text, _suffix(file))
    if is_cut:
        rows = rows[:-1]  # The last row may be incomplete.
    if rows:
        return _table_preview(rows, is_cut=is_cut)
    return Preview("text", text, is_cut=is_cut)


def _suffix(file: File) -> str:
    return PurePosixPath(file.path).suffix.lower()


def _decode_beginning(data: bytes) -> str | None:
    """Return about the first `_MAX_BYTES` of a file as text, or None if they are not text.

    Bytes that end in the middle of a character are misread as one character for each byte, if they can be read at all.
    One of four neighbouring ends lies between two characters, and that end gives the shortest text.
    """
    ends = range(_MAX_BYTES, _MAX_BYTES + _MAX_CHARACTER_BYTES)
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
