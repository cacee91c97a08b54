"""Choosing the files that go with a task."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from gputide.core import requirements
from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_FOLDER_BYTES
from gputide.core.paths import clean_path, stays_in
from gputide.core.text import decode
from gputide.core.units import describe_bytes

# `.env` usually holds secrets, and the folder is going to someone else's machine.
_ALWAYS_IGNORED = (".git", ".hg/", ".svn/", ".env", ".DS_Store", "__pycache__/", ".*_cache/", "node_modules/")
_CREDENTIALS = (".ssh/", ".netrc", ".aws/", ".gnupg/", ".git-credentials", "**/gputide/login.json")
_IGNORE_FILES = (".gitignore", ".gputideignore")
_HINT = "Run it from the project's own folder, or list what the task does not need in .gputideignore."

Rules = list[tuple[Path, GitIgnoreSpec]]
"""Each with the folder that it is relative to. Later ones win."""


@dataclass
class Selection:
    root: Path
    names: list[str] = field(default_factory=list)
    files: int = 0
    size_bytes: int = 0
    left_out: list[str] = field(default_factory=list)
    unsendable: list[str] = field(default_factory=list)
    upload_id: str = ""
    hashes: dict[str, str] = field(default_factory=dict)
    """Of each file as it was sent. Both are set by sending it."""


def select(root: Path, include: Sequence[str] = ()) -> Selection:
    selection = Selection(root)
    patterns = [pattern.removeprefix("./") for pattern in include]
    # On a cluster people submit from their home folder, whose hidden files are all settings and keys.
    hidden = ["/.*"] if Path.home().resolve().is_relative_to(root.resolve()) else []
    wanted, clutter = _spec(patterns, "--include"), _spec([*_ALWAYS_IGNORED, *_CREDENTIALS, *hidden], "gputide")

    def visit(folder: Path, rules: Rules, *, ignored_above: bool) -> None:
        rules = [*rules, *_rules_in(folder)]
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            name = path.relative_to(root).as_posix() + "/" * is_folder
            is_clutter = clutter.match_file(name) or (is_folder and _is_environment(path))
            if wanted.match_file(name) or not (ignored_above or is_clutter or _is_ignored(path, rules)):
                if _add(selection, path, name) and is_folder:
                    visit(path, rules, ignored_above=False)
            elif is_folder and any(pattern.lstrip("/").startswith(name) for pattern in patterns):
                visit(path, rules, ignored_above=True)
            else:
                selection.left_out.append(name)
                if is_folder and not is_clutter:
                    _add(selection, path, name)  # empty, since a script may expect its `out/` to be there

    visit(root, _rules_above(root), ignored_above=False)
    for pattern in patterns:
        if not any(_spec([pattern], "--include").match_files(selection.names)):
            raise InputError(f"--include {shown(pattern)} matches nothing in this folder that can be sent.")
    return selection


def only(paths: Sequence[Path]) -> Selection:
    """These files and folders, with their paths from the nearest folder that has them all."""
    chosen = sorted({path.resolve() for path in paths})
    selection = Selection(Path(os.path.commonpath([path.parent for path in chosen])))
    for path in chosen:
        if not set(path.parents).isdisjoint(chosen):
            continue
        name = path.relative_to(selection.root).as_posix()
        inner = select(path) if path.is_dir() else None
        for part in inner.names if inner else [""]:
            _add(selection, path / part, f"{name}/{part}" if inner else name)
        if inner:
            selection.left_out += [f"{name}/{part}" for part in inner.left_out]
            selection.unsendable += inner.unsendable
    return selection


def everything(path: Path) -> Selection:
    """For a data set, which ignore rules are usually there to keep out of a repository."""
    path = path.resolve(strict=True)
    if not path.is_dir():
        return only([path])
    selection, pending = Selection(path), [path]
    while pending:
        for inner in sorted(pending.pop().iterdir()):
            is_folder = inner.is_dir() and not inner.is_symlink()
            if _add(selection, inner, inner.relative_to(path).as_posix() + "/" * is_folder) and is_folder:
                pending.append(inner)
    return selection


def requirements_of(selection: Selection) -> requirements.Requirements | None:
    needs = requirements.find(selection.root)
    return needs if needs and needs.file_name in selection.names else None


def _add(selection: Selection, path: Path, name: str) -> bool:
    if obstacle := _obstacle(selection.root, path, name):
        selection.unsendable.append(f"{name} ({obstacle})")
        return False
    selection.names.append(name)
    if not name.endswith("/"):
        selection.files += 1
        selection.size_bytes += path.lstat().st_size
    if len(selection.names) > MAX_FILES:
        raise InputError(f"{selection.root} has more than {MAX_FILES:,} files and folders. {_HINT}")
    if selection.size_bytes > MAX_FOLDER_BYTES:
        raise InputError(f"{selection.root} has more than {describe_bytes(MAX_FOLDER_BYTES)}. {_HINT}")
    return True


def _obstacle(root: Path, path: Path, name: str) -> str:
    try:
        clean_path(name)
    except InputError:
        return "its name is too long, or not UTF-8"
    if path.is_symlink():
        return "" if stays_in(root, path) else "a link that leaves the folder"
    return "" if path.is_dir() or path.is_file() else "not a regular file"


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _rules_above(root: Path) -> Rules:
    """Those of the repository that the folder is in, unless they ignore the folder itself."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
    rules = [*_rules_in(top, [".git/info/exclude"]), *(rule for folder in above for rule in _rules_in(folder))]
    return [] if above and _is_ignored(root, rules) else rules


def _rules_in(folder: Path, names: Sequence[str] = _IGNORE_FILES) -> Rules:
    return [
        (folder, _spec(decode(path.read_bytes()).splitlines(), str(path)))
        for name in names
        if (path := folder / name).is_file()
    ]


def _spec(patterns: Sequence[str], source: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def _is_ignored(path: Path, rules: Rules) -> bool:
    slash = "/" * (path.is_dir() and not path.is_symlink())
    verdicts = (spec.check_file(path.relative_to(folder).as_posix() + slash).include for folder, spec in rules[::-1])
    return next((verdict for verdict in verdicts if verdict is not None), False)
