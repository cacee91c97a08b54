"""Downloading a task's files without overwriting anyone's work. Only the contents that are not here already travel."""

import os
import posixpath
import secrets
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gputide.client import _local_layout
from gputide.client._api import Api
from gputide.client._memory import Memory, version_of
from gputide.client._progress import OnProgress, Progress
from gputide.client._sent_folders import SentFolder
from gputide.core import bundles, hashes, manifests, streams
from gputide.core.errors import InputError
from gputide.core.manifests import Entry

_BUNDLE_BYTES = 256 * 2**20
_MAX_STEM_CHARACTERS = 50
_MAX_SUFFIX_CHARACTERS = 10
_MAX_OPEN_FILES_NAMED = 10
_NOT_A_FILE = "not a file"


@dataclass(frozen=True, slots=True)
class Saved:
    """One of a task's files, and where it was saved."""

    path: str
    size_bytes: int
    saved_as: Path | None
    """It has another name than `path` if a different local file has that name. It is None if it was not written."""
    problem: str = ""
    """Why the file was not written."""


@dataclass
class _Outcomes:
    """Any file that is not named here has been saved under its own name."""

    problem_by_name: dict[str, str] = field(default_factory=dict)
    other_path_by_name: dict[str, Path] = field(default_factory=dict)

    def describe(self, folder: Path, name: str, size_bytes: int) -> Saved:
        if problem := self.problem_by_name.get(name):
            return Saved(name, size_bytes, saved_as=None, problem=problem)
        return Saved(name, size_bytes, self.other_path_by_name.get(name) or folder / name)


def download(
    api: Api, task_id: str, route: str, folder: Path, on_progress: OnProgress, on_note: Callable[[str], None]
) -> list[Saved]:
    """Save the files of the manifest under `route` in a folder.

    A local file is replaced only if it is still as it was sent or fetched. Otherwise the task's is put beside it.
    """
    entries = api._get_manifest(f"{route}manifest/")
    if not entries:
        return []
    outcomes = _save_all(api, task_id, route, entries, folder, on_progress)
    if open_names := [entry.path for entry in entries if entry.is_file and entry.is_open]:
        on_note(f"Still being written, and fetched as far as they go: {', '.join(open_names[:_MAX_OPEN_FILES_NAMED])}.")
    # A link to a file has two entries. The first is the file's, which has its size.
    size_by_name: dict[str, int] = {}
    for entry in entries:
        if entry.kind != "folder":
            size_by_name.setdefault(entry.path, entry.size_bytes)
    del entries  # A result may have 100,000 of them.
    return [outcomes.describe(folder, name, size_bytes) for name, size_bytes in size_by_name.items()]


def _save_all(
    api: Api, task_id: str, route: str, entries: Sequence[Entry], folder: Path, on_progress: OnProgress
) -> _Outcomes:
    layout = manifests.layout_of(entries)
    saver = _Saver(folder, task_id, entries)
    # A link to a file is among the files too. That copy is needed only where the link cannot be made.
    makeable_links = {name for name in layout.links if _local_layout.may_link(folder, name)}
    files = [entry for entry in entries if entry.is_file and entry.path not in makeable_links]
    try:
        missing = [file for file in files if not saver.is_settled(file)]
        progress = Progress(on_progress, "Fetching", sum(file.size_bytes for file in missing))
        while missing:
            missing = _fetch(api, route, missing, saver, progress)
    finally:
        saver.save_records()
    copied_links = {file.path for file in files if file.path in layout.links}
    for name, problem in _local_layout.apply(layout, folder).items():
        if name not in copied_links:
            saver.outcomes.problem_by_name[name] = problem
    return saver.outcomes


def _fetch(api: Api, route: str, files: Sequence[Entry], saver: "_Saver", progress: Progress) -> list[Entry]:
    """Fetch each content once. Return the files that share a content with another, and so can be copied from it now."""
    first_by_hash: dict[str, Entry] = {}
    twins = []
    for file in files:
        if saver.copy_from_local_twin(file):
            progress.add(file.size_bytes)
        elif first_by_hash.setdefault(file.sha256, file) is not file:
            twins.append(file)
    sizes = ((file.sha256, file.size_bytes) for file in list(first_by_hash.values()))
    for group in bundles.in_groups(sizes, max_bytes=_BUNDLE_BYTES):
        with api._post_for_file(f"{route}contents/", {"hashes": group}) as bundle:
            for sha256, blocks in bundles.read(bundle):
                saver.save(first_by_hash.pop(sha256), progress.track(blocks))
    for file in first_by_hash.values():
        saver.fail(file, "The server has just replaced it, or has lost it.")
    return twins


class _Saver:
    def __init__(self, folder: Path, task_id: str, entries: Sequence[Entry]) -> None:
        self._folder = folder
        self._task_id = task_id
        self._sent_folder = SentFolder.load(task_id)
        self._memory = Memory.load(folder)
        count_by_hash = Counter(entry.sha256 for entry in entries)
        self._repeated_hashes = {sha256 for sha256, count in count_by_hash.items() if count > 1}
        self._local_name_by_hash = {
            known.sha256: name for name, known in self._memory.files.items() if known.sha256 in count_by_hash
        }
        self._has_read_a_file = False
        self.outcomes = _Outcomes()

    def is_settled(self, file: Entry) -> bool:
        """Record the result for a file that is here already or cannot be written. Return False for any other."""
        if not file.sha256:
            self.fail(file, "Its host could not copy it, perhaps for lack of room.")
            return True
        try:
            path = _local_layout.writable_path(self._folder, file.path)
            if self._local_hash(path) != file.sha256:
                return False
            self._succeed(file, path)
        except (InputError, OSError) as error:
            self.fail(file, _describe(error))
        return True

    def copy_from_local_twin(self, file: Entry) -> bool:
        name = self._local_name_by_hash.get(file.sha256)
        if name is None or not (self._folder / name).is_file():
            return False
        with suppress(InputError, OSError), (self._folder / name).open("rb") as twin:
            self._succeed(file, self._write(file, streams.blocks_of(twin, file.size_bytes)))
            return True
        return False

    def save(self, file: Entry, blocks: Iterable[bytes]) -> None:
        try:
            self._succeed(file, self._write(file, blocks))
        except (InputError, OSError) as error:
            self.fail(file, _describe(error))

    def fail(self, file: Entry, problem: str) -> None:
        self.outcomes.problem_by_name[file.path] = problem

    def save_records(self) -> None:
        self._local_name_by_hash.clear()
        if self._has_read_a_file:
            self._memory.save()
        self._memory.files.clear()  # Saving the other record needs the room, if there are very many files.
        self._sent_folder.save(self._task_id)

    def _succeed(self, file: Entry, path: Path) -> None:
        saved_name = file.path
        if path.name != posixpath.basename(file.path):
            saved_name = posixpath.join(posixpath.dirname(file.path), path.name)
            self.outcomes.other_path_by_name[file.path] = path
        # A later version of the file may now replace this one.
        self._sent_folder.fetched_into(self._folder)[saved_name] = file.sha256
        if file.sha256 in self._repeated_hashes:
            self._local_name_by_hash[file.sha256] = saved_name

    def _write(self, file: Entry, blocks: Iterable[bytes]) -> Path:
        """Write one file, check it against its hash, and return the path that it was given."""
        path = _local_layout.writable_path(self._folder, file.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".gputide-{secrets.token_hex(8)}")
        try:
            with temporary_path.open("xb") as temporary_file:
                found_hash = hashes.write_and_hash(blocks, temporary_file)
            if found_hash != file.sha256:
                raise InputError("It arrived damaged.")
            _copy_mode_and_time(file, temporary_path)
            # The local file is checked only now, since it may have been edited during a long download.
            if not self._may_replace(path, file, temporary_path):
                path = self._free_path_beside(path, file, temporary_path)
            return temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def _may_replace(self, path: Path, file: Entry, new_file: Path) -> bool:
        """A file that was still being written may be half a checkpoint. It replaces only its own beginning."""
        local_hash = self._local_hash(path)
        if local_hash in (None, file.sha256):
            return True
        name = path.relative_to(self._folder).as_posix()
        if not self._sent_folder.may_replace(self._folder, name, local_hash):
            return False
        return not file.is_open or self._is_beginning_of(path, new_file)

    def _is_beginning_of(self, path: Path, new_file: Path) -> bool:
        with new_file.open("rb") as file:
            return self._local_hash(path) == hashes.sha256_of_beginning(file, path.lstat().st_size)

    def _free_path_beside(self, path: Path, file: Entry, new_file: Path) -> Path:
        """Return the first of `model.ID.pt`, `model.ID-1.pt` and so on that is unused, or may be replaced."""
        stem = path.stem[:_MAX_STEM_CHARACTERS]
        suffix = path.suffix[:_MAX_SUFFIX_CHARACTERS]
        candidate = path.with_name(f"{stem}.{self._task_id}{suffix}")
        number = 0
        while not self._may_replace(candidate, file, new_file):
            number += 1
            candidate = path.with_name(f"{stem}.{self._task_id}-{number}{suffix}")
        return candidate

    def _local_hash(self, path: Path) -> str | None:
        """Return a file's SHA-256, or None if nothing is there. A link or a folder gets a value that no file has."""
        try:
            info = path.lstat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(info.st_mode):
            return _NOT_A_FILE
        name = path.relative_to(self._folder).as_posix()
        if sha256 := self._memory.recall(name, version_of(info)):
            return sha256
        sha256, _ = self._memory.read(name)
        self._has_read_a_file = True
        return sha256


def _describe(error: Exception) -> str:
    if isinstance(error, NotADirectoryError | FileExistsError):
        return "A file is where its folder would be."
    return f"{error.strerror}." if isinstance(error, OSError) else str(error)


def _copy_mode_and_time(file: Entry, new_file: Path) -> None:
    """The file gets no permission that the user's umask has kept from it."""
    readable_and_writable = stat.S_IMODE(new_file.stat().st_mode)
    executable_where_readable = (readable_and_writable & 0o444) >> 2
    new_file.chmod(file.permissions & (readable_and_writable | executable_where_readable) | stat.S_IRUSR)
    if file.modified_at:
        os.utime(new_file, (file.modified_at, file.modified_at))
