"""Checking the names of files in a task's folder, so that none of them leads out of it."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_PATH_BYTES

NAME = re.compile(r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z")
"""The form of a team's or a data set's name, which becomes part of addresses and paths."""

_MAX_PART_BYTES = 255
_MAX_DEPTH = 100


def clean_path(name: str) -> str:
    """Normalise a name that is relative to the folder, and refuse one that leaves it. The folder itself is `.`."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"The name {shown(name)} leaves the task's folder.")
    try:
        encoded = str(path).encode()
    except UnicodeEncodeError:
        raise InputError(f"The name {shown(name)} is not UTF-8.") from None
    if b"\0" in encoded:
        raise InputError(f"The name {shown(name)} has a NUL character.")
    parts = encoded.split(b"/")
    longest_part = max(parts, key=len)
    if len(encoded) > MAX_PATH_BYTES or len(parts) > _MAX_DEPTH or len(longest_part) > _MAX_PART_BYTES:
        raise InputError(f"The name {shown(name)} is too long.")
    return str(path)


def inside(folder: Path, name: str) -> Path:
    """Return the path of `name` in `folder`, and refuse it if a link on the way leads elsewhere."""
    target = folder / clean_path(name)
    if target != folder and not stays_in(folder, target.parent):
        raise InputError(f"The name {shown(name)} leaves the folder through a link.")
    return target


def stays_in(folder: Path, path: Path) -> bool:
    """Return whether `path` is in `folder` once all links are followed."""
    try:
        return path.resolve().is_relative_to(folder.resolve())
    except (OSError, RuntimeError):  # The links form a loop.
        return False


class DatasetReference(NamedTuple):
    """How a task names a data set: `NAME`, with `USER/` before it or `:PATH` after it."""

    owner: str
    name: str
    path: str
    """Where the task also finds it in its folder, if anywhere."""

    @classmethod
    def parse(cls, text: str) -> Self:
        full_name, colon, path = text.partition(":")
        owner, _, name = full_name.rpartition("/")
        if not colon:
            return cls(owner, name, "")
        if PurePosixPath(path).is_absolute() or path.startswith("~") or clean_path(path) == ".":
            raise InputError(
                f"In {shown(text)}, the path must be one inside the task's folder, like {name}:data/{name}."
            )
        return cls(owner, name, clean_path(path))

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}" if self.owner else self.name
