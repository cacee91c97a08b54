"""Data sets on the host. Each is fetched once, unpacked into the cache, and never changed."""

import os
import subprocess
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO

from gputide.agent.environment.caches import Caches
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.core import archives
from gputide.core.protocol import FETCH_BYTES_PER_SECOND, MAX_REPORTED_DATASETS, Dataset
from gputide.core.units import describe_bytes

_WHOLE, _PART = "data-", "fetching-"
_NEAR_SECONDS = 60
_LOOK_UP_SECONDS = 0.25

Fetch = Callable[[Dataset, IO[bytes]], None]


class Datasets:
    def __init__(self, caches: Caches, task_disk_mib: int | None) -> None:
        self._caches, self._task_disk_mib = caches, task_disk_mib
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._sizes: dict[str, int] = {}
        self._admitting = threading.Lock()

    def report(self) -> dict[str, bool]:
        names = self._caches.names()
        parts = {name.removeprefix(_PART): False for name in names if name.startswith(_PART)}
        kept = parts | {name.removeprefix(_WHOLE): True for name in names if name.startswith(_WHOLE)}
        return dict(sorted(kept.items())[:MAX_REPORTED_DATASETS])

    def delete(self, ids: Iterable[str]) -> None:
        self._caches.drop(prefix + dataset_id for dataset_id in ids for prefix in (_WHOLE, _PART))

    def admit(self, folder: AttemptFolder, wanted: Sequence[Dataset], seconds_to_start: float) -> bool:
        """Whether to fetch them now: ahead of time within the budget, and past it only for a task that is near."""
        sizes = {_WHOLE + dataset.id: dataset.size_bytes for dataset in wanted}
        with self._admitting:
            kept = {name: self._sizes[name] for name in self._caches.used() & self._sizes.keys()} if sizes else {}
            is_near = seconds_to_start <= _NEAR_SECONDS + sum(sizes.values()) / FETCH_BYTES_PER_SECOND
            if not (
                is_near or sizes.keys() <= kept.keys() or sum((kept | sizes).values()) <= self._caches.budget_kib * 1024
            ):
                return False
            self._sizes |= sizes
            for name in sizes:
                self._caches.use(folder, name)
            return True

    def provide(
        self, folder: AttemptFolder, wanted: Sequence[Dataset], fetch: Fetch, check: Callable[[], None]
    ) -> dict[str, Path]:
        """What the cache has no room for is here only for as long as the task, as its inputs are."""
        size_bytes = sum(dataset.size_bytes for dataset in wanted)
        if self._task_disk_mib and size_bytes > (self._caches.budget_kib + self._task_disk_mib * 1024) * 1024:
            raise OSError(f"this host allows less than its {describe_bytes(size_bytes)} of data sets")
        places = {dataset.name: self._caches.use(folder, _WHOLE + dataset.id) for dataset in wanted}
        for dataset in wanted:
            turn = self._turns[dataset.id]  # the tasks of an array all want it at once
            while not turn.acquire(timeout=_LOOK_UP_SECONDS):
                check()
            try:
                if not places[dataset.name].exists():
                    self._bring(dataset, self._caches.use(folder, _PART + dataset.id), places[dataset.name], fetch)
            finally:
                turn.release()
        return places

    def _bring(self, dataset: Dataset, part: Path, place: Path, fetch: Fetch) -> None:
        """A transfer that is broken off leaves its part, from which the next goes on."""
        if (size_kib := dataset.size_bytes // 1024) <= self._caches.budget_kib:
            self._caches.trim(size_kib)
        part.mkdir(exist_ok=True)
        state_files.remove_tree(files := part / "files")
        with (part / "archive").open("a+b") as archive:
            fetch(dataset, archive)
            files.mkdir()
            archives.unpack(archive, files)
        subprocess.run(["chmod", "-R", "a+rX,a-w", files], check=True)
        os.sync()  # or a power failure could leave empty files under the name of a whole copy
        files.chmod(0o755)  # a folder must be writable to be moved
        files.rename(place).chmod(0o555)
        state_files.remove_tree(part)
