"""The links and the folders that a task has made or changed, which travel beside its files."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from gputide.core.errors import InputError, shown
from gputide.core.paths import clean_path, inside

MAX_UNIX_SECONDS = 2**33


class Layout(Struct):
    folders: dict[str, float] = {}
    """When each folder was last modified, in Unix seconds. Programs pick their latest checkpoint by that."""
    links: dict[str, str] = {}
    """The target of each link, relative to the folder that the link is in."""
    torn_folders: list[str] = []
    """The checkpoint folders that a task was still writing when it ended."""


def destination(name: str, target: str) -> str:
    """Return the name that a link leads to, if no other link is on the way."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), target))


def check_link(name: str, target: str) -> None:
    if not target or "\0" in target:
        raise InputError(f"The link {shown(name)} has no valid target.")
    try:
        clean_path(destination(name, target))
    except InputError:
        raise InputError(f"The link {shown(name)} points outside the task's folder.") from None


def date_folders(time_by_folder: Mapping[str, float], root: Path) -> None:
    """Give the folders their times. Do this last, since whatever is put in a folder changes its time."""
    for name, modified_at in time_by_folder.items():
        path = inside(root, name)
        if path.is_dir() and not path.is_symlink():
            os.utime(path, (modified_at, modified_at))
