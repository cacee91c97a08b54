"""Turning a series of byte strings into larger blocks, or into a file."""

import io
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 256 * 1024


def in_blocks(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Join small parts into blocks. Sending a small part by itself costs far more than its bytes do."""
    block = bytearray()
    for part in parts:
        block += part
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def blocks_of(file: IO[bytes], size_bytes: int) -> Iterator[bytes]:
    """Yield the next `size_bytes` of a file, or fewer if it ends before that."""
    while size_bytes > 0:
        block = file.read(min(BLOCK_BYTES, size_bytes))
        if not block:
            return
        size_bytes -= len(block)
        yield block


def as_file(parts: Iterable[bytes]) -> IO[bytes]:
    """Return a file that reads through the parts once."""
    return io.BufferedReader(_PartsFile(parts), BLOCK_BYTES)


class _PartsFile(io.RawIOBase):
    def __init__(self, parts: Iterable[bytes]) -> None:
        self._parts = (part for part in parts if part)
        self._unread = memoryview(b"")
        self._position = 0

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._parts, b""))
        target = memoryview(buffer)
        count = min(len(target), len(self._unread))
        target[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        self._position += count
        return count
