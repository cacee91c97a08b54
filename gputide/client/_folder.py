"""Choosing the files that go with a task or into a data set."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from gputide.client._ignore_rules import (
    IgnoreFile,
    compile_patterns,
    find_tracked_names,
    ignore_files_above,
    ignore_files_in,
    is_ignored,
    is_real_folder,
)
from gputide.core import requirements
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, stays_in
from gputide.core.units import describe_bytes

_CLUTTER_PATTERNS = (".git", ".hg/", ".svn/", ".DS_Store", "__pycache__/", ".*_cache/", "node_modules/")
# These usually hold secrets, and the folder is going to someone else's machine.
_CREDENTIAL_PATTERNS = (".env", ".ssh/", ".netrc", ".aws/", ".gnupg/", ".git-credentials", "**/gputide/login.json")
_CHECKPOINT_NAME = re.compile(r".*\.(pt|pth|ckpt|safetensors|keras)|(checkpoint|ckpt)[-_]?\d+", re.IGNORECASE)
_SEARCHED_FILES = 200
_TOO_LARGE_ADVICE = "Run it from the project's own folder, or list what the task does not need in .gputideignore."


@dataclass
class Selection:
    """The files to send. Each name is relative to `root`, and that of a folder ends in a slash."""

    root: Path
    names: list[str] = field(default_factory=list)
    file_count: int = 0
    size_bytes: int = 0
    left_out: list[str] = field(default_factory=list)
    """The names that an ignore rule excludes."""
    left_out_checkpoints: list[str] = field(default_factory=list)
    """Those of them that are, or seem to hold, a model's checkpoint."""
    unsendable: list[str] = field(default_factory=list)
    """The names that cannot be sent, each followed by the reason."""
    upload_id: str = ""
    """It is set once the files have been sent."""
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file as it was sent. It is filled in by sending them."""


def select_project(root: Path, include: Sequence[str] = ()) -> Selection:
    """Select a folder's files, except for those that are ignored. The patterns in `include` override every rule."""
    selection = Selection(root)
    include_patterns = [pattern.removeprefix("./") for pattern in include]
    included = compile_patterns(include_patterns, source="--include")
    built_in_rules = _built_in_rules(root)
    tracked_names = find_tracked_names(root)

    def visit(folder: Path, inherited_ignore_files: list[IgnoreFile], *, is_folder_ignored: bool) -> None:
        ignore_files = [*inherited_ignore_files, *ignore_files_in(folder)]
        for path in sorted(folder.iterdir()):
            name = _relative_name(path, root)
            is_folder = name.endswith("/")
            is_always_excluded = built_in_rules.match_file(name) or (is_folder and _is_python_environment(path))
            is_excluded = is_folder_ignored or is_always_excluded or is_ignored(path, ignore_files)
            is_tracked = name in tracked_names and not is_always_excluded and not _is_ignored_by_us(path, ignore_files)
            if not is_excluded or (is_tracked and not is_folder) or included.match_file(name):
                was_added = _add_if_sendable(selection, path, name)
                if was_added and is_folder:
                    visit(path, ignore_files, is_folder_ignored=False)
            elif is_folder and (is_tracked or _names_something_inside(include_patterns, name)):
                visit(path, ignore_files, is_folder_ignored=True)
            else:
                selection.left_out.append(name)
                if not is_always_excluded and _holds_a_checkpoint(path):
                    selection.left_out_checkpoints.append(name)
                if is_folder and not is_always_excluded:
                    # Send the folder without its contents, since a script may expect its `out/` to exist.
                    _add_if_sendable(selection, path, name)

    visit(root, ignore_files_above(root), is_folder_ignored=False)
    _check_that_each_pattern_matches(include_patterns, selection)
    return selection


def select_paths(paths: Sequence[Path]) -> Selection:
    """Select these files and folders. Their names are relative to the nearest folder that contains them all."""
    resolved_paths = sorted({path.resolve() for path in paths})
    root = Path(os.path.commonpath([path.parent for path in resolved_paths]))
    selection = Selection(root)
    for path in resolved_paths:
        is_inside_another = not set(path.parents).isdisjoint(resolved_paths)
        if is_inside_another:
            continue
        name = path.relative_to(root).as_posix()
        if not path.is_dir():
            _add_if_sendable(selection, path, name)
            continue
        contents = select_project(path)
        for inner_name in contents.names:
            _add_if_sendable(selection, path / inner_name, f"{name}/{inner_name}")
        selection.left_out += [f"{name}/{inner_name}" for inner_name in contents.left_out]
        selection.unsendable += contents.unsendable
    return selection


def select_everything(source: Path) -> Selection:
    """Select a file, or all of a folder, for a data set.

    Ignore rules do not apply, since their usual purpose is to keep just such data out of a repository.
    """
    source = source.resolve(strict=True)
    if not source.is_dir():
        return select_paths([source])
    selection = Selection(source)
    unvisited_folders = [source]
    while unvisited_folders:
        folder = unvisited_folders.pop()
        for path in sorted(folder.iterdir()):
            name = _relative_name(path, source)
            was_added = _add_if_sendable(selection, path, name)
            if was_added and name.endswith("/"):
                unvisited_folders.append(path)
    return selection


def find_requirements(selection: Selection) -> requirements.Requirements | None:
    """Return the folder's requirements, if the file that lists them is among those that are sent."""
    declared = requirements.find(selection.root)
    if declared and declared.file_name in selection.names:
        return declared
    return None


def _built_in_rules(root: Path) -> GitIgnoreSpec:
    patterns = [*_CLUTTER_PATTERNS, *_CREDENTIAL_PATTERNS]
    # On a cluster, people submit from their home folder, whose hidden files are all settings and keys.
    if Path.home().resolve().is_relative_to(root.resolve()):
        patterns.append("/.*")
    return compile_patterns(patterns, source="gputide")


def _is_ignored_by_us(path: Path, ignore_files: Sequence[IgnoreFile]) -> bool:
    return is_ignored(path, [ignore_file for ignore_file in ignore_files if not ignore_file.is_gits])


def _holds_a_checkpoint(path: Path) -> bool:
    """An ignored folder may have millions of files, so only its first are looked at."""
    first_contents = islice(path.rglob("*"), _SEARCHED_FILES) if is_real_folder(path) else []
    return any(_CHECKPOINT_NAME.fullmatch(candidate.name) for candidate in chain([path], first_contents))


def _relative_name(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix()
    return f"{name}/" if is_real_folder(path) else name


def _is_python_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _names_something_inside(patterns: Sequence[str], folder_name: str) -> bool:
    return any(pattern.lstrip("/").startswith(folder_name) for pattern in patterns)


def _check_that_each_pattern_matches(include_patterns: Sequence[str], selection: Selection) -> None:
    for pattern in include_patterns:
        matches = compile_patterns([pattern], source="--include").match_files(selection.names)
        if not any(matches):
            raise InputError(f"--include {shown(pattern)} matches nothing in this folder that can be sent.")


def _add_if_sendable(selection: Selection, path: Path, name: str) -> bool:
    """Add a path to the selection, and return whether that worked. Raise InputError if it grows too large."""
    if reason := _why_unsendable(selection.root, path, name):
        selection.unsendable.append(f"{name} ({reason})")
        return False
    selection.names.append(name)
    if not name.endswith("/"):
        selection.file_count += 1
        selection.size_bytes += path.lstat().st_size
    if len(selection.names) > MAX_FILES:
        raise InputError(f"{selection.root} has more than {MAX_FILES:,} files and folders. {_TOO_LARGE_ADVICE}")
    if selection.size_bytes > MAX_FOLDER_BYTES:
        raise InputError(f"{selection.root} has more than {describe_bytes(MAX_FOLDER_BYTES)}. {_TOO_LARGE_ADVICE}")
    return True


def _why_unsendable(root: Path, path: Path, name: str) -> str | None:
    try:
        clean_path(name)
    except InputError:
        return "its name is too long, or not UTF-8"
    if path.is_symlink():
        return None if stays_in(root, path) else "a link that leaves the folder"
    if path.is_dir() or path.is_file():
        return None
    return "not a regular file"
