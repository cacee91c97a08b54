"""Putting a manifest's entries into a folder in which nothing is running."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path

from gputide.agent.state import folders
from gputide.core.errors import InputError, shown
from gputide.core.layout import date_folders
from gputide.core.manifests import Entry
from gputide.core.paths import inside

WriteFile = Callable[[Entry, Path], None]
"""A function that creates a file with an entry's content."""


class Placer:
    """Each entry takes the place of whatever is in its way, and no link is ever followed.

    The task may have put a folder where a file or a link was, or a file where a folder was.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._real_folders = {""}
        self._time_by_folder: dict[str, float] = {}

    def place(self, entry: Entry, write_file: WriteFile) -> None:
        if entry.kind == "deleted":
            _remove_file_or_link(inside(self._root, entry.path))
        elif entry.kind == "folder":
            self._make_folder(entry.path)
            if entry.modified_at:
                self._time_by_folder[entry.path] = entry.modified_at
        elif entry.kind == "link":
            self._clear(entry.path).symlink_to(entry.target)
        else:
            path = self._clear(entry.path)
            write_file(entry, path)
            path.chmod(entry.permissions)
            if entry.modified_at:
                os.utime(path, (entry.modified_at, entry.modified_at))

    def link_to_dataset(self, name: str, target: str) -> None:
        """A link takes the place of an empty folder, which is how an ignored `data/` arrives, but of no file."""
        self._make_folder(posixpath.dirname(name))
        path = self._root / name
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            raise InputError(f"a data set cannot be at {shown(name)}, because the task has files of its own there")
        self._clear(name).symlink_to(target)

    def finish(self) -> None:
        date_folders(self._time_by_folder, self._root)

    def _make_folder(self, name: str) -> None:
        if name in self._real_folders:
            return
        self._make_folder(posixpath.dirname(name))
        path = self._root / name
        _remove_file_or_link(path)
        path.mkdir(exist_ok=True)
        self._real_folders.add(name)

    def _clear(self, name: str) -> Path:
        """Make the parent folders of `name`, remove whatever has that name, and return its path."""
        self._make_folder(posixpath.dirname(name))
        path = self._root / name
        if os.path.lexists(path):
            _remove_file_or_link(path)
            if path.is_dir():
                folders.remove_tree(path)
                self._real_folders = {""}
        return path


def _remove_file_or_link(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
