"""Choosing and packing the files that go with a task."""

import hashlib
import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pathspec import GitIgnoreSpec

from gputide.core.errors import InputError
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, stays_in
from gputide.core.units import describe_bytes

# `.env` usually holds secrets, and the folder is going to someone else's machine.
_ALWAYS_IGNORED = (".git", ".hg/", ".svn/", ".env", ".DS_Store", "__pycache__/", ".*_cache/", "node_modules/")
_IGNORE_FILES = (".gitignore", ".gputideignore")
_HINT = "Run it from the project's own folder, or list what the task does not need in .gputideignore."

Rules = list[tuple[str, GitIgnoreSpec]]
"""Each with the folder that it is relative to. Later ones win."""


@dataclass
class Selection:
    root: Path
    names: list[str] = field(default_factory=list)
    files: int = 0
    size_bytes: int = 0
    left_out: list[str] = field(default_factory=list)


def select(root: Path, include: Sequence[str] = ()) -> Selection:
    selection = Selection(root)
    patterns = [pattern.removeprefix("./") for pattern in include]
    wanted = _spec(patterns, "--include")

    def visit(prefix: str, rules: Rules, *, ignored_above: bool) -> None:
        rules = [*rules, *_rules_in(root, prefix)]
        for path in sorted((root / prefix).iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            name = prefix + path.name + "/" * is_folder
            is_environment = is_folder and ((path / "pyvenv.cfg").exists() or (path / "conda-meta").exists())
            if not wanted.match_file(name) and (ignored_above or is_environment or _is_ignored(name, rules)):
                if is_folder and any(pattern.lstrip("/").startswith(name) for pattern in patterns):
                    visit(name, rules, ignored_above=True)
                else:
                    selection.left_out.append(name)
            elif path.is_symlink() and not stays_in(root, path):
                selection.left_out.append(f"{name} (a link that leaves the folder)")
            elif is_folder or path.is_file() or path.is_symlink():
                _add(selection, name, 0 if is_folder else path.lstat().st_size)
                if is_folder:
                    visit(name, rules, ignored_above=False)
            else:
                selection.left_out.append(f"{name} (not a regular file)")

    visit("", [("", _spec(_ALWAYS_IGNORED, "gputide"))], ignored_above=False)
    return selection


def pack(selection: Selection, archive: IO[bytes]) -> dict[str, str]:
    """Write a tar, and return the hash of each file as it was sent."""
    hashes = {}
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in selection.names:
            path = selection.root / name
            # No times or owners, so that an unchanged folder is the same upload again.
            info = tarfile.TarInfo(name)
            if path.is_symlink():
                info.type, info.linkname = tarfile.SYMTYPE, os.path.relpath(path.resolve(), path.parent.resolve())
                tar.addfile(info)
            elif path.is_dir():
                info.type, info.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(info)
            else:
                with path.open("rb") as file:
                    status, reader = os.fstat(file.fileno()), _HashingReader(file)
                    info.size, info.mode = status.st_size, status.st_mode & 0o777
                    tar.addfile(info, reader)
                    hashes[name] = reader.content.hexdigest()
    archive.seek(0)
    return hashes


class _HashingReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.content = file, hashlib.sha256()

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(size)
        self.content.update(data)
        return data


def _add(selection: Selection, name: str, size_bytes: int) -> None:
    clean_path(name)
    selection.names.append(name)
    selection.files += not name.endswith("/")
    selection.size_bytes += size_bytes
    if len(selection.names) > MAX_FILES:
        raise InputError(f"{selection.root} has more than {MAX_FILES:,} files and folders. {_HINT}")
    if selection.size_bytes > MAX_FOLDER_BYTES:
        raise InputError(f"{selection.root} has more than {describe_bytes(MAX_FOLDER_BYTES)}. {_HINT}")


def _rules_in(root: Path, prefix: str) -> Rules:
    files = [path for name in _IGNORE_FILES if (path := root / prefix / name).is_file()]
    return [(prefix, _spec(_lines(path), str(path))) for path in files]


def _lines(path: Path) -> list[str]:
    data = path.read_bytes()
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # what PowerShell's > writes
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").splitlines()


def _spec(patterns: Sequence[str], source: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def _is_ignored(name: str, rules: Rules) -> bool:
    verdicts = (spec.check_file(name.removeprefix(prefix)).include for prefix, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)
