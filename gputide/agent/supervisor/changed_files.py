"""What a task has changed in its folder."""

import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor.safe_copy import copy_whole, fingerprint
from gputide.core import changes
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, stays_in
from gputide.core.units import describe_bytes

Manifest = dict[str, tuple[int, int, int]]
"""The folder as the server has it."""
UNKNOWN_VERSION = 0, 0, 0

_CHECKPOINT_FOLDER = re.compile(r"(?i)(.*/)?(checkpoint|ckpt)[^/]*\d/")
_SET_ASIDE = f"so it is in {changes.HALF_WRITTEN}/. If it is a log, open it for appending"
_CHUNK_BYTES = 256 * 1024
_MAX_NOTES = 20


def manifest(folder: Path) -> Manifest:
    return {name: fingerprint(info) for name, info in walk(folder, [])}


@dataclass
class Results:
    """Entries for a tar, and notes on what was left behind."""

    entries: list[changes.Entry] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)
    """The names of changed files that could not be added."""
    _bytes: int = 0

    @property
    def size_bytes(self) -> int:
        return changes.size_bytes(self.entries)

    @property
    def notes(self) -> list[str]:
        more = len(self.skipped) - _MAX_NOTES
        return self.skipped[:_MAX_NOTES] + ([f"{more:,} more files were not returned."] if more > 0 else [])

    def tar(self) -> Iterator[bytes]:
        return changes.in_blocks(changes.tar(self.entries))

    def add(self, name: str, path: Path) -> None:
        """`path` is a plain file that nothing changes any more."""
        info = path.stat()
        if len(self.entries) == MAX_FILES or self._bytes + info.st_size > MAX_FOLDER_BYTES:
            raise InputError(f"results are limited to {MAX_FILES:,} files and {describe_bytes(MAX_FOLDER_BYTES)}")
        header = changes.header(clean_path(name), info.st_size, bool(info.st_mode & stat.S_IXUSR), info.st_mtime)
        self.entries.append(changes.Entry(header, info.st_size, partial(_content, path, info.st_size)))
        self._bytes += info.st_size


def collect(folder: Path, before: Manifest, stand_ins: Mapping[str, tuple[str, Path]] | None = None) -> Results:
    """New and changed files, once the task's processes are gone. `stand_ins` has other names and files for some."""
    results = Results()
    for name, info in walk(folder, results.skipped):
        try:
            if stand_ins and name in stand_ins and stat.S_ISREG(info.st_mode):
                results.add(*stand_ins[name])
            elif before.get(name) != fingerprint(info):
                results.add(name, _plain_file(folder, name, info))
        except InputError as error:
            results.skipped.append(f"{shown(name)} was not returned: {error}.")
            results.missed.append(name)
    return results


def collect_to_resume(folder: AttemptFolder, before: Manifest, half_written: Mapping[str, str]) -> Results:
    """The same with deletions, and with no half-written file under its own name.

    `half_written` names, for each such file, the last whole one of its series.
    """
    now = manifest(folder.work)
    torn = [name for name in half_written if before.get(name) != now.get(name)]
    kept = {name: (name, copy) for name in torn if (copy := folder.whole_copy(name)).exists()}
    dropped = [name for name in torn if name not in kept]
    # Trainers resume from the last folder of a name like checkpoint-500, so that must be whole or not be there.
    folders = tuple({match[0] for name in dropped if (match := _CHECKPOINT_FOLDER.match(name))})
    spoilt = {name for name in now if name.startswith(folders)}
    aside = {name: (f"{changes.HALF_WRITTEN}/{name}", folder.work / name) for name in [*dropped, *spoilt]}
    results = collect(folder.work, before, kept | aside)
    results.skipped[:0] = [
        *(f"{shown(name)} was being written at the stop, so its last whole version is kept" for name in kept),
        *(f"{shown(name)} was being written at the stop, {_SET_ASIDE}" for name in dropped),
    ]
    # A program may delete epoch6.pt and then begin epoch7.pt. Without the second, the first is still needed.
    for name in {half_written[name] for name in dropped} - now.keys():
        with suppress(InputError, FileNotFoundError):
            results.add(name, folder.whole_copy(name))
    needed = set(map(series, [*aside, *results.missed]))
    gone = [name for name in before if name in spoilt or (name not in now and series(name) not in needed)]
    results.entries[:0] = map(changes.deletion, gone[:MAX_FILES])
    return results


def snapshot(folder: AttemptFolder, before: Manifest, staging: Path) -> tuple[Results, Manifest]:
    """Whole copies of the new and changed files of a running task, and the manifest once the server has them.

    Deletions wait for the end, since what replaces a deleted file may not be whole yet.
    """
    results, after, appended = Results(), before.copy(), state_files.read(folder.appended_file, set[int]) or set()
    changed = [(name, seen) for name, seen in walk(folder.work, []) if before.get(name) != fingerprint(seen)]
    # Results that are appended to go last, so that they are not behind a checkpoint which counts them as done.
    for number, (name, _) in enumerate(sorted(changed, key=lambda file: file[1].st_ino in appended)):
        copy = staging / str(number)
        if info := copy_whole(folder.work, name, copy, appended=appended):
            after[name] = fingerprint(info)
        elif copy_whole(folder.whole, folder.whole_copy(name).name, copy):
            after[name] = UNKNOWN_VERSION
        else:
            continue
        results.add(name, copy)
    return results, after


def series(name: str) -> str:
    """The same for files that succeed each other, such as epoch6.pt and epoch7.pt."""
    return re.sub(r"[\d.]*\d", "#", name)


def walk(folder: Path, skipped: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders. Links are never followed, and what a running task deletes meanwhile is passed over."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(FileNotFoundError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                try:
                    name = clean_path(prefix + entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{name}/")
                    else:
                        yield name, entry.stat(follow_symlinks=False)
                except InputError as error:
                    skipped.append(f"{error} It was not returned.")
                except FileNotFoundError:
                    continue


def _plain_file(folder: Path, name: str, info: os.stat_result) -> Path:
    path = folder / name
    if stat.S_ISLNK(info.st_mode):
        if not stays_in(folder, path):
            raise InputError("it is a link that leaves the task's folder")
        if not path.is_file():
            raise InputError("it is a link, and not to a file")
        return path.resolve()
    if not stat.S_ISREG(info.st_mode):
        raise InputError("it is not a regular file")
    return path


def _content(path: Path, size_bytes: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        for position in range(0, size_bytes, _CHUNK_BYTES):
            yield file.read(min(_CHUNK_BYTES, size_bytes - position))
