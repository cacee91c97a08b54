"""Names inside a task's folder."""

import re
from pathlib import Path, PurePosixPath

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_PATH_BYTES

NAME = re.compile(r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}\Z")
"""Of a team or a data set, which is part of addresses and paths."""

_MAX_NAME_BYTES = 255
_MAX_DEPTH = 100


def clean_path(name: str) -> str:
    """Normalise a name relative to the folder, which itself is `.`. Refuse one that leaves it."""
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
    if len(encoded) > MAX_PATH_BYTES or len(parts) > _MAX_DEPTH or max(map(len, parts)) > _MAX_NAME_BYTES:
        raise InputError(f"The name {shown(name)} is too long.")
    return str(path)


def inside(folder: Path, name: str) -> Path:
    """Where `name` goes in `folder`, provided that no link on the way leads elsewhere."""
    target = folder / clean_path(name)
    if target != folder and not stays_in(folder, target.parent):
        raise InputError(f"The name {shown(name)} leaves the folder through a link.")
    return target


def stays_in(folder: Path, path: Path) -> bool:
    try:
        return path.resolve().is_relative_to(folder.resolve())
    except (OSError, RuntimeError):  # a loop of links
        return False
