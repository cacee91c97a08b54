"""What a host keeps for a user between tasks: built environments, downloaded models and data sets.

Users share nothing, but for a data set that its owner has shared.
"""

import glob
import hashlib
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder

FOLDER_NAME = "gputide-cache"
_DOOMED = "doomed-"


class Caches:
    def __init__(self, state_dir: Path, budget_mib: int) -> None:
        self._state_dir, self._root, self.budget_kib = state_dir, state_dir / FOLDER_NAME, budget_mib * 1024
        self._root.mkdir(mode=0o700, exist_ok=True)
        for left_over in self._root.glob(f"{_DOOMED}*"):
            state_files.remove_tree(left_over)
        self._lock = threading.Lock()
        self._fixed_sizes: dict[Path, int] = {}

    def entry(self, folder: AttemptFolder, user_id: str, kind: str, *key: str) -> Path:
        """The place for `key`, which may not exist yet. It is not deleted while the attempt's folder is there."""
        digest = hashlib.sha256("\0".join([user_id, *key]).encode()).hexdigest()
        return self.use(folder, f"{kind}-{digest[:32]}")

    def use(self, folder: AttemptFolder, name: str) -> Path:
        path = self._root / name
        with self._lock:
            (folder.path / f"uses-{name}").touch()
            if path.exists():
                os.utime(path)
        return path

    def names(self) -> list[str]:
        return [path.name for path in self._kept()]

    def drop(self, names: Iterable[str]) -> None:
        """Those that an attempt still uses are left for another time."""
        with self._lock:
            doomed = [_set_aside(self._root / name) for name in set(names) & set(self.names()) - self.used()]
        if doomed:
            threading.Thread(target=lambda: [*map(state_files.remove_tree, doomed)], daemon=True).start()

    def trim(self, coming_kib: int = 0) -> None:
        """Delete what was used longest ago, until the rest and what is coming are within the owner's budget."""
        sizes = {path: self._fixed_sizes.get(path) or state_files.size_kib(path) for path in self._kept()}
        # These never change, and have too many files to measure again and again.
        self._fixed_sizes = {path: size for path, size in sizes.items() if path.name.startswith(("packages-", "data-"))}
        excess, doomed = sum(sizes.values()) + coming_kib - self.budget_kib, []
        with self._lock:
            used = self.used()
            spare = [path for path in sizes if path.name not in used and path.exists()]
            # What cannot stay in any case goes first, so that it does not cost the others their places.
            for path in sorted(spare, key=lambda path: (sizes[path] <= self.budget_kib, path.stat().st_mtime)):
                if excess > 0:
                    doomed.append(_set_aside(path))
                    excess -= sizes[path]
        for path in doomed:
            state_files.remove_tree(path)

    def _kept(self) -> list[Path]:
        return [path for path in self._root.iterdir() if not path.name.startswith(_DOOMED)]

    def used(self) -> set[str]:
        # Unlike pathlib's, this glob passes over an attempt's folder that is deleted meanwhile.
        markers = glob.iglob("attempts/*/uses-*", root_dir=self._state_dir)  # noqa: PTH207
        return {Path(marker).name.removeprefix("uses-") for marker in markers}


def _set_aside(path: Path) -> Path:
    """Before it is deleted, so that a crash leaves no half of it under a real name."""
    return path.rename(path.with_name(f"{_DOOMED}{time.time_ns()}"))


class DiskUse:
    """What an attempt has written: its box, and what its user's models have grown by since it was first measured."""

    def __init__(self, folder: AttemptFolder, limit_mib: int | None) -> None:
        self._folder, self._limit_mib, self._next_look = folder, limit_mib, 0.0

    def is_over_the_limit(self) -> bool:
        began = time.monotonic()
        if self._limit_mib is None or began < self._next_look:
            return False
        used_kib = state_files.size_kib(self._folder.box) + self._models_growth_kib()
        # Measuring many files is slow, so it is given a twentieth of the time at most.
        self._next_look = began + max(1, 20 * (time.monotonic() - began))
        return used_kib > self._limit_mib * 1024

    def _models_growth_kib(self) -> int:
        root = self._folder.path.parent.with_name(FOLDER_NAME)
        markers = self._folder.path.glob("uses-models-*")
        size = sum(state_files.size_kib(root / marker.name.removeprefix("uses-")) for marker in markers)
        if (before := state_files.read(self._folder.models_file, int)) is None:
            state_files.write(self._folder.models_file, before := size, durable=False)
        return max(0, size - before)
