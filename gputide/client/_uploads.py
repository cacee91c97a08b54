"""Uploading in chunks.

The content is read twice, once to hash it and once to send it. It is never copied, nor held in memory as a whole.
"""

import hashlib
import os
import tarfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from gputide.client._api import Api
from gputide.client._folder import Selection
from gputide.client._types import Upload
from gputide.core.changes import in_blocks
from gputide.core.errors import InputError
from gputide.core.http import Rejected, Unreachable

OnProgress = Callable[[str, int, int], None]
"""A function that is called with the activity, the bytes that are done, and the total bytes."""

_READ_BYTES = 2**20
_CHUNK_BYTES = 8 * 2**20
_RETRY_SECONDS = 1
_GIVE_UP_AFTER_SECONDS = 300
_RETRYABLE_CODES = ("upload_busy", "wrong_offset")
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class _FilePart(NamedTuple):
    path: Path
    size_bytes: int
    name: str = ""


@dataclass(frozen=True)
class Content:
    """The bytes of an upload, as a series of parts that are either in memory or in a file."""

    parts: list[bytes | _FilePart]

    @classmethod
    def of_file(cls, path: Path) -> "Content":
        return cls([_FilePart(path, path.stat().st_size)])

    @classmethod
    def of_folder(cls, selection: Selection) -> "Content":
        """Return the selected files as a tar."""
        parts: list[bytes | _FilePart] = []
        for name in selection.names:
            path = selection.root / name
            header = _tar_header(path, name)
            parts.append(header.tobuf())
            if header.isfile():
                padding = bytes(-header.size % tarfile.BLOCKSIZE)
                parts += [_FilePart(path, header.size, name), padding]
        return cls([*parts, _END_OF_TAR])

    @property
    def size_bytes(self) -> int:
        return sum(_part_size(part) for part in self.parts)

    def read(self, offset: int = 0, *, file_hashes: dict[str, str] | None = None) -> Iterator[bytes]:
        """Yield the content from `offset` on. If `file_hashes` is given, put each file's SHA-256 into it."""
        bytes_to_skip = offset
        for part in self.parts:
            part_size = _part_size(part)
            if bytes_to_skip > part_size:
                bytes_to_skip -= part_size
                continue
            if isinstance(part, bytes):
                yield part[bytes_to_skip:]
            else:
                yield from _read_file(part, bytes_to_skip, file_hashes)
            bytes_to_skip = 0


def _tar_header(path: Path, name: str) -> tarfile.TarInfo:
    """Return a header with no time or owner, so that an unchanged folder gives the same upload again."""
    header = tarfile.TarInfo(name)
    if path.is_symlink():
        header.type = tarfile.SYMTYPE
        header.linkname = os.path.relpath(path.resolve(), path.parent.resolve())
    elif path.is_dir():
        header.type = tarfile.DIRTYPE
        header.mode = 0o755
    else:
        status = path.stat()
        header.size = status.st_size
        header.mode = status.st_mode & 0o777
    return header


def _part_size(part: bytes | _FilePart) -> int:
    return len(part) if isinstance(part, bytes) else part.size_bytes


def _read_file(part: _FilePart, position: int, file_hashes: dict[str, str] | None) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with part.path.open("rb") as file:
        file.seek(position)
        while position < part.size_bytes:
            data = file.read(min(_READ_BYTES, part.size_bytes - position))
            if not data:
                raise InputError(f"{part.path} changed while it was being sent. Try again.")
            position += len(data)
            if file_hashes is not None:
                digest.update(data)
            yield data
    if file_hashes is not None:
        file_hashes[part.name] = digest.hexdigest()


def upload_content(
    api: Api, content: Content, on_progress: OnProgress, *, file_hashes: dict[str, str] | None = None
) -> Upload:
    """Send the part of the content that the server lacks.

    An upload therefore goes on where it stopped, both after a dropped connection and in a later run of the program.
    """
    size_bytes = content.size_bytes
    announcement = {"sha256": _hash_content(content, on_progress, file_hashes), "size_bytes": size_bytes}
    # The server answers an announcement with how much of that content it has.
    upload = api.post("uploads/", announcement)
    is_offset_known = True
    give_up_at = None
    while upload["received_bytes"] < size_bytes:
        try:
            if not is_offset_known:
                upload = api.post("uploads/", announcement)
            is_offset_known = False
            offset = upload["received_bytes"]
            for chunk in in_blocks(content.read(offset), _CHUNK_BYTES):
                if not chunk:
                    continue
                upload = api.put_bytes(f"uploads/{upload['id']}/", chunk, offset=offset)
                offset += len(chunk)
                on_progress("Sending", offset, size_bytes)
                give_up_at = None
        except (Unreachable, Rejected) as error:
            if isinstance(error, Rejected) and error.code not in _RETRYABLE_CODES:
                raise
            if give_up_at is None:
                give_up_at = time.monotonic() + _GIVE_UP_AFTER_SECONDS
            elif time.monotonic() > give_up_at:
                raise Unreachable(f"{error} What has arrived is kept for a day, so try again.") from None
            time.sleep(_RETRY_SECONDS)
    return cast(Upload, upload)


def _hash_content(content: Content, on_progress: OnProgress, file_hashes: dict[str, str] | None) -> str:
    digest = hashlib.sha256()
    total_bytes = content.size_bytes
    done_bytes = 0
    for block in in_blocks(content.read(file_hashes=file_hashes)):
        digest.update(block)
        done_bytes += len(block)
        on_progress("Reading", done_bytes, total_bytes)
    return digest.hexdigest()
