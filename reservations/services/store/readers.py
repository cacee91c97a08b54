"""Reading contents. For as long as a reader is open, no pack that it has been told of is deleted."""

import io
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import IO, TYPE_CHECKING, NamedTuple, Self

from django.db import DatabaseError
from django.db.models import QuerySet
from django.utils import timezone

from gputide.core import bundles, streams
from reservations.models import Content, Extent, ReadLease
from reservations.services.base import disk_reserve
from reservations.services.base.errors import Conflict, Unavailable
from reservations.services.store import packs

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

logger = logging.getLogger(__name__)

_LIFETIME = timedelta(minutes=10)
_RENEW_AFTER_SECONDS = 60
_MAX_OPEN_PACKS = 4


class ByteRange(NamedTuple):
    """A stretch of a pack."""

    pack: str
    offset: int
    size_bytes: int


class Lost(Conflict):
    """The storage no longer has bytes that the database says it has."""

    def __init__(self) -> None:
        message = "The server has lost a stored file. An admin finds out which with `gputide admin check-files`."
        super().__init__("file_lost", message)


class Reader:
    """Open a reader before looking up any row that says what to read. With no user, it may read everyone's contents."""

    def __init__(self, user_id: int | None, lifetime: timedelta = _LIFETIME) -> None:
        disk_reserve.release_ballast_if_full()  # People download their files in order to make room.
        self._user_id = user_id
        self._lifetime = lifetime
        self._lease = ReadLease.objects.create(user_id=user_id, expires_at=timezone.now() + lifetime)
        self._renewed_at = time.monotonic()
        self._open_packs: dict[str, IO[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._open_packs:
            _, file = self._open_packs.popitem()
            file.close()
        with suppress(DatabaseError, Unavailable):  # The lease then expires, and a worker deletes the packs.
            ReadLease.objects.filter(pk=self._lease.pk).delete()
            if self._user_id:
                packs.delete_retired(self._user_id)

    def renew_if_due(self) -> None:
        if time.monotonic() < self._renewed_at + _RENEW_AFTER_SECONDS:
            return
        self._renewed_at = time.monotonic()
        with suppress(DatabaseError):
            ReadLease.objects.filter(pk=self._lease.pk).update(expires_at=timezone.now() + self._lifetime)

    def locate(self, contents: QuerySet[Content]) -> dict[str, list[ByteRange]]:
        """Return where each of these contents is, by its hash."""
        columns = ("sha256", "extents__pack", "extents__offset", "extents__size_bytes")
        ranges_by_hash: dict[str, list[ByteRange]] = {}
        for sha256, pack, offset, size_bytes in contents.order_by("extents__position").values_list(*columns).iterator():
            ranges = ranges_by_hash.setdefault(sha256, [])
            if pack:  # An empty content has no extents.
                ranges.append(ByteRange(pack, offset, size_bytes))
        return ranges_by_hash

    def locate_hashes(self, hashes: Iterable[str]) -> dict[str, list[ByteRange]]:
        return self.locate(Content.objects.filter(user=self._user_id, sha256__in=set(hashes)))

    def locate_hash(self, sha256: str) -> list[ByteRange]:
        ranges = self.locate_hashes([sha256]).get(sha256)
        if ranges is None:
            raise Unavailable("file_replaced", "The file has just been replaced or deleted. Try again.")
        return ranges

    def locate_extents(self, extents: QuerySet[Extent]) -> list[ByteRange]:
        rows = extents.order_by("position").values_list("pack", "offset", "size_bytes")
        return [ByteRange(*values) for values in rows]

    def read_whole(self, sha256: str) -> bytes:
        return b"".join(self.read(self.locate_hash(sha256)))

    def read(self, ranges: Sequence[ByteRange], start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Yield the bytes of one content from `start` up to `end`, in blocks."""
        position = 0
        for pack, offset, size_bytes in ranges:
            first = max(0, start - position)
            last = size_bytes if end is None else min(size_bytes, end - position)
            for block_start in range(first, last, streams.BLOCK_BYTES):
                yield self._read_block(pack, offset + block_start, min(streams.BLOCK_BYTES, last - block_start))
            position += size_bytes

    def open(self, sha256: str) -> IO[bytes]:
        """Return a content as a file in which one can seek."""
        return io.BufferedReader(_ContentFile(self, self.locate_hash(sha256)), streams.BLOCK_BYTES)

    def bundle(self, ranges_by_hash: dict[str, list[ByteRange]], offset: int = 0) -> Iterator[bytes]:
        """Yield a bundle, in the order of the packs. A content that is lost is left out, or is the bundle's end."""
        for sha256, ranges in sorted(ranges_by_hash.items(), key=lambda item: item[1]):
            blocks = self.read(ranges, offset)
            try:
                first_block = next(blocks, b"")
            except Lost:
                continue
            yield bundles.header(sha256, max(0, size_of(ranges) - offset)) + first_block
            try:
                yield from blocks
            except Lost:
                return

    def _read_block(self, pack: str, offset: int, size_bytes: int) -> bytes:
        self.renew_if_due()
        block = b""
        with suppress(FileNotFoundError):
            file = self._open_pack(pack)
            file.seek(offset)
            block = file.read(size_bytes)
        if len(block) < size_bytes:
            logger.error("The stored file %s is missing or cut short.", pack)
            raise Lost
        return block

    def _open_pack(self, name: str) -> IO[bytes]:
        """The packs that were used last stay open, since a folder's files may alternate between a few of them."""
        file = self._open_packs.pop(name, None) or packs.open_pack(name)
        self._open_packs[name] = file
        if len(self._open_packs) > _MAX_OPEN_PACKS:
            longest_unused = next(iter(self._open_packs))
            self._open_packs.pop(longest_unused).close()
        return file


def size_of(ranges: Iterable[ByteRange]) -> int:
    return sum(byte_range.size_bytes for byte_range in ranges)


class Download:
    """The body of a reply, which has a reader of its own. Django closes it when the reply has been sent."""

    def __init__(self, user_id: int, prepare: Callable[[Reader], Iterable[bytes]]) -> None:
        """`prepare` looks up what is to be sent, and returns the parts, which are read only as they are needed."""
        self._reader = Reader(user_id)
        try:
            self._blocks = streams.in_blocks(prepare(self._reader))
        except BaseException:
            self.close()
            raise

    def __iter__(self) -> Iterator[bytes]:
        return self._blocks

    def close(self) -> None:
        self._reader.close()


def download(user_id: int, sha256: str, start: int = 0, end: int | None = None) -> Download:
    return Download(user_id, lambda reader: reader.read(reader.locate_hash(sha256), start, end))


def download_bundle(user_id: int, contents: QuerySet[Content], offset: int = 0) -> Download:
    return Download(user_id, lambda reader: reader.bundle(reader.locate(contents), offset))


class _ContentFile(io.RawIOBase):
    def __init__(self, reader: Reader, ranges: list[ByteRange]) -> None:
        self._reader = reader
        self._ranges = ranges
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: size_of(self._ranges)}
        if origins[whence] + offset < 0:
            raise OSError("That is before the beginning of the file.")
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        target = memoryview(buffer)
        block = next(self._reader.read(self._ranges, self._position, self._position + len(target)), b"")
        target[: len(block)] = block
        self._position += len(block)
        return len(block)
