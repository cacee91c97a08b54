"""Hashing files."""

import hashlib
from collections.abc import Iterable
from io import BufferedReader
from typing import IO, cast

from gputide.core.streams import blocks_of


def sha256(file: IO[bytes]) -> str:
    """Return the hex digest of a whole file, and leave the file positioned at its beginning."""
    file.seek(0)
    digest = hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
    file.seek(0)
    return digest


def sha256_of_blocks(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def sha256_of_beginning(file: IO[bytes], size_bytes: int) -> str:
    """Hash only so much of a file, which may be growing."""
    return sha256_of_blocks(blocks_of(file, size_bytes))


def write_and_hash(blocks: Iterable[bytes], file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
        file.write(block)
    return digest.hexdigest()
