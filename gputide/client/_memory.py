"""What the client remembers of a local folder, so that it need not read or judge unchanged files again."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from platformdirs import user_cache_path

from gputide.core import hashes

# Some file systems keep times only to two seconds, so a file that is newer than this could change again unnoticed.
_SETTLING_SECONDS = 2


class KnownFile(Struct, array_like=True, gc=False):
    version: int
    sha256: str


class KnownFolder(Struct, array_like=True, gc=False):
    rules: str
    """A digest of the ignore rules that applied in the folder."""
    admitted_names: str
    """The files in it that those rules let through, with slashes between them."""


def version_of(info: os.stat_result) -> int:
    """Return a number that changes with a file. No program can set the time of its last change of status."""
    return hash((info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino))


class Memory(Struct):
    root: str
    files: dict[str, KnownFile] = {}
    folders: dict[str, KnownFolder] = {}

    @classmethod
    def load(cls, root: Path) -> Self:
        """Return an empty memory if none can be read. That only costs time."""
        try:
            return msgspec.msgpack.decode(_memory_path(root).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls(str(root))

    def save(self) -> None:
        path = _memory_path(Path(self.root))
        draft = path.with_name(secrets.token_hex(8))
        with suppress(OSError, UnicodeError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(msgspec.msgpack.encode(self))
            draft.replace(path)

    def forget_all_but(self, names: Iterable[str]) -> None:
        self.files = {name: self.files[name] for name in names if name in self.files}

    def recall(self, name: str, version: int) -> str | None:
        known = self.files.get(name)
        return known.sha256 if known and known.version == version else None

    def read(self, name: str) -> tuple[str, int]:
        """Read a file, and return its hash and its size."""
        with Path(self.root, name).open("rb") as file:
            info = os.fstat(file.fileno())
            sha256 = hashes.sha256_of_beginning(file, info.st_size)
        if max(info.st_mtime, info.st_ctime) < time.time() - _SETTLING_SECONDS:
            self.files[name] = KnownFile(version_of(info), sha256)
        else:
            self.files.pop(name, None)
        return sha256, info.st_size


def _memory_path(root: Path) -> Path:
    return user_cache_path("gputide") / "folders" / hashlib.sha256(os.fsencode(root)).hexdigest()
