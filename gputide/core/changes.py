"""What a task has changed in its folder, as one tar: new and changed files, and an empty entry for each deleted one."""

import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from gputide.core.paths import inside

HALF_WRITTEN = "gputide-half-written"
"""The folder of results for files that were being written at a stop. It is not given to the next attempt."""

_DELETED = {"GPUTIDE.deleted": "1"}


class Entry(NamedTuple):
    header: bytes
    size_bytes: int
    content: Callable[[], Iterable[bytes]]


def header(name: str, size_bytes: int, executable: bool, modified_at: float) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.mtime = size_bytes, 0o755 if executable else 0o644, modified_at
    return info.tobuf()


def deletion(name: str) -> Entry:
    info = tarfile.TarInfo(name)
    info.pax_headers = _DELETED
    return Entry(info.tobuf(), 0, tuple)


def is_deletion(info: tarfile.TarInfo) -> bool:
    return _DELETED.items() <= info.pax_headers.items()


def size_bytes(entries: Iterable[Entry]) -> int:
    return sum(len(e.header) + e.size_bytes + _padding(e.size_bytes) for e in entries) + 2 * tarfile.BLOCKSIZE


def tar(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Made while it is sent."""
    for entry in entries:
        yield entry.header
        yield from entry.content()
        yield bytes(_padding(entry.size_bytes))
    yield bytes(2 * tarfile.BLOCKSIZE)


def in_blocks(parts: Iterable[bytes], least_bytes: int = 256 * 1024) -> Iterator[bytes]:
    """Joined, since sending each of many small files' parts by itself costs far more than its bytes."""
    block = bytearray()
    for part in parts:
        block += part
        if len(block) >= least_bytes:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def apply(archive: IO[bytes], folder: Path) -> None:
    """Make the same changes in `folder`, in which nothing may be running."""
    with tarfile.open(fileobj=archive, mode="r:") as entries:
        for info in entries:
            if is_deletion(info):
                if (target := inside(folder, info.name)).is_symlink() or target.is_file():
                    target.unlink()
            elif source := entries.extractfile(info):
                target = _make_way(folder, info.name)
                with source, target.open("xb") as file:
                    shutil.copyfileobj(source, file)
                target.chmod(stat.S_IMODE(info.mode) & 0o755)
                os.utime(target, (info.mtime, info.mtime))


def _make_way(folder: Path, name: str) -> Path:
    """The task may have put a folder where a file or a link was, or a file where a folder was."""
    target = folder
    for part in Path(name).parts[:-1]:
        target = inside(folder, str(target.relative_to(folder) / part))
        if target.is_symlink() or target.is_file():
            target.unlink()
        target.mkdir(exist_ok=True)
    target = inside(folder, name)
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    return target


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE
