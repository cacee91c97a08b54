"""Writing entries as a tar, for downloads and for older agents. The same entries always give the same bytes."""

import tarfile
from collections.abc import Iterable, Iterator

from gputide.core.manifests import Entry, usual_mode
from reservations.services.store.readers import ByteRange, Reader

DELETION_HEADERS = {"GPUTIDE.deleted": "1"}
"""An empty file with these headers says that the task has deleted the file of that name."""

_END = bytes(2 * tarfile.BLOCKSIZE)

LocatedEntry = tuple[Entry, list[ByteRange]]


def size_bytes(entries: Iterable[Entry]) -> int:
    return sum(len(_header(entry)) + entry.size_bytes + _padding_bytes(entry) for entry in entries) + len(_END)


def write(reader: Reader, entries: Iterable[LocatedEntry], start: int = 0) -> Iterator[bytes]:
    """Yield the tar in parts, from `start` on. No content before that is read."""
    position = 0
    for entry, ranges in entries:
        header = _header(entry)
        yield header[max(0, start - position) :]
        position += len(header)
        yield from reader.read(ranges, max(0, start - position))
        position += entry.size_bytes
        padding = bytes(_padding_bytes(entry))
        yield padding[max(0, start - position) :]
        position += len(padding)
    yield _END[max(0, start - position) :]


def _header(entry: Entry) -> bytes:
    info = tarfile.TarInfo(entry.path)
    info.size = entry.size_bytes
    info.mode = entry.permissions
    info.mtime = entry.modified_at
    if entry.kind == "folder":
        info.type = tarfile.DIRTYPE
        info.mode = usual_mode(executable=True)
    elif entry.kind == "link":
        info.type = tarfile.SYMTYPE
        info.linkname = entry.target
    elif entry.kind == "deleted":
        info.pax_headers = DELETION_HEADERS
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")


def _padding_bytes(entry: Entry) -> int:
    return -entry.size_bytes % tarfile.BLOCKSIZE
