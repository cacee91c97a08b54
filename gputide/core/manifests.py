"""A manifest describes a folder, or the changes to one, as a list of entries. It names each file's content by its hash.

A manifest is written as JSON, with one entry on each line. That of a whole folder is sorted and cut into pages, and its
index lists the hashes of the pages. Pages and indexes are stored and sent as any other content is. So an edit changes
one page and the index, however large the folder is.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gputide.core.errors import InputError, shown
from gputide.core.layout import MAX_UNIX_SECONDS, Layout, check_link
from gputide.core.limits import MAX_FILES, MAX_PATH_BYTES
from gputide.core.paths import clean_path

HALF_WRITTEN = "gputide-half-written"
"""The folder of results that holds the files which were being written at a stop. The next attempt does not get it."""
PERMISSION_BITS = 0o777

_LEAST_ENTRIES_IN_A_PAGE = 64
_USUAL_ENTRIES_IN_A_PAGE = 512
_MOST_ENTRIES_IN_A_PAGE = 2048
_MAX_LINE_BYTES = 16 * MAX_PATH_BYTES
MAX_PAGES = MAX_FILES // _LEAST_ENTRIES_IN_A_PAGE + 1
MAX_ENTRIES = 3 * MAX_FILES
"""Changes may have as many deletions, and as many links and folders, as they have files."""

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    path: str
    kind: Literal["file", "folder", "link", "deleted"] = "file"
    sha256: Sha256 = ""
    size_bytes: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    mode: Annotated[int, Meta(ge=0, le=PERMISSION_BITS)] = 0
    """A file's permissions, or 0 for the usual ones."""
    modified_at: Annotated[float, Meta(ge=0, le=MAX_UNIX_SECONDS)] = 0
    """In Unix seconds, or 0 if it is not kept."""
    target: Annotated[str, Meta(max_length=MAX_PATH_BYTES)] = ""
    """Where a link leads, from the folder that it is in."""
    is_open: bool = False
    """The task was still writing it: a file in a live copy, or a checkpoint folder in a result."""

    @property
    def is_file(self) -> bool:
        return self.kind == "file"

    @property
    def permissions(self) -> int:
        return self.mode or usual_mode(executable=False)

    @property
    def is_half_written(self) -> bool:
        return self.path.startswith(f"{HALF_WRITTEN}/")


_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Entry)


def usual_mode(*, executable: bool) -> int:
    return 0o755 if executable else 0o644


def storable_time(unix_seconds: float) -> float:
    """A program can give a file any time at all."""
    return min(max(0, unix_seconds), MAX_UNIX_SECONDS)


def encode(entries: Iterable[Entry]) -> bytes:
    return _encoder.encode_lines(entries)


def decode(manifest: bytes) -> list[Entry]:
    """Read a manifest that has been checked before."""
    return _decoder.decode_lines(manifest)


def read(file: IO[bytes]) -> list[Entry]:
    """Read a manifest from elsewhere, and refuse it if any name or link leads out of the folder."""
    entries: list[Entry] = []
    for line in iter(partial(file.readline, _MAX_LINE_BYTES), b""):
        if len(entries) == MAX_ENTRIES:
            raise InputError(f"The manifest has more than {MAX_ENTRIES:,} entries.")
        try:
            entry = _decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"Line {len(entries) + 1} of the manifest cannot be read: {error}") from None
        _check(entry)
        entries.append(entry)
    return entries


def _check(entry: Entry) -> None:
    if entry.path == "." or clean_path(entry.path) != entry.path:
        raise InputError(f"{shown(entry.path)} is not a name inside the folder.")
    if entry.kind == "link":
        check_link(entry.path, entry.target)


def split_into_pages(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Sort a folder's entries, and yield its pages.

    The names alone decide where a page ends, so a new or a deleted file leaves the other pages as they are.
    """
    page: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.path):
        page.append(entry)
        is_an_end = zlib.crc32(entry.path.encode()) % _USUAL_ENTRIES_IN_A_PAGE == 0
        if (is_an_end and len(page) >= _LEAST_ENTRIES_IN_A_PAGE) or len(page) == _MOST_ENTRIES_IN_A_PAGE:
            yield encode(page)
            page = []
    if page:
        yield encode(page)


def encode_index(page_hashes: Sequence[str]) -> bytes:
    return "".join(f"{page_hash}\n" for page_hash in page_hashes).encode()


def decode_index(index: bytes) -> list[str]:
    return index.decode().split()


def entries_of_layout(layout: Layout) -> list[Entry]:
    torn = set(layout.torn_folders)
    folders = [Entry(name, "folder", modified_at=time, is_open=name in torn) for name, time in layout.folders.items()]
    links = [Entry(name, "link", target=target) for name, target in layout.links.items()]
    return folders + links


def layout_of(entries: Sequence[Entry]) -> Layout:
    return Layout(
        folders={entry.path: entry.modified_at for entry in entries if entry.kind == "folder"},
        links={entry.path: entry.target for entry in entries if entry.kind == "link"},
        torn_folders=[entry.path for entry in entries if entry.kind == "folder" and entry.is_open],
    )
