"""Hashing files."""

import hashlib
from io import BufferedReader
from typing import IO, cast


def sha256(file: IO[bytes]) -> str:
    """Return the hex digest of a whole file, and leave the file positioned at its beginning."""
    file.seek(0)
    digest = hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
    file.seek(0)
    return digest
