"""What a host keeps for a user between tasks: built environments and downloaded models. Users share nothing."""

import hashlib
import os
import threading
import time
from pathlib import Path

from gputide.agent import disk
from gputide.agent.disk import AttemptFolder

FOLDER_NAME = "gputide-cache"


class Caches:
    def __init__(self, state_dir: Path, budget_mib: int) -> None:
        self._state_dir, self._root, self._budget_kib = state_dir, state_dir / FOLDER_NAME, budget_mib * 1024
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._lock = threading.Lock()
        self._fixed_sizes: dict[Path, int] = {}

    def entry(self, folder: AttemptFolder, user_id: str, kind: str, *key: str) -> Path:
        """The place for `key`, which may not exist yet. It is not deleted while the attempt's folder is there."""
        digest = hashlib.sha256("\0".join([user_id, *key]).encode()).hexdigest()
        path = self._root / f"{kind}-{digest[:32]}"
        with self._lock:
            (folder.path / f"uses-{path.name}").touch()
            if path.exists():
                os.utime(path)
        return path

    def trim(self) -> None:
        """Delete what was used longest ago, until the rest is within the owner's budget."""
        sizes = {path: self._fixed_sizes.get(path) or disk.size_kib(path) for path in self._root.iterdir()}
        # A built environment never changes, and has too many files to measure again and again.
        self._fixed_sizes = {path: size for path, size in sizes.items() if path.name.startswith("packages-")}
        excess = sum(sizes.values()) - self._budget_kib
        with self._lock:
            used = {marker.name.removeprefix("uses-") for marker in self._state_dir.glob("attempts/*/uses-*")}
            spare = [path for path in sizes if path.name not in used and path.exists()]
            for path in sorted(spare, key=lambda path: path.stat().st_mtime):
                if excess > 0:
                    # Renamed first, so that a crash in mid-deletion leaves no half environment under a real name.
                    disk.remove_tree(path.rename(path.with_suffix(f".{time.time_ns()}")))
                    excess -= sizes[path]


class DiskUse:
    """What an attempt has written: its box, and what its user's models have grown by since it was first measured."""

    def __init__(self, folder: AttemptFolder, limit_mib: int | None) -> None:
        self._folder, self._limit_mib, self._next_look = folder, limit_mib, 0.0

    def is_over_the_limit(self) -> bool:
        began = time.monotonic()
        if self._limit_mib is None or began < self._next_look:
            return False
        used_kib = disk.size_kib(self._folder.box) + self._models_growth_kib()
        # Measuring many files is slow, so it is given a twentieth of the time at most.
        self._next_look = began + max(1, 20 * (time.monotonic() - began))
        return used_kib > self._limit_mib * 1024

    def _models_growth_kib(self) -> int:
        root = self._folder.path.parent.with_name(FOLDER_NAME)
        markers = self._folder.path.glob("uses-models-*")
        size = sum(disk.size_kib(root / marker.name.removeprefix("uses-")) for marker in markers)
        if (before := disk.read(self._folder.models_file, int)) is None:
            disk.write(self._folder.models_file, before := size, durable=False)
        return max(0, size - before)
