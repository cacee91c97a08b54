"""What a host keeps for a user between tasks: built environments, downloaded models, contents and data sets.

Users share nothing, except a data set that its owner has shared. An attempt marks each entry that it uses with a file
in its own folder, so the entry is safe from deletion for as long as that folder exists.
"""

import glob
import hashlib
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder

FOLDER_NAME = "gputide-cache"
USE_MARKER_PREFIX = "uses-"
_DELETION_PREFIX = "doomed-"
# These entries never change, and have too many files to measure again and again.
_FIXED_SIZE_PREFIXES = ("packages-", "data-")
_DIGEST_CHARACTERS = 32


class Caches:
    def __init__(self, state_dir: Path, budget_mib: int) -> None:
        self._state_dir = state_dir
        self._root = state_dir / FOLDER_NAME
        self.budget_kib = budget_mib * 1024
        self._root.mkdir(mode=0o700, exist_ok=True)
        _remove_trees(self._root.glob(f"{_DELETION_PREFIX}*"))
        self._lock = threading.Lock()
        self._fixed_sizes_kib: dict[Path, int] = {}

    def use_user_entry(self, folder: AttemptFolder, user_id: str, kind: str, *key: str) -> Path:
        """Like `use_entry`, for the entry that belongs to one user and one key."""
        digest = hashlib.sha256("\0".join([user_id, *key]).encode()).hexdigest()
        return self.use_entry(folder, f"{kind}-{digest[:_DIGEST_CHARACTERS]}")

    def use_entry(self, folder: AttemptFolder, name: str) -> Path:
        """Mark an entry as used by an attempt, and return its path. It may not exist yet."""
        path = self._root / name
        with self._lock:
            (folder.path / f"{USE_MARKER_PREFIX}{name}").touch()
            if path.exists():
                os.utime(path)
        return path

    def path_of(self, name: str) -> Path:
        return self._root / name

    def names(self) -> list[str]:
        return [path.name for path in self._entries()]

    def names_in_use(self) -> set[str]:
        # Unlike pathlib's glob, this one skips an attempt's folder that is deleted meanwhile.
        markers = glob.iglob(f"attempts/*/{USE_MARKER_PREFIX}*", root_dir=self._state_dir)  # noqa: PTH207
        return {Path(marker).name.removeprefix(USE_MARKER_PREFIX) for marker in markers}

    def delete(self, names: Iterable[str]) -> None:
        """Delete entries in the background. One that an attempt still uses is left for a later call."""
        with self._lock:
            unused_names = set(self.names()) - self.names_in_use()
            to_delete = [_rename_for_deletion(self._root / name) for name in unused_names.intersection(names)]
        if to_delete:
            threading.Thread(target=_remove_trees, args=[to_delete], daemon=True).start()

    def trim(self, incoming_kib: int = 0) -> None:
        """Delete the entries that were used longest ago, until the rest and what is coming fit the owner's budget."""
        sizes_kib = self._measure_entries()
        excess_kib = sum(sizes_kib.values()) + incoming_kib - self.budget_kib

        def deletion_order(path: Path) -> tuple[bool, float]:
            # An entry that could never stay goes first, so that the others are not deleted for it.
            fits_budget = sizes_kib[path] <= self.budget_kib
            return fits_budget, path.stat().st_mtime

        to_delete = []
        with self._lock:
            names_in_use = self.names_in_use()
            unused = [path for path in sizes_kib if path.name not in names_in_use and path.exists()]
            for path in sorted(unused, key=deletion_order):
                if excess_kib <= 0:
                    break
                to_delete.append(_rename_for_deletion(path))
                excess_kib -= sizes_kib[path]
        _remove_trees(to_delete)

    def _measure_entries(self) -> dict[Path, int]:
        sizes_kib = {path: self._fixed_sizes_kib.get(path) or folders.size_kib(path) for path in self._entries()}
        self._fixed_sizes_kib = {
            path: size_kib for path, size_kib in sizes_kib.items() if path.name.startswith(_FIXED_SIZE_PREFIXES)
        }
        return sizes_kib

    def _entries(self) -> list[Path]:
        return [path for path in self._root.iterdir() if not path.name.startswith(_DELETION_PREFIX)]


def _rename_for_deletion(path: Path) -> Path:
    """Rename an entry before it is deleted, so that a crash cannot leave half of it under its real name."""
    return path.rename(path.with_name(f"{_DELETION_PREFIX}{time.time_ns()}"))


def _remove_trees(paths: Iterable[Path]) -> None:
    for path in paths:
        folders.remove_tree(path)
