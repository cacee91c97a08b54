"""What a host keeps for a user between tasks: built environments and downloaded models. Users share nothing."""

import hashlib
import os
import threading
import time
from pathlib import Path

from gputide.agent import disk
from gputide.agent.disk import AttemptFolder

_TRIM_EVERY_SECONDS = 60


class Caches:
    def __init__(self, state_dir: Path, budget_mib: int) -> None:
        self._state_dir, self._root, self._budget_kib = state_dir, state_dir / "cache", budget_mib * 1024
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._lock, self._next_trim = threading.Lock(), 0.0

    def entry(self, folder: AttemptFolder, user_id: str, *key: str) -> Path:
        """The place for `key`, which may not exist yet. It is not deleted while the attempt's folder is there."""
        path = self._root / hashlib.sha256("\0".join([user_id, *key]).encode()).hexdigest()[:32]
        with self._lock:
            (folder.path / f"uses-{path.name}").touch()
            if path.exists():
                os.utime(path)
        return path

    def trim(self, *, at_once: bool = False) -> None:
        """Delete what was used longest ago, until the rest is within the owner's budget."""
        if not at_once and time.monotonic() < self._next_trim:
            return
        self._next_trim = time.monotonic() + _TRIM_EVERY_SECONDS
        sizes = {path: disk.size_kib(path) for path in self._root.iterdir()}
        excess = sum(sizes.values()) - self._budget_kib
        with self._lock:
            used = {marker.name.removeprefix("uses-") for marker in self._state_dir.glob("attempts/*/uses-*")}
            spare = [path for path in sizes if path.name not in used and path.exists()]
            for path in sorted(spare, key=lambda path: path.stat().st_mtime):
                if excess > 0:
                    # Renamed first, so that a crash in mid-deletion leaves no half environment under a real name.
                    disk.remove_tree(path.rename(path.with_suffix(f".{time.time_ns()}")))
                    excess -= sizes[path]
