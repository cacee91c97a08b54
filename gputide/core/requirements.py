"""Reading what a project says that it needs installed, from requirements.txt or pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gputide.core import uv_sources
from gputide.core.errors import InputError, shown
from gputide.core.paths import stays_in
from gputide.core.text import decode
from gputide.core.uv_sources import UvSources, package_name

_MAX_BYTES = 2**20
_MAX_FILES = 50
_LINE_CONTINUATION = re.compile(r"\\\r?\n")
_COMMENT = re.compile(r"(^|\s)#.*")
_HASH_OPTION = re.compile(r"\s+--hash[= ]\w+:\w+")
# This matches a name with extras, versions and markers. It cannot match an address, a path or an option.
_NAME_AND_VERSION = re.compile(r"""[A-Za-z0-9](?:[\w.,*+!~<>=()\[\];'"-]|\s(?!-))*""")
_ADDRESS_OR_BUILD_OPTION = re.compile(r"--(pre|prefer-binary|(no|only)-binary\b.*)|.*\bhttps?://\S+.*")
_ARCHIVE = re.compile(r"[^\s;]+\.(whl|zip|tgz|tar(\.\w+)?)\b(?![\w.-]).*")
_INCLUDE = re.compile(r"(?P<option>-r|--requirement|-c|--constraint)[\s=]*(?P<path>.+)")
_PROJECT_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?(?:\[(?P<extras>[\w, -]+)\])?")
_DEFAULT_INDEX = re.compile(r"(-i|--index-url)\b.*")
_OTHER_INDEX = re.compile(r"(-f|--find-links|--extra-index-url)\b.*")
_PYTORCH_INDEX = re.compile(r"(-i|--index-url)\b.*/(cpu|cu\d+)/?")
_NAMED_BUILD = re.compile(r"[^;]*(\+|@).*")
_REDUNDANT_OPTIONS = ("--prefer-binary", "--only-binary :all:", "--only-binary=:all:")


@dataclass(frozen=True)
class Requirements:
    file_name: str
    lines: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    sources: UvSources = field(default_factory=UvSources)

    @property
    def beyond_an_index(self) -> list[str]:
        """The lines and uv's sources that are more than a package's name and version."""
        source_keys = [f"tool.uv.sources.{name}" for name in self.sources.outside_any_index]
        return self._special_lines + source_keys

    @property
    def use_the_folder(self) -> bool:
        """Whether what is installed depends on the project's other files too."""
        if self.sources.use_the_folder:
            return True
        # For a requirements.txt, uv follows the sources only by installing the project that they belong to.
        if self.sources and self.file_name != "pyproject.toml":
            return True
        return not all(_ADDRESS_OR_BUILD_OPTION.fullmatch(line) for line in self._special_lines)

    @property
    def replace_the_default_index(self) -> bool:
        return self.sources.replace_the_default_index or self._has_line(_DEFAULT_INDEX)

    @property
    def name_an_index(self) -> bool:
        return self._has_line(_DEFAULT_INDEX) or self._has_line(_OTHER_INDEX) or bool(self.sources.indexes)

    @property
    def choose_their_own_torch(self) -> bool:
        """Whether the requirements name a build of PyTorch, or take everything from one of PyTorch's indexes."""
        if "torch" in self.sources.by_package or self._has_line(_PYTORCH_INDEX):
            return True
        torch_lines = [line for line in (*self.lines, *self.constraints) if package_name(line) == "torch"]
        return any(_NAMED_BUILD.fullmatch(line) for line in torch_lines)

    @property
    def _special_lines(self) -> list[str]:
        return [line for line in (*self.lines, *self.constraints) if not _is_name_and_version(line)]

    def _has_line(self, pattern: re.Pattern[str]) -> bool:
        return any(pattern.fullmatch(line) for line in self.lines)


def find(folder: Path) -> Requirements | None:
    """Read requirements.txt, or else the dependencies in pyproject.toml. Return None if that names nothing."""
    if (folder / "requirements.txt").is_file():
        requirements = _from_requirements_txt(folder)
    else:
        requirements = _from_pyproject(folder)
    return requirements if requirements.lines else None


def _from_requirements_txt(folder: Path) -> Requirements:
    reader = _RequirementsReader(folder)
    reader.read(folder / "requirements.txt", is_constraint=False)
    return Requirements(
        "requirements.txt",
        lines=tuple(reader.lines),
        constraints=tuple(reader.constraints),
        sources=_read_sources(folder, reader.project_dependencies),
    )


def _from_pyproject(folder: Path) -> Requirements:
    dependencies = _read_dependencies(folder) or []
    return Requirements("pyproject.toml", lines=tuple(dependencies), sources=_read_sources(folder, dependencies))


@dataclass
class _RequirementsReader:
    """Collects the lines of a requirements file and of the files that it includes."""

    folder: Path
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    project_dependencies: list[str] = field(default_factory=list)
    """The lines that came from pyproject.toml, in place of `-e .`."""
    visited: set[Path] = field(default_factory=set)

    def read(self, path: Path, *, is_constraint: bool) -> None:
        text = _read_text(self.folder, path)
        if path.resolve() in self.visited:
            return
        self.visited.add(path.resolve())
        if len(self.visited) > _MAX_FILES:
            raise InputError(f"requirements.txt includes more than {_MAX_FILES} files.")
        for raw_line in _LINE_CONTINUATION.sub(" ", text).splitlines():
            line = _single_spaced(_COMMENT.sub("", raw_line))
            include = _INCLUDE.fullmatch(line)
            if include and "://" not in line:
                includes_constraints = include["option"] in ("-c", "--constraint")
                self.read(path.parent / include["path"], is_constraint=is_constraint or includes_constraints)
            elif is_constraint:
                self.constraints += self._expand(line)
            else:
                self.lines += self._expand(line)

    def _expand(self, line: str) -> list[str]:
        """Return the lines that one line stands for."""
        if not line or line in _REDUNDANT_OPTIONS:
            return []
        match = _PROJECT_ITSELF.fullmatch(line)
        if not match:
            return [line]
        # The task imports the project from its folder, so only the project's dependencies need installing.
        extras = re.findall(r"[\w-]+", match["extras"] or "")
        dependencies = _read_dependencies(self.folder, extras)
        if dependencies is None:
            return [line]
        self.project_dependencies += dependencies
        return dependencies


def _is_name_and_version(line: str) -> bool:
    without_hashes = _HASH_OPTION.sub("", line)
    return bool(_NAME_AND_VERSION.fullmatch(without_hashes)) and not _ARCHIVE.fullmatch(line)


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _read_sources(folder: Path, dependencies: Sequence[str]) -> UvSources:
    if not dependencies:
        return UvSources()
    return uv_sources.read(_read_pyproject(folder), dependencies)


def _read_dependencies(folder: Path, extras: Sequence[str] = ()) -> list[str] | None:
    """Return the project's dependencies with those of `extras`, or None if pyproject.toml does not list them itself."""
    if not (folder / "pyproject.toml").is_file():
        return None
    pyproject = _read_pyproject(folder)
    try:
        project = pyproject["project"]
        groups = [project["dependencies"]]
        groups += [project["optional-dependencies"][extra] for extra in extras]
    except (KeyError, TypeError):
        return None
    dependencies: list[str] = []
    for group in groups:
        if not isinstance(group, list) or not all(isinstance(item, str) for item in group):
            raise InputError("The dependencies in pyproject.toml must be a list of strings.")
        dependencies += [_single_spaced(item) for item in group]
    return dependencies


def _read_pyproject(folder: Path) -> dict[str, Any]:
    text = _read_text(folder, folder / "pyproject.toml")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"pyproject.toml is not valid TOML: {error}.") from None


def _read_text(folder: Path, path: Path) -> str:
    # Path.is_file would raise for a name that is too long.
    is_file = "\0" not in str(path) and os.path.isfile(path)  # noqa: PTH113
    if not is_file or not stays_in(folder, path):
        raise InputError(f"The requirements name {shown(path.name)}, which is not a file in the task's folder.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{shown(path.name)} is larger than 1 MiB.")
    return decode(path.read_bytes(), name=shown(path.name))
