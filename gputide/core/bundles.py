"""A bundle carries many contents in one request or reply. Each is its hash, its length, and then that many bytes."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from gputide.core.streams import blocks_of

T = TypeVar("T")

MAX_CONTENTS = 500
"""The most contents that one request may ask for."""
MAX_SMALL_BYTES = 2**20
"""A larger content is not sent to the server in a bundle, but by itself and in chunks."""
MAX_REQUEST_BYTES = 8 * 2**20
"""The most that a bundle for the server, or a chunk, may have."""

_HEADER = struct.Struct(">32sQ")
HEADER_BYTES = _HEADER.size


class Source(NamedTuple):
    """A content, and where its bytes are."""

    sha256: str
    size_bytes: int
    origin: bytes | str
    """The bytes themselves, or the path of a file that begins with them."""

    def read(self, offset: int, most_bytes: int) -> bytes:
        """Raise OSError if the file has gone, or has become shorter."""
        wanted_bytes = min(most_bytes, self.size_bytes - offset)
        if isinstance(self.origin, bytes):
            return self.origin[offset : offset + wanted_bytes]
        with Path(self.origin).open("rb") as file:
            file.seek(offset)
            data = file.read(wanted_bytes)
        if len(data) < wanted_bytes:
            raise OSError("It has become shorter.")
        return data


def header(sha256: str, size_bytes: int) -> bytes:
    return _HEADER.pack(bytes.fromhex(sha256), size_bytes)


def read(bundle: IO[bytes]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield the hash and the blocks of each content. The receiver checks the hash, which also shows a cut."""
    while len(header_bytes := bundle.read(HEADER_BYTES)) == HEADER_BYTES:
        digest, size_bytes = _HEADER.unpack(header_bytes)
        blocks = blocks_of(bundle, size_bytes)
        yield digest.hex(), blocks
        for _unread_block in blocks:
            pass


def in_groups(sized_items: Iterable[tuple[T, int]], *, max_bytes: int) -> Iterator[list[T]]:
    """Group items into what one bundle can hold. An item that is larger than `max_bytes` gets a group of its own."""
    group: list[T] = []
    group_bytes = 0
    for item, size_bytes in sized_items:
        bytes_in_bundle = HEADER_BYTES + size_bytes
        if group and (len(group) == MAX_CONTENTS or group_bytes + bytes_in_bundle > max_bytes):
            yield group
            group = []
            group_bytes = 0
        group.append(item)
        group_bytes += bytes_in_bundle
    if group:
        yield group
