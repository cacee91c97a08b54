"""The tar that carries what a task has changed in its folder.

It holds the new and the changed files, and an empty, marked entry for each deleted file. One more entry may have the
folder's layout. It is marked as a deletion too, so that a release which knows of no layouts passes over it.
"""

import os
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from gputide.core.errors import InputError
from gputide.core.layout import Layout, date_folders
from gputide.core.paths import inside

HALF_WRITTEN = "gputide-half-written"
"""The folder of results that holds the files which were being written at a stop. The next attempt does not get it."""

PERMISSION_BITS = 0o777

_DELETION_HEADERS = {"GPUTIDE.deleted": "1"}
_LAYOUT_HEADER = "GPUTIDE.layout"
_END_MARKER_BYTES = 2 * tarfile.BLOCKSIZE


class Entry(NamedTuple):
    header: bytes
    size_bytes: int
    content: Callable[[], Iterable[bytes]]


def usual_mode(*, executable: bool) -> int:
    return 0o755 if executable else 0o644


def header(name: str, size_bytes: int, mode: int, modified_at: float) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size_bytes
    info.mode = mode & PERMISSION_BITS
    info.mtime = modified_at
    return info.tobuf()


def deletion(name: str) -> Entry:
    info = tarfile.TarInfo(name)
    info.pax_headers = _DELETION_HEADERS
    return Entry(header=info.tobuf(), size_bytes=0, content=lambda: ())


def is_deletion(info: tarfile.TarInfo) -> bool:
    return _DELETION_HEADERS.items() <= info.pax_headers.items()


def layout_entry(layout: Layout) -> Entry:
    info = tarfile.TarInfo(".gputide-layout")
    info.pax_headers = _DELETION_HEADERS | {_LAYOUT_HEADER: msgspec.json.encode(layout).decode()}
    return Entry(header=info.tobuf(), size_bytes=0, content=lambda: ())


def read_layout(info: tarfile.TarInfo) -> Layout | None:
    """Return the checked layout that an entry has, or None for any other entry."""
    if _LAYOUT_HEADER not in info.pax_headers:
        return None
    try:
        layout = msgspec.json.decode(info.pax_headers[_LAYOUT_HEADER], type=Layout)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"The list of links and folders cannot be read: {error}") from None
    layout.check()
    return layout


def size_bytes(entries: Iterable[Entry]) -> int:
    """Return the size that the tar of these entries will have."""
    entry_sizes = (len(entry.header) + entry.size_bytes + _padding_bytes(entry.size_bytes) for entry in entries)
    return sum(entry_sizes) + _END_MARKER_BYTES


def tar(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Yield a tar in parts, so that it can be sent while it is made."""
    for entry in entries:
        yield entry.header
        yield from entry.content()
        yield bytes(_padding_bytes(entry.size_bytes))
    yield bytes(_END_MARKER_BYTES)


def in_blocks(parts: Iterable[bytes], least_bytes: int = 256 * 1024) -> Iterator[bytes]:
    """Join small parts into blocks. Sending a small part by itself costs far more than its bytes do."""
    block = bytearray()
    for part in parts:
        block += part
        if len(block) >= least_bytes:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def apply(archive: IO[bytes], folder: Path) -> None:
    """Make an archive's changes in `folder`. Nothing may be running in that folder."""
    with tarfile.open(fileobj=archive, mode="r:") as entries:
        for info in entries:
            if layout := read_layout(info):
                _apply_layout(layout, folder)
            elif is_deletion(info):
                _remove_file_or_link(inside(folder, info.name))
            elif source := entries.extractfile(info):
                target = _clear_path(folder, info.name)
                with source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
                target.chmod(info.mode & PERMISSION_BITS)
                os.utime(target, (info.mtime, info.mtime))


def _apply_layout(layout: Layout, folder: Path) -> None:
    """A link to a file takes the place of the copy that has come among the files."""
    for name in layout.folders:
        _make_folders(folder, Path(name))
    for name, target in layout.links.items():
        _clear_path(folder, name).symlink_to(target)
    date_folders(layout.folders, folder)


def _make_folders(folder: Path, name: Path) -> None:
    """Make a subfolder and its parents, in place of any file or link that is in the way."""
    path = folder
    for part in name.parts:
        path = inside(folder, str(path.relative_to(folder) / part))
        _remove_file_or_link(path)
        path.mkdir(exist_ok=True)


def _clear_path(folder: Path, name: str) -> Path:
    """Remove whatever is in the way of the file `name`, make its parent folders, and return its path.

    The task may have put a folder where a file or a link was, or a file where a folder was.
    """
    _make_folders(folder, Path(name).parent)
    target = inside(folder, name)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    return target


def _remove_file_or_link(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()


def _padding_bytes(content_bytes: int) -> int:
    return -content_bytes % tarfile.BLOCKSIZE
