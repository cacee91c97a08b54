"""Where a pyproject.toml tells uv to get its dependencies from, in `[tool.uv.sources]` and `[[tool.uv.index]]`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from gputide.core.errors import InputError


@dataclass(frozen=True)
class UvSources:
    by_package: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    indexes: list[dict[str, Any]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.by_package or self.indexes)

    @property
    def outside_any_index(self) -> list[str]:
        """The packages that come from a repository, an address or a path.

        On an index, the same names may belong to someone else's packages.
        """
        return [name for name, sources in self.by_package.items() if not all("index" in source for source in sources)]

    @property
    def use_the_folder(self) -> bool:
        all_sources = chain.from_iterable(self.by_package.values())
        return any("path" in source or "workspace" in source for source in all_sources)

    @property
    def replace_the_default_index(self) -> bool:
        return any(index.get("default") for index in self.indexes)


def read(pyproject: dict[str, Any], dependencies: Iterable[str]) -> UvSources:
    """Read the project's indexes, and the sources of these dependencies.

    Other sources are left out, because they may belong to development tools that no task installs.
    """
    tool_settings = _get_table(pyproject, "tool")
    uv_settings = _get_table(tool_settings, "uv")
    installed_names = {package_name(line) for line in dependencies}
    by_package = {
        package_name(name): _as_tables(sources, f"tool.uv.sources.{name}")
        for name, sources in _get_table(uv_settings, "sources").items()
        if package_name(name) in installed_names
    }
    indexes = _as_tables(uv_settings.get("index", []), "tool.uv.index")
    return UvSources(by_package, indexes)


def package_name(requirement: str) -> str:
    """Return a requirement's name in the form that indexes compare: `Typing_Extensions>=4` is `typing-extensions`."""
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def _get_table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    table = parent.get(key, {})
    if not isinstance(table, dict):
        raise InputError(f"In pyproject.toml, {key} must be a table.")
    return table


def _as_tables(value: Any, key: str) -> list[dict[str, Any]]:
    tables = value if isinstance(value, list) else [value]
    if not all(isinstance(table, dict) for table in tables):
        raise InputError(f"In pyproject.toml, {key} must be a table or a list of tables.")
    return tables
