"""Finding the attempt that is filling the host's disk, before the disk is full."""

import shutil
import threading
from math import inf
from pathlib import Path
from typing import NamedTuple

from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder

_LARGEST_RESERVE_KIB = 4 * 2**20
_RESERVE_SHARE_OF_DISK = 0.2
# An attempt that has written less than this share of the reserve is never to blame.
_HARMLESS_SHARE_OF_RESERVE = 1 / 16


class _Note(NamedTuple):
    """An attempt's size, and the disk's free space at the same moment."""

    size_kib: int
    free_kib: float


class DiskGuard:
    """Watches a reserve of free space. Nothing is measured until that reserve is touched.

    Then each attempt's size is noted. When half of the reserve is gone, the attempt that has grown most since is the
    culprit, provided that attempts have taken at least half of what has gone. So a task is not blamed for what the
    owner writes.
    """

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._reserve_kib = min(
            _LARGEST_RESERVE_KIB, shutil.disk_usage(state_dir).total / 1024 * _RESERVE_SHARE_OF_DISK
        )
        self._harmless_kib = self._reserve_kib * _HARMLESS_SHARE_OF_RESERVE
        self._lock = threading.Lock()
        self._notes_by_box: dict[Path, _Note | None] = {}
        self._culprits: set[Path] = set()
        self._limit_kib = self._reserve_kib / 2
        self._last_roomy_free_kib = self._free_kib()
        self._free_kib_at_last_search = inf

    def is_short(self) -> bool:
        return self._free_kib() < self._reserve_kib / 2

    def is_full(self) -> bool:
        return self._free_kib() < self._harmless_kib

    def check_download(self, received_bytes: int) -> None:
        """Raise if a download of some size is taking the room that running tasks need."""
        if received_bytes / 1024 > self._harmless_kib and self.is_short():
            raise OSError("the host's disk has no room for its files")

    def watch(self, folder: AttemptFolder) -> None:
        """Begin to watch an attempt that is about to run the borrower's code."""
        free_kib = self._free_kib()
        note = _Note(folders.size_kib(folder.box), free_kib) if free_kib < self._reserve_kib else None
        with self._lock:
            self._notes_by_box[folder.box] = note
            if note is None:
                self._last_roomy_free_kib = free_kib

    def forget(self, folder: AttemptFolder) -> None:
        with self._lock:
            self._notes_by_box.pop(folder.box, None)
            self._culprits.discard(folder.box)

    def is_culprit(self, folder: AttemptFolder) -> bool:
        """Return whether the attempt must be stopped. Call this several times a second."""
        with self._lock:
            free_kib = self._free_kib()
            if free_kib >= self._reserve_kib:
                self._notes_by_box = dict.fromkeys(self._notes_by_box)
                self._limit_kib = self._reserve_kib / 2
                self._last_roomy_free_kib = free_kib
                self._free_kib_at_last_search = inf
            elif free_kib >= self._limit_kib:
                self._note_missing_sizes(free_kib)
            elif free_kib < self._free_kib_at_last_search - self._harmless_kib:
                self._search_for_culprit(free_kib)
            return folder.box in self._culprits

    def _note_missing_sizes(self, free_kib: float) -> None:
        for box, note in self._notes_by_box.items():
            if note is None:
                self._notes_by_box[box] = _Note(folders.size_kib(box), free_kib)

    def _search_for_culprit(self, free_kib: float) -> None:
        self._free_kib_at_last_search = free_kib
        # If the disk has filled too fast for any sizes to be noted, all that an attempt has counts as growth.
        empty_note = _Note(size_kib=0, free_kib=self._last_roomy_free_kib)
        notes = {box: note or empty_note for box, note in self._notes_by_box.items() if box not in self._culprits}
        if not notes:
            return
        size_by_box = {box: folders.size_kib(box) for box in notes}
        growth_by_box = {box: max(0, size - notes[box].size_kib) for box, size in size_by_box.items()}
        suspect = max(growth_by_box, key=lambda box: growth_by_box[box])
        if growth_by_box[suspect] < self._harmless_kib:
            return
        gone_kib = notes[suspect].free_kib - free_kib
        if sum(growth_by_box.values()) >= gone_kib / 2:
            self._culprits.add(suspect)
            # The culprit's files stay until they are delivered. Meanwhile the others may use half of what is left.
            self._limit_kib = free_kib / 2
        for box, size_kib in size_by_box.items():
            self._notes_by_box[box] = _Note(size_kib, free_kib)

    def _free_kib(self) -> float:
        try:
            return shutil.disk_usage(self._state_dir).free / 1024
        except OSError:  # The state folder has been deleted, which the agent's main loop deals with.
            return inf
