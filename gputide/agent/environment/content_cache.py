"""The contents that a host keeps for each user, so that only what has changed travels for their next task.

Nothing here is synced to disk, and no content is trusted: each is checked against its hash whenever it is used.
"""

import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO
from weakref import WeakValueDictionary

from gputide.agent.environment.caches import Caches
from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder
from gputide.core import hashes
from gputide.core.protocol import MAX_REPORTED_CACHES
from gputide.core.streams import BLOCK_BYTES
from gputide.core.units import DAY

KEEP_UNUSED_SECONDS = 7 * DAY

_PREFIX = "contents-"
_SHARE_OF_BUDGET_FOR_A_USER = 0.5
# The files are on the disk twice while they are in use, and other tasks need room too.
_FREE_BYTES_FOR_EACH_CACHED_BYTE = 4


class ContentCache:
    """A folder of files that are named by their hashes."""

    def __init__(self, path: Path) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self._path = path

    def has(self, sha256: str) -> bool:
        return (self._path / sha256).exists()

    def begun_bytes(self, sha256: str) -> int:
        """Return how much of a content a broken transfer has left."""
        begun = self._begun_path(sha256)
        return begun.stat().st_size if begun.exists() else 0

    def add(self, sha256: str, blocks: Iterable[bytes]) -> None:
        """Store a content, unless it has another hash."""
        draft = self._path / f"{secrets.token_hex(8)}.draft"
        try:
            with draft.open("xb") as file:
                found_hash = hashes.write_and_hash(blocks, file)
            if found_hash == sha256:
                draft.replace(self._path / sha256)
        finally:
            draft.unlink(missing_ok=True)

    def add_rest(self, sha256: str, blocks: Iterable[bytes]) -> None:
        """Do the same with the bytes that follow `begun_bytes`. If `blocks` raises, what has arrived is kept."""
        begun = self._begun_path(sha256)
        with begun.open("a+b") as file:
            file.writelines(blocks)
            is_right = hashes.sha256(file) == sha256
        if is_right:
            begun.replace(self._path / sha256)
        else:
            begun.unlink()

    def take_over(self, sha256: str, path: Path) -> None:
        """Move a file into the cache, if that can be done."""
        with suppress(OSError):
            path.chmod(0o600)
            path.replace(self._path / sha256)
            os.utime(self._path / sha256)

    def copy(self, sha256: str, target: Path) -> bool:
        """Create `target` with a content. Return False, and create nothing, if the cache lacks a good copy."""
        source = self._open(sha256)
        if source is None:
            return False
        with source, target.open("xb") as file:
            found_hash = hashes.write_and_hash(iter(partial(source.read, BLOCK_BYTES), b""), file)
        if found_hash != sha256:
            target.unlink()
            (self._path / sha256).unlink(missing_ok=True)
        return found_hash == sha256

    def open_checked(self, sha256: str) -> IO[bytes] | None:
        """Return None if the cache lacks a good copy."""
        file = self._open(sha256)
        if file is None or hashes.sha256(file) == sha256:
            return file
        file.close()
        (self._path / sha256).unlink(missing_ok=True)
        return None

    def _open(self, sha256: str) -> IO[bytes] | None:
        """A file's time says when it was last used."""
        try:
            os.utime(self._path / sha256)
            return (self._path / sha256).open("rb")
        except FileNotFoundError:
            return None

    def _begun_path(self, sha256: str) -> Path:
        return self._path / f"{sha256}.begun"


class ContentCaches:
    """All users' caches. Each is an entry of the host's cache, and may take half of the owner's budget."""

    def __init__(self, caches: Caches) -> None:
        self._caches = caches
        self._most_bytes_for_a_user = caches.budget_kib * 1024 * _SHARE_OF_BUDGET_FOR_A_USER
        self._fetch_locks: WeakValueDictionary[tuple[str, str], threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def report(self) -> list[str]:
        cache_ids = [name.removeprefix(_PREFIX) for name in self._caches.names() if name.startswith(_PREFIX)]
        return sorted(cache_ids)[:MAX_REPORTED_CACHES]

    def delete(self, cache_ids: Iterable[str]) -> None:
        self._caches.delete([_PREFIX + cache_id for cache_id in cache_ids])

    def has_room_for(self, folder: AttemptFolder, size_bytes: int) -> bool:
        free_bytes = shutil.disk_usage(folder.path).free
        return size_bytes <= min(self._most_bytes_for_a_user, free_bytes / _FREE_BYTES_FOR_EACH_CACHED_BYTE)

    def use(self, folder: AttemptFolder, cache_id: str) -> ContentCache:
        return ContentCache(self._caches.use_entry(folder, _PREFIX + cache_id))

    @contextmanager
    def for_files(self, folder: AttemptFolder, cache_id: str, size_bytes: int, scratch: Path) -> Iterator[ContentCache]:
        """Yield the user's cache. Files that it has no room for go through the folder `scratch` instead."""
        if self.has_room_for(folder, size_bytes):
            yield self.use(folder, cache_id)
        else:
            yield ContentCache(scratch)
            folders.remove_tree(scratch)

    def fetch_lock(self, cache_id: str, sha256: str) -> threading.Lock:
        """The tasks of an array all want the same contents at once, and only one of them should fetch each."""
        with self._lock:
            return self._fetch_locks.setdefault((cache_id, sha256), threading.Lock())

    def forget_unused(self, cache_ids: Iterable[str]) -> None:
        """Delete the contents that were used longest ago, until each cache has only recent ones and fits its share."""
        for cache_id in cache_ids:
            with suppress(OSError):  # The cache has been deleted meanwhile.
                self._forget_unused_in(self._caches.path_of(_PREFIX + cache_id))

    def _forget_unused_in(self, cache: Path) -> None:
        files = []
        with os.scandir(cache) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    info = entry.stat()
                    files.append((info.st_mtime, info.st_size, entry.name))
        kept_bytes = 0
        for used_at, size_bytes, name in sorted(files, reverse=True):
            kept_bytes += size_bytes
            if kept_bytes > self._most_bytes_for_a_user or used_at < time.time() - KEEP_UNUSED_SECONDS:
                (cache / name).unlink(missing_ok=True)
