"""The links and the folders that a task has made or changed, which travel beside its files."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from msgspec import Meta, Struct

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_FILES, MAX_PATH_BYTES
from gputide.core.paths import clean_path, inside

MAX_UNIX_SECONDS = 2**33
_Time = Annotated[float, Meta(ge=0, le=MAX_UNIX_SECONDS)]
_Target = Annotated[str, Meta(min_length=1, max_length=MAX_PATH_BYTES)]


class Layout(Struct):
    folders: Annotated[dict[str, _Time], Meta(max_length=MAX_FILES)] = {}
    """When each folder was last modified, in Unix seconds. Programs pick their latest checkpoint by that."""
    links: Annotated[dict[str, _Target], Meta(max_length=MAX_FILES)] = {}
    """The target of each link, relative to the folder that the link is in."""

    def check(self) -> None:
        """Refuse a name, or a link's target, that leads out of the task's folder."""
        for name in (*self.folders, *self.links):
            if clean_path(name) != name or name == ".":
                raise InputError(f"{shown(name)} is not a name inside the task's folder.")
        for name, target in self.links.items():
            check_link(name, target)

    def under(self, folder: str) -> Self:
        """Return the layout as it is when the task's folder becomes a subfolder of another."""
        return type(self)(
            folders={str(PurePosixPath(folder, name)): time for name, time in self.folders.items()},
            links={str(PurePosixPath(folder, name)): target for name, target in self.links.items()},
        )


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
