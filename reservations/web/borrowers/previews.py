"""Showing a task's files. Text goes through a template. Only kinds that hold no script are served as they are."""

import codecs
import csv
import io
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from reservations.models import Output
from reservations.services.files import outputs

_MEDIA_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif")},
    **{f".{name}": f"video/{name}" for name in ("mp4", "webm")},
    ".jpg": "image/jpeg",
}
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_MOST_BYTES, _MOST_ROWS, _MOST_COLUMNS = 64 * 1024, 100, 30


@dataclass(frozen=True)
class Preview:
    kind: str
    """image, video, table, text or binary."""
    text: str = ""
    rows: list[list[str]] = field(default_factory=list)
    is_cut: bool = False


def media_type(output: Output) -> str:
    return _MEDIA_TYPES.get(PurePosixPath(output.path).suffix.lower(), "")


def kind(output: Output) -> str:
    return media_type(output).partition("/")[0]


def of(output: Output) -> Preview:
    if media := kind(output):
        return Preview(media)
    data, is_cut = b"".join(outputs.content(output, 0, _MOST_BYTES)), output.size_bytes > _MOST_BYTES
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = codecs.getincrementaldecoder(encoding)(errors="replace").decode(data, final=not is_cut)
    if "\0" in text:
        return Preview("binary")
    if rows := _rows(text, PurePosixPath(output.path).suffix.lower(), is_cut=is_cut):
        is_cut |= len(rows) > _MOST_ROWS or max(map(len, rows)) > _MOST_COLUMNS
        return Preview("table", rows=[row[:_MOST_COLUMNS] for row in rows[:_MOST_ROWS]], is_cut=is_cut)
    return Preview("text", text, is_cut=is_cut)


def _rows(text: str, suffix: str, *, is_cut: bool) -> list[list[str]]:
    if (delimiter := _DELIMITERS.get(suffix)) is None:
        return []
    header = next(iter(text.splitlines()), "")
    if delimiter not in header and ";" in header:  # as spreadsheets write it where the comma is the decimal mark
        delimiter = ";"
    rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row]
    return rows[:-1] if is_cut else rows
