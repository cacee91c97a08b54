"""Data sets on the host. Each is fetched once, unpacked into the cache, and never changed."""

import os
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gputide.agent.environment.caches import Caches
from gputide.agent.environment.fetch_turns import turn_to_fetch
from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import FETCH_BYTES_PER_SECOND, MAX_REPORTED_DATASETS, Dataset
from gputide.core.units import describe_bytes

_COMPLETE_PREFIX = "data-"
_PARTIAL_PREFIX = "fetching-"
_FETCH_MARGIN_SECONDS = 60

Fetch = Callable[[Dataset, Path, Path], None]
"""A function that puts a data set's files into the first folder. It may keep what has arrived in the second."""


class Datasets:
    def __init__(self, caches: Caches, task_disk_mib: int | None) -> None:
        self._caches = caches
        self._task_disk_mib = task_disk_mib
        self._fetch_lock_by_id: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._bytes_by_entry: dict[str, int] = {}
        self._reserve_lock = threading.Lock()

    def report(self) -> dict[str, bool]:
        """Return the IDs of the data sets in the cache, and for each whether it is complete."""
        is_complete_by_id: dict[str, bool] = {}
        for name in self._caches.names():
            if name.startswith(_COMPLETE_PREFIX):
                is_complete_by_id[name.removeprefix(_COMPLETE_PREFIX)] = True
            elif name.startswith(_PARTIAL_PREFIX):
                is_complete_by_id.setdefault(name.removeprefix(_PARTIAL_PREFIX), False)
        return dict(sorted(is_complete_by_id.items())[:MAX_REPORTED_DATASETS])

    def delete(self, dataset_ids: Iterable[str]) -> None:
        names = []
        for dataset_id in dataset_ids:
            names += [_COMPLETE_PREFIX + dataset_id, _PARTIAL_PREFIX + dataset_id]
        self._caches.delete(names)

    def try_reserve_room(self, folder: AttemptFolder, datasets: Sequence[Dataset], seconds_to_start: float) -> bool:
        """Reserve room in the cache for an attempt's data sets, and return whether it may fetch them now.

        Fetching ahead of time must stay within the cache's budget. Only a task that is about to start may exceed it.
        """
        if not datasets:
            return True
        wanted_bytes = {_COMPLETE_PREFIX + dataset.id: dataset.size_bytes for dataset in datasets}
        fetch_seconds = sum(wanted_bytes.values()) / FETCH_BYTES_PER_SECOND
        starts_soon = seconds_to_start <= _FETCH_MARGIN_SECONDS + fetch_seconds
        with self._reserve_lock:
            reserved_names = self._caches.names_in_use() & self._bytes_by_entry.keys()
            reserved_bytes = {name: self._bytes_by_entry[name] for name in reserved_names}
            is_reserved_already = wanted_bytes.keys() <= reserved_bytes.keys()
            total_bytes = sum((reserved_bytes | wanted_bytes).values())
            fits_budget = total_bytes <= self._caches.budget_kib * 1024
            if not (starts_soon or is_reserved_already or fits_budget):
                return False
            self._bytes_by_entry |= wanted_bytes
            for name in wanted_bytes:
                self._caches.use_entry(folder, name)
            return True

    def provide(
        self, folder: AttemptFolder, datasets: Sequence[Dataset], fetch: Fetch, abort_check: Callable[[], None]
    ) -> dict[str, Path]:
        """Fetch the data sets that the host lacks, and return the path of each by its name.

        One that the cache has no room for stays only for as long as the task, as the task's inputs do.
        """
        self._require_room(datasets)
        paths = {dataset.name: self._caches.use_entry(folder, _COMPLETE_PREFIX + dataset.id) for dataset in datasets}
        for dataset in datasets:
            # The tasks of an array all want the same data set at once, and only one of them should fetch it.
            with turn_to_fetch(self._fetch_lock_by_id[dataset.id], abort_check):
                if not paths[dataset.name].exists():
                    self._fetch(folder, dataset, paths[dataset.name], fetch)
        return paths

    def _require_room(self, datasets: Sequence[Dataset]) -> None:
        if not self._task_disk_mib:
            return
        size_bytes = sum(dataset.size_bytes for dataset in datasets)
        allowed_kib = self._caches.budget_kib + self._task_disk_mib * 1024
        if size_bytes > allowed_kib * 1024:
            raise OSError(f"this host allows less than its {describe_bytes(size_bytes)} of data sets")

    def _fetch(self, folder: AttemptFolder, dataset: Dataset, target: Path, fetch: Fetch) -> None:
        """A broken transfer leaves a partial entry, from which the next one goes on."""
        partial_entry = self._caches.use_entry(folder, _PARTIAL_PREFIX + dataset.id)
        size_kib = dataset.size_bytes // 1024
        if size_kib <= self._caches.budget_kib:
            self._caches.trim(incoming_kib=size_kib)

        partial_entry.mkdir(exist_ok=True)
        unpacked = partial_entry / "files"
        folders.remove_tree(unpacked)
        unpacked.mkdir()
        fetch(dataset, unpacked, partial_entry / "contents")

        subprocess.run(["chmod", "-R", "a+rX,a-w", unpacked], check=True)
        os.sync()  # Otherwise a power failure could leave empty files in a copy that counts as complete.
        unpacked.chmod(0o755)  # A folder must be writable to be moved.
        unpacked.rename(target)
        target.chmod(0o555)
        folders.remove_tree(partial_entry)
