"""Uploading in chunks. Content is read twice, for its hash and to be sent, and is never copied or held whole."""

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
"""It is told what is being done, and how many of how many bytes."""

_READ_BYTES, _CHUNK_BYTES = 2**20, 8 * 2**20
_PATIENCE_SECONDS, _RETRY_SECONDS = 300, 1


class _File(NamedTuple):
    path: Path
    size_bytes: int
    name: str = ""


@dataclass(frozen=True)
class Content:
    parts: list[bytes | _File]

    @classmethod
    def of_file(cls, path: Path) -> "Content":
        return cls([_File(path, path.stat().st_size)])

    @classmethod
    def of_folder(cls, selection: Selection) -> "Content":
        """A tar with no times or owners, so that an unchanged folder is the same upload again."""
        parts: list[bytes | _File] = []
        for name in selection.names:
            path, info = selection.root / name, tarfile.TarInfo(name)
            if path.is_symlink():
                info.type, info.linkname = tarfile.SYMTYPE, os.path.relpath(path.resolve(), path.parent.resolve())
            elif path.is_dir():
                info.type, info.mode = tarfile.DIRTYPE, 0o755
            else:
                status = path.stat()
                info.size, info.mode = status.st_size, status.st_mode & 0o777
            parts.append(info.tobuf())
            if info.isfile():
                parts += [_File(path, info.size, name), bytes(-info.size % tarfile.BLOCKSIZE)]
        return cls([*parts, bytes(2 * tarfile.BLOCKSIZE)])

    @property
    def size_bytes(self) -> int:
        return sum(map(_size, self.parts))

    def read(self, offset: int = 0, hashes: dict[str, str] | None = None) -> Iterator[bytes]:
        """`hashes` is filled with those of its files."""
        for part in self.parts:
            skipped, offset = offset, max(0, offset - _size(part))
            if isinstance(part, bytes):
                yield part[skipped:]
            elif not offset:
                yield from _read(part, skipped, hashes)


def _size(part: bytes | _File) -> int:
    return len(part) if isinstance(part, bytes) else part.size_bytes


def _read(part: _File, position: int, hashes: dict[str, str] | None) -> Iterator[bytes]:
    digest = hashlib.sha256()
    with part.path.open("rb") as file:
        file.seek(position)
        while position < part.size_bytes:
            if not (data := file.read(min(_READ_BYTES, part.size_bytes - position))):
                raise InputError(f"{part.path} changed while it was being sent. Try again.")
            position += len(data)
            if hashes is not None:
                digest.update(data)
            yield data
    if hashes is not None:
        hashes[part.name] = digest.hexdigest()


def send(api: Api, content: Content, on_progress: OnProgress, hashes: dict[str, str] | None = None) -> Upload:
    """Only what the server lacks is sent, so this goes on after a dropped connection, and after a restart too."""
    size_bytes, digest, done = content.size_bytes, hashlib.sha256(), 0
    for block in in_blocks(content.read(0, hashes)):
        digest.update(block)
        on_progress("Reading", done := done + len(block), size_bytes)
    announcement = {"sha256": digest.hexdigest(), "size_bytes": size_bytes}
    upload, give_up = api.post("uploads/", announcement), 0.0
    while upload["received_bytes"] < size_bytes:
        try:
            upload = api.post("uploads/", announcement)
            for chunk in filter(None, in_blocks(content.read(offset := upload["received_bytes"]), _CHUNK_BYTES)):
                upload = api.put_bytes(f"uploads/{upload['id']}/", chunk, offset=offset)
                on_progress("Sending", offset := offset + len(chunk), size_bytes)
                give_up = 0
        except (Unreachable, Rejected) as error:
            if isinstance(error, Rejected) and error.code not in ("upload_busy", "wrong_offset"):
                raise
            give_up = give_up or time.monotonic() + _PATIENCE_SECONDS
            if time.monotonic() > give_up:
                raise Unreachable(f"{error} What has arrived is kept for a day, so try again.") from None
            time.sleep(_RETRY_SECONDS)
    return cast(Upload, upload)
