"""Reading the files in which a project declares its environment. Nothing in them is trusted."""

import os
import tomllib
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gputide.core.errors import InputError, shown
from gputide.core.paths import stays_in
from gputide.core.text import decode
from gputide.core.units import describe_bytes

MAX_LOCK_BYTES = 8 * 2**20
_MAX_BYTES = 2**20

Table = dict[str, Any]


class ProjectFolder:
    def __init__(self, root: Path, sent_names: Container[str] | None = None) -> None:
        """With `sent_names`, only those files count, because no other reaches the host."""
        self.root = root
        self._sent_names = sent_names
        self._passed_over: set[str] = set()

    def pass_over(self, name: str) -> None:
        """From now on, act as if the folder lacked this file."""
        self._passed_over.add(name)

    def has(self, name: str) -> bool:
        return name not in self._passed_over and self._exists(name) and not self.leaves_out(name)

    def leaves_out(self, name: str) -> bool:
        if self._sent_names is None or not self._exists(name):
            return False
        return Path(os.path.normpath(name)).as_posix() not in self._sent_names

    def read_text(self, name: str, max_bytes: int = _MAX_BYTES) -> str:
        if not self.has(name):
            raise InputError(f"{shown(name)} is not a file in the task's folder.")
        path = self.root / name
        if path.stat().st_size > max_bytes:
            raise InputError(f"{shown(name)} is larger than {describe_bytes(max_bytes)}.")
        return decode(path.read_bytes(), name=shown(name))

    def read_toml(self, name: str) -> Table:
        """A file that is missing reads as an empty one."""
        return parse_toml(self.read_text(name), name) if self.has(name) else {}

    def _exists(self, name: str) -> bool:
        path = self.root / name
        # Path.is_file would raise for a name that is too long.
        return "\0" not in name and os.path.isfile(path) and stays_in(self.root, path)  # noqa: PTH113


def parse_toml(text: str, name: str) -> Table:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}.") from None


def get_table(document: Table, dotted_key: str) -> Table:
    """Return a table such as `tool.uv`, which is empty if the document lacks it."""
    table = document
    for key in dotted_key.split("."):
        table = table.get(key, {})
        if not isinstance(table, dict):
            raise InputError(f"In pyproject.toml, {key} must be a table.")
    return table


@contextmanager
def expecting_the_format_of(name: str) -> Iterator[None]:
    """Report a file that has a value of the wrong type, or lacks one, as the borrower's mistake."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{name} lacks a value for {error}.") from None
    except (AttributeError, TypeError):
        raise InputError(f"{name} has a value of another kind than its format requires.") from None
