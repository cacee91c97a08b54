"""Checking an attempt against the owner's limit on a task's disk space."""

import time

from gputide.agent.environment import caches
from gputide.agent.state import folders, state_files
from gputide.agent.state.state_files import AttemptFolder

_MIN_WAIT_SECONDS = 1
# Measuring many files is slow, so it gets a twentieth of the time at most.
_WAIT_SECONDS_PER_SECOND_OF_MEASURING = 20


class DiskUse:
    """What an attempt has written: its box, and what its user's models have grown by since the first measurement."""

    def __init__(self, folder: AttemptFolder, limit_mib: int | None) -> None:
        self._folder = folder
        self._limit_mib = limit_mib
        self._next_measurement_at = 0.0

    def is_over_the_limit(self) -> bool:
        """Measure the attempt if a measurement is due. Between measurements the answer is False."""
        began_at = time.monotonic()
        if self._limit_mib is None or began_at < self._next_measurement_at:
            return False
        used_kib = folders.size_kib(self._folder.box) + self._models_growth_kib()
        measuring_seconds = time.monotonic() - began_at
        wait_seconds = max(_MIN_WAIT_SECONDS, _WAIT_SECONDS_PER_SECOND_OF_MEASURING * measuring_seconds)
        self._next_measurement_at = began_at + wait_seconds
        return used_kib > self._limit_mib * 1024

    def _models_growth_kib(self) -> int:
        cache_root = self._folder.path.parent.with_name(caches.FOLDER_NAME)
        size_kib = 0
        for marker in self._folder.path.glob(f"{caches.USE_MARKER_PREFIX}models-*"):
            entry_name = marker.name.removeprefix(caches.USE_MARKER_PREFIX)
            size_kib += folders.size_kib(cache_root / entry_name)

        first_size_kib = state_files.read(self._folder.models_size_file, int)
        if first_size_kib is None:
            state_files.write(self._folder.models_size_file, size_kib, durable=False)
            return 0
        return max(0, size_kib - first_size_kib)
