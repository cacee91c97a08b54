"""Fetching an attempt's files from the server. Only the contents that the host lacks travel."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import msgspec

from gputide.agent.environment.content_cache import ContentCache
from gputide.agent.environment.fetch_turns import turn_to_fetch
from gputide.agent.running.context import RunnerContext
from gputide.agent.running.patience import Patience
from gputide.agent.running.placing import Placer
from gputide.agent.state import folders
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import layouts
from gputide.core import archives, bundles, manifests
from gputide.core.errors import InputError, shown
from gputide.core.manifests import Entry
from gputide.core.protocol import Assignment, Dataset, Input, WantedContents

_BUNDLE_BYTES = 64 * 2**20
_TRIES_FOR_A_CONTENT = 3


@dataclass(frozen=True)
class _Supply:
    """Where some contents come from, and the cache that they go through."""

    route: str
    cache: ContentCache
    cache_id: str
    named_in: str | None = None


class Fetcher:
    """Each transfer keeps trying until the server answers, or until the attempt is withdrawn."""

    def __init__(
        self, context: RunnerContext, folder: AttemptFolder, assignment: Assignment, patience: Patience
    ) -> None:
        self._context = context
        self._folder = folder
        self._assignment = assignment
        self._patience = patience
        self._written_bytes = 0

    def fetch_inputs(self) -> None:
        work = self._folder.work
        work.mkdir(parents=True)
        self._written_bytes = 0
        for item in self._assignment.inputs:
            with self._supply_for_work(f"inputs/{item.id}/contents", item.size_bytes) as supply:
                if item.unpack:
                    self._unpack(supply, item, work, item.path)
                else:
                    entry = Entry(item.path, sha256=item.sha256, size_bytes=item.size_bytes)
                    self._write_file(supply, entry, archives.make_way(work, item.path))
        if self._assignment.inputs_made_at:
            # Otherwise a checkpoint among the inputs would seem newer than those that the task has saved since.
            layouts.date_back(work, min(self._assignment.inputs_made_at, time.time()))
        if self._assignment.is_handed_files:
            self._fetch_changes("handed-down")

    def fetch_saved_files(self) -> None:
        """Apply what the earlier attempts of a resumable task have saved."""
        self._fetch_changes("saved")

    def fetch_dataset(self, dataset: Dataset, target: Path, scratch: Path) -> None:
        """Only a folder goes through its owner's cache, since its next version may share contents with this one."""
        route = f"inputs/{dataset.id}/contents"
        if not dataset.is_folder:
            self._unpack(_Supply(route, ContentCache(scratch), dataset.cache_id), dataset, target)
            return
        bytes_on_disk = 2 * dataset.size_bytes  # The data set is kept as a folder too.
        with self._context.contents.for_files(self._folder, dataset.cache_id, bytes_on_disk, scratch) as cache:
            self._unpack(_Supply(route, cache, dataset.cache_id), dataset, target)

    @contextmanager
    def _supply_for_work(self, route: str, size_bytes: int) -> Iterator[_Supply]:
        cache_id = self._assignment.cache_id
        scratch = self._folder.box / "fetched"
        with self._context.contents.for_files(self._folder, cache_id, size_bytes, scratch) as cache:
            yield _Supply(route, cache, cache_id)

    def _unpack(self, supply: _Supply, item: Input | Dataset, root: Path, subfolder: str = ".") -> None:
        with self._open(supply, item.sha256, subfolder) as file:
            if not item.is_folder:
                archives.unpack(file, root, subfolder)
                return
            page_hashes = manifests.decode_index(file.read())
        page_supply = replace(supply, named_in=item.sha256)
        self._fetch_missing(page_supply, dict.fromkeys(page_hashes, 0))
        placer = Placer(root)
        for page_hash in page_hashes:
            with self._open(page_supply, page_hash, subfolder) as page:
                entries = [_under(subfolder, entry) for entry in manifests.read(page)]
            self._place(replace(supply, named_in=page_hash), entries, placer)
        placer.finish()

    def _fetch_changes(self, kind: str) -> None:
        list_changes = partial(self._context.server.list_changes, self._assignment.token, kind)
        entries = self._patience.until_answered(list_changes)
        folders.restore_permissions(self._folder.work)
        placer = Placer(self._folder.work)
        with self._supply_for_work("changes/contents", sum(entry.size_bytes for entry in entries)) as supply:
            self._place(supply, entries, placer)
        placer.finish()

    def _place(self, supply: _Supply, entries: Sequence[Entry], placer: Placer) -> None:
        self._fetch_missing(supply, {entry.sha256: entry.size_bytes for entry in entries if entry.is_file})
        write_file = partial(self._write_file, supply)
        for entry in entries:
            placer.place(entry, write_file)

    def _write_file(self, supply: _Supply, entry: Entry, target: Path) -> None:
        for _ in range(_TRIES_FOR_A_CONTENT):
            if supply.cache.copy(entry.sha256, target):
                self._count_written(entry.size_bytes)
                return
            self._fetch_missing(supply, {entry.sha256: entry.size_bytes})
        raise _lost_error(entry.path)

    def _open(self, supply: _Supply, sha256: str, name: str) -> IO[bytes]:
        for _ in range(_TRIES_FOR_A_CONTENT):
            if file := supply.cache.open_checked(sha256):
                return file
            self._fetch_missing(supply, {sha256: 0})
        raise _lost_error(name)

    def _fetch_missing(self, supply: _Supply, size_by_hash: Mapping[str, int]) -> None:
        """A content that arrives damaged, or not at all, is still missing afterwards."""
        for group in bundles.in_groups(size_by_hash.items(), max_bytes=_BUNDLE_BYTES):
            self._patience.until_answered(partial(self._fetch_bundle, supply, group))

    def _fetch_bundle(self, supply: _Supply, group: Sequence[str]) -> None:
        """A content that is in a group of its own may be large, so its transfer goes on where an earlier one broke."""
        cache = supply.cache
        is_alone = len(group) == 1
        lock = self._context.contents.fetch_lock(supply.cache_id, group[0])
        with turn_to_fetch(lock, self._patience.abort_check):
            missing = [sha256 for sha256 in group if not cache.has(sha256)]
            if not missing:
                return
            wanted = WantedContents(missing, cache.begun_bytes(group[0]) if is_alone else 0, supply.named_in)
            add = cache.add_rest if is_alone else cache.add
            with self._context.server.fetch_bundle(self._assignment.token, supply.route, wanted) as bundle:
                for sha256, blocks in bundles.read(bundle):
                    add(sha256, self._counted(blocks))

    def _counted(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._count_written(len(block))
            yield block

    def _count_written(self, size_bytes: int) -> None:
        self._patience.abort_check()
        self._written_bytes += size_bytes
        self._context.disk_guard.check_download(self._written_bytes)


def _under(subfolder: str, entry: Entry) -> Entry:
    if subfolder == ".":
        return entry
    return msgspec.structs.replace(entry, path=str(PurePosixPath(subfolder, entry.path)))


def _lost_error(name: str) -> InputError:
    what = "its files" if name == "." else shown(name)
    return InputError(
        f"the server's copy of {what} is missing or damaged. Ask an admin to run `gputide admin check-files`"
    )
