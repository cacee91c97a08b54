"""Choosing the files that go with a task or into a data set."""

import hashlib
import os
import re
import stat
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gputide.client._ignore_rules import (
    IgnoreFile,
    compile_patterns,
    find_tracked_names,
    ignore_files_above,
    ignore_files_in,
    is_ignored,
    is_real_folder,
)
from gputide.client._memory import KnownFolder, Memory, version_of
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES, MAX_PROJECT_NAME
from gputide.core.manifests import usual_mode
from gputide.core.paths import DatasetReference, clean_path, stays_in
from gputide.core.projects import detection
from gputide.core.projects.detection import Project
from gputide.core.projects.folder import ProjectFolder
from gputide.core.units import describe_bytes

_CLUTTER_PATTERNS = (".git", ".hg/", ".svn/", ".DS_Store", "__pycache__/", ".*_cache/", "node_modules/")
# These usually hold secrets, and the folder is going to someone else's machine.
_CREDENTIAL_PATTERNS = (".env", ".ssh/", ".netrc", ".aws/", ".gnupg/", ".git-credentials", "**/gputide/login.json")
_CHECKPOINT_NAME = re.compile(r".*\.(pt|pth|ckpt|safetensors|keras)|(checkpoint|ckpt)[-_]?\d+", re.IGNORECASE)
_SEARCHED_FILES = 200
_READABLE_BITS = 0o444
_PATH_HASH_CHARACTERS = 6
_TOO_LARGE_ADVICE = "Run it from the project's own folder, or list what the task does not need in .gputideignore."


class LocalFile(Struct, gc=False):
    name: str
    size_bytes: int
    mode: int
    version: int


@dataclass
class Selection:
    """The files to send. Each name is relative to `root`, and that of a folder ends in a slash."""

    root: Path
    names: list[str] = field(default_factory=list)
    files: list[LocalFile] = field(default_factory=list)
    link_names: list[str] = field(default_factory=list)
    size_bytes: int = 0
    left_out: list[str] = field(default_factory=list)
    """The names that an ignore rule excludes."""
    left_out_checkpoints: list[str] = field(default_factory=list)
    """Those of them that are, or seem to hold, a model's checkpoint."""
    unsendable: list[str] = field(default_factory=list)
    """The names that cannot be sent, each followed by the reason."""
    dataset_paths: list[str] = field(default_factory=list)
    """The names that are not sent, because a data set takes their place."""
    memory: Memory | None = None
    upload_id: str = ""
    """It is set once the files have been sent, and so are the hashes of their manifest's pages."""
    page_hashes: list[str] = field(default_factory=list)

    @property
    def file_count(self) -> int:
        return len(self.files) + len(self.link_names)


def project_name(root: Path) -> str:
    """Return a name such as `resnet-3fa9c1`. Edits keep it, and another folder with the same name has another."""
    real_root = root.resolve()
    path_hash = hashlib.sha256(os.fsencode(real_root)).hexdigest()[:_PATH_HASH_CHARACTERS]
    readable_name = re.sub(r"[^\w.-]", "_", real_root.name)
    return f"{readable_name}-{path_hash}"[-MAX_PROJECT_NAME:]


def select_project(root: Path, include: Sequence[str] = (), *, datasets: Iterable[str] = ()) -> Selection:
    """Select a folder's files, except for those that are ignored. The patterns in `include` override every rule.

    Whatever is at the path of one of the task's `datasets` is not selected.
    """
    include_patterns = [pattern.removeprefix("./") for pattern in include]
    dataset_paths = {DatasetReference.parse(reference).path for reference in datasets}
    walk = _ProjectWalk(root, include_patterns, dataset_paths)
    walk.visit("", ignore_files_above(root), is_folder_ignored=False)
    _check_that_each_pattern_matches(include_patterns, walk.selection)
    return walk.selection


class _ProjectWalk:
    def __init__(self, root: Path, include_patterns: Sequence[str], dataset_paths: Container[str]) -> None:
        self._root = root
        self._memory = Memory.load(root)
        self._include_patterns = include_patterns
        self._included = compile_patterns(include_patterns, source="--include")
        self._built_in_patterns = _built_in_patterns(root)
        self._built_in_rules = compile_patterns(self._built_in_patterns, source="gputide")
        self._tracked_names = find_tracked_names(root)
        self._dataset_paths = dataset_paths
        self.selection = Selection(root, memory=self._memory)

    def visit(self, prefix: str, inherited_ignore_files: list[IgnoreFile], *, is_folder_ignored: bool) -> None:
        """Matching names against the rules is slow. So a file that the same rules let through last time is not."""
        folder = self._root / prefix
        ignore_files = [*inherited_ignore_files, *ignore_files_in(folder)]
        rules = self._digest_of_rules(ignore_files, is_folder_ignored=is_folder_ignored)
        known = self._memory.folders.get(prefix)
        admitted_before = set(known.admitted_names.split("/")) if known and known.rules == rules else set()
        admitted = []
        for own_name in sorted(os.listdir(folder)):  # noqa: PTH208
            name = prefix + own_name
            if name in self._dataset_paths:
                self.selection.dataset_paths.append(name)
                continue
            is_admitted = own_name in admitted_before and _add_if_plain_file(self.selection, name)
            if not is_admitted:
                is_admitted = self._judge(folder / own_name, ignore_files, is_folder_ignored=is_folder_ignored)
            if is_admitted:
                admitted.append(own_name)
        self._memory.folders[prefix] = KnownFolder(rules, "/".join(admitted))

    def _digest_of_rules(self, ignore_files: Sequence[IgnoreFile], *, is_folder_ignored: bool) -> str:
        texts = [(str(ignore_file.folder), ignore_file.text) for ignore_file in ignore_files]
        return hashlib.sha256(repr((self._built_in_patterns, texts, is_folder_ignored)).encode()).hexdigest()

    def _judge(self, path: Path, ignore_files: list[IgnoreFile], *, is_folder_ignored: bool) -> bool:
        """Select a file or a folder, or leave it out. Return whether it is a file that no rule excludes."""
        selection = self.selection
        name = _relative_name(path, self._root)
        is_folder = name.endswith("/")
        is_always_excluded = self._built_in_rules.match_file(name) or (is_folder and _is_python_environment(path))
        is_excluded = is_folder_ignored or is_always_excluded or is_ignored(path, ignore_files)
        is_tracked = name in self._tracked_names and not (is_always_excluded or _is_ignored_by_us(path, ignore_files))
        if not is_excluded or (is_tracked and not is_folder) or self._included.match_file(name):
            was_added = _add_if_sendable(selection, path, name)
            if was_added and is_folder:
                self.visit(name, ignore_files, is_folder_ignored=False)
            return was_added and not is_folder and not is_excluded
        if is_folder and (is_tracked or _names_something_inside(self._include_patterns, name)):
            self.visit(name, ignore_files, is_folder_ignored=True)
            return False
        selection.left_out.append(name)
        if not is_always_excluded and _holds_a_checkpoint(path):
            selection.left_out_checkpoints.append(name)
        if is_folder and not is_always_excluded:
            # Send the folder without its contents, since a script may expect its `out/` to exist.
            _add_if_sendable(selection, path, name)
        return False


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


def read_project(selection: Selection, body: Mapping[str, Any]) -> Project:
    """Return what the selected files declare, for the task that `body` describes."""
    return detection.read(
        ProjectFolder(selection.root, selection.names),
        [str(word) for word in body.get("command") or []],
        install_from=body.get("install_from") or "",
        python=body.get("python") or "",
    )


def installation_fields(project: Project) -> dict[str, Any]:
    if project.declares_anything:
        return {"install": True, "project": msgspec.to_builtins(project.needs)}
    return {"install": False, "install_from": None, "python": None}


def _built_in_patterns(root: Path) -> list[str]:
    patterns = [*_CLUTTER_PATTERNS, *_CREDENTIAL_PATTERNS]
    # On a cluster, people submit from their home folder, whose hidden files are all settings and keys.
    if Path.home().resolve().is_relative_to(root.resolve()):
        patterns.append("/.*")
    return patterns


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
    if not _add_if_plain_file(selection, name):
        selection.names.append(name)
        if not name.endswith("/"):
            selection.link_names.append(name)
        _check_limits(selection)
    return True


def _add_if_plain_file(selection: Selection, name: str) -> bool:
    """This runs for every file, so it works with strings, which are several times as quick as paths."""
    info = os.lstat(f"{selection.root}/{name}")
    if not stat.S_ISREG(info.st_mode) or not info.st_mode & _READABLE_BITS:
        return False
    mode = usual_mode(executable=bool(info.st_mode & stat.S_IXUSR))
    selection.names.append(name)
    selection.files.append(LocalFile(name, info.st_size, mode, version_of(info)))
    selection.size_bytes += info.st_size
    _check_limits(selection)
    return True


def _check_limits(selection: Selection) -> None:
    if len(selection.names) > MAX_FILES:
        raise InputError(f"{selection.root} has more than {MAX_FILES:,} files and folders. {_TOO_LARGE_ADVICE}")
    if selection.size_bytes > MAX_FOLDER_BYTES:
        raise InputError(f"{selection.root} has more than {describe_bytes(MAX_FOLDER_BYTES)}. {_TOO_LARGE_ADVICE}")


def _why_unsendable(root: Path, path: Path, name: str) -> str | None:
    try:
        clean_path(name)
    except InputError:
        return "its name is too long, or not UTF-8"
    if path.is_symlink():
        return None if stays_in(root, path) else "a link that leaves the folder"
    if not path.is_dir() and not path.is_file():
        return "not a regular file"
    if not os.access(path, os.R_OK) or not path.stat().st_mode & _READABLE_BITS:
        return "you may not read it"
    return None
