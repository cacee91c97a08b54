"""What a task leaves in its folder. It is read only once the task's processes are gone, so nothing moves under it."""

import os
import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, stays_in
from gputide.core.units import describe_bytes

Manifest = dict[str, tuple[int, int, int]]

_CHUNK_BYTES = 256 * 1024
_MAX_NOTES = 20


def manifest(folder: Path) -> Manifest:
    return {name: _fingerprint(info) for name, info in _walk(folder, [])}


@dataclass
class Results:
    """New and changed files, as a tar that is made while it is sent, and notes on what was left behind."""

    members: list[tuple[bytes, Path, int]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def size_bytes(self) -> int:
        return sum(len(header) + size + _padding(size) for header, _, size in self.members) + 2 * tarfile.BLOCKSIZE

    @property
    def notes(self) -> list[str]:
        more = len(self.skipped) - _MAX_NOTES
        return self.skipped[:_MAX_NOTES] + ([f"{more:,} more files were not returned."] if more > 0 else [])

    def tar(self) -> Iterator[bytes]:
        for header, path, size in self.members:
            yield header
            with path.open("rb") as file:
                for position in range(0, size, _CHUNK_BYTES):
                    yield file.read(min(_CHUNK_BYTES, size - position))
            yield bytes(_padding(size))
        yield bytes(2 * tarfile.BLOCKSIZE)


def collect(folder: Path, before: Manifest) -> Results:
    results, room_bytes = Results(), MAX_FOLDER_BYTES
    for name, own_info in _walk(folder, results.skipped):
        if before.get(name) == _fingerprint(own_info):
            continue
        try:
            path, info = _plain_file(folder, name, own_info)
            if len(results.members) == MAX_FILES or info.st_size > room_bytes:
                raise InputError(f"results are limited to {MAX_FILES:,} files and {describe_bytes(MAX_FOLDER_BYTES)}")
        except InputError as error:
            results.skipped.append(f"{shown(name)} was not returned: {error}.")
            continue
        header = tarfile.TarInfo(name)
        header.size, header.mode = info.st_size, stat.S_IMODE(info.st_mode)
        results.members.append((header.tobuf(), path, info.st_size))
        room_bytes -= info.st_size
    return results


def _plain_file(folder: Path, name: str, info: os.stat_result) -> tuple[Path, os.stat_result]:
    path = folder / name
    if stat.S_ISLNK(info.st_mode):
        if not stays_in(folder, path):
            raise InputError("it is a link that leaves the task's folder")
        if not path.is_file():
            raise InputError("it is a link, and not to a file")
        return path.resolve(), path.stat()
    if not stat.S_ISREG(info.st_mode):
        raise InputError("it is not a regular file")
    return path, info


def _walk(folder: Path, skipped: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders. Links are never followed."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                try:
                    name = clean_path(prefix + entry.name)
                except InputError as error:
                    skipped.append(f"{error} It was not returned.")
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{name}/")
                else:
                    yield name, entry.stat(follow_symlinks=False)


def _fingerprint(info: os.stat_result) -> tuple[int, int, int]:
    return info.st_size, info.st_mtime_ns, info.st_ino


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE
