"""Where a pyproject.toml tells uv to get its dependencies from, in `[tool.uv.sources]` and `[[tool.uv.index]]`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gputide.core.errors import InputError

_FROM_THE_FOLDER = {"path", "workspace"}


@dataclass(frozen=True)
class UvSources:
    by_package: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    indexes: list[dict[str, Any]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.by_package or self.indexes)

    @property
    def outside_any_index(self) -> list[str]:
        """The packages that come from a repository, an address or a path. Their names may be strangers' on an index."""
        return [name for name, sources in self.by_package.items() if any("index" not in source for source in sources)]

    @property
    def use_the_folder(self) -> bool:
        return any(_FROM_THE_FOLDER & source.keys() for sources in self.by_package.values() for source in sources)

    @property
    def replace_the_default_index(self) -> bool:
        return any(index.get("default") for index in self.indexes)


def read(pyproject: dict[str, Any], dependencies: Iterable[str]) -> UvSources:
    """Only for these dependencies, since a source may be that of a development tool which no task installs."""
    settings = _table(_table(pyproject, "tool"), "uv")
    wanted = {package_name(line) for line in dependencies}
    by_package = {
        package_name(name): _tables(sources, f"tool.uv.sources.{name}")
        for name, sources in _table(settings, "sources").items()
        if package_name(name) in wanted
    }
    return UvSources(by_package, _tables(settings.get("index", []), "tool.uv.index"))


def package_name(requirement: str) -> str:
    """As indexes compare names: `Typing_Extensions>=4` gives `typing-extensions`."""
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    table = parent.get(key, {})
    if not isinstance(table, dict):
        raise InputError(f"In pyproject.toml, {key} must be a table.")
    return table


def _tables(value: Any, key: str) -> list[dict[str, Any]]:
    tables = value if isinstance(value, list) else [value]
    if not all(isinstance(table, dict) for table in tables):
        raise InputError(f"In pyproject.toml, {key} must be a table or a list of tables.")
    return tables
