"""Reading .gitignore and .gputideignore files, and applying them as git does."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from gputide.core.errors import InputError
from gputide.core.text import decode

_OWN_FILE_NAME = ".gputideignore"
_IGNORE_FILE_NAMES = (".gitignore", _OWN_FILE_NAME)


class IgnoreFile(NamedTuple):
    folder: Path
    """The folder that the patterns are relative to."""
    patterns: GitIgnoreSpec
    is_gits: bool
    text: str


def compile_patterns(patterns: Sequence[str], *, source: str) -> GitIgnoreSpec:
    """Compile patterns in the syntax of .gitignore. `source` names their origin in an error message."""
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def ignore_files_in(folder: Path, names: Sequence[str] = _IGNORE_FILE_NAMES) -> list[IgnoreFile]:
    ignore_files = []
    for name in names:
        path = folder / name
        if path.is_file():
            text = decode(path.read_bytes(), str(path))
            patterns = compile_patterns(text.splitlines(), source=str(path))
            ignore_files.append(IgnoreFile(folder, patterns, is_gits=name != _OWN_FILE_NAME, text=text))
    return ignore_files


def ignore_files_above(root: Path) -> list[IgnoreFile]:
    """Return the ignore files that `root` inherits from its git repository, or none if they ignore `root` itself."""
    repository = _find_repository(root) or root
    parents = [folder for folder in reversed(root.parents) if folder.is_relative_to(repository)]
    ignore_files = ignore_files_in(repository, [".git/info/exclude"])
    for folder in parents:
        ignore_files += ignore_files_in(folder)
    if parents and is_ignored(root, ignore_files):
        return []
    return ignore_files


def is_ignored(path: Path, ignore_files: Sequence[IgnoreFile]) -> bool:
    """Say whether a path is ignored. The last file with a pattern that matches it decides."""
    suffix = "/" if is_real_folder(path) else ""
    for ignore_file in reversed(ignore_files):
        name = path.relative_to(ignore_file.folder).as_posix() + suffix
        verdict = ignore_file.patterns.check_file(name).include
        if verdict is not None:
            return verdict
    return False


def find_tracked_names(root: Path) -> set[str]:
    """Return the files below `root` that git tracks although it would ignore them, and the folders that they are in.

    A folder's name ends in a slash. There are none if `root` is in no repository, or if git is not installed.
    """
    if _find_repository(root) is None:
        return set()
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=root, capture_output=True, check=False).stdout
    except FileNotFoundError:
        return set()
    names = set()
    for name in filter(None, os.fsdecode(listing).split("\0")):
        names.add(name)
        names.update(f"{folder}/" for folder in PurePosixPath(name).parents)
    return names


def is_real_folder(path: Path) -> bool:
    """Say whether a path is a folder, and not a link to one."""
    return path.is_dir() and not path.is_symlink()


def _find_repository(path: Path) -> Path | None:
    for folder in (path, *path.parents):
        if (folder / ".git").exists():
            return folder
    return None
