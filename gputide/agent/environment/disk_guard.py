"""Finding the attempt that is filling the host's disk, before the disk is full."""

import shutil
import threading
from math import inf
from pathlib import Path

from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder

_LARGEST_RESERVE_KIB = 4 * 2**20
_RESERVE_SHARE_OF_DISK = 0.2
# An attempt that has written less than this share of the reserve is never to blame.
_HARMLESS_SHARE_OF_RESERVE = 1 / 16


class DiskGuard:
    """Watches a reserve of free space. Nothing is measured until that reserve is touched.

    Then each attempt's size is noted. When half of the reserve is gone, the attempt that has grown most since is the
    culprit. So a task that wrote much long ago is not blamed for what the owner or another task writes now.
    """

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._reserve_kib = min(
            _LARGEST_RESERVE_KIB, shutil.disk_usage(state_dir).total / 1024 * _RESERVE_SHARE_OF_DISK
        )
        self._harmless_kib = self._reserve_kib * _HARMLESS_SHARE_OF_RESERVE
        self._lock = threading.Lock()
        self._noted_kib_by_box: dict[Path, int | None] = {}
        self._culprits: set[Path] = set()
        self._limit_kib = self._reserve_kib / 2
        self._free_kib_at_last_search = inf

    def is_short(self) -> bool:
        return self._free_kib() < self._reserve_kib / 2

    def is_full(self) -> bool:
        return self._free_kib() < self._harmless_kib

    def watch(self, folder: AttemptFolder) -> None:
        """Begin to watch an attempt that is about to run the borrower's code."""
        noted_kib = folders.size_kib(folder.box) if self._free_kib() < self._reserve_kib else None
        with self._lock:
            self._noted_kib_by_box[folder.box] = noted_kib

    def forget(self, folder: AttemptFolder) -> None:
        with self._lock:
            self._noted_kib_by_box.pop(folder.box, None)
            self._culprits.discard(folder.box)

    def is_culprit(self, folder: AttemptFolder) -> bool:
        """Return whether the attempt must be stopped. Call this several times a second."""
        with self._lock:
            free_kib = self._free_kib()
            if free_kib >= self._reserve_kib:
                self._noted_kib_by_box = dict.fromkeys(self._noted_kib_by_box)
                self._limit_kib = self._reserve_kib / 2
                self._free_kib_at_last_search = inf
            elif free_kib >= self._limit_kib:
                self._note_missing_sizes()
            elif free_kib < self._free_kib_at_last_search - self._harmless_kib:
                self._search_for_culprit(free_kib)
            return folder.box in self._culprits

    def _note_missing_sizes(self) -> None:
        for box, noted_kib in self._noted_kib_by_box.items():
            if noted_kib is None:
                self._noted_kib_by_box[box] = folders.size_kib(box)

    def _search_for_culprit(self, free_kib: float) -> None:
        """If the disk has filled too fast for any sizes to be noted, all that an attempt has counts as growth."""
        self._free_kib_at_last_search = free_kib
        size_by_box = {box: folders.size_kib(box) for box in self._noted_kib_by_box.keys() - self._culprits}
        growth_by_box = {box: size - (self._noted_kib_by_box[box] or 0) for box, size in size_by_box.items()}
        if max(growth_by_box.values(), default=0) < self._harmless_kib:
            return
        self._culprits.add(max(growth_by_box, key=lambda box: growth_by_box[box]))
        # The culprit's files stay until they are delivered. Meanwhile the others may use half of what is left.
        self._noted_kib_by_box.update(size_by_box)
        self._limit_kib = free_kib / 2

    def _free_kib(self) -> float:
        try:
            return shutil.disk_usage(self._state_dir).free / 1024
        except OSError:  # The state folder has been deleted, which the agent's main loop deals with.
            return inf
