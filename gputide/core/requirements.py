"""What a project says that it needs installed."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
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
_HASH = re.compile(r"\s+--hash[= ]\w+:\w+")
# A name, with extras, versions and markers. It can spell no address, path or option.
_BY_NAME = re.compile(r"""[A-Za-z0-9](?:[\w.,*+!~<>=()\[\];'"-]|\s(?!-))*""")
_BY_ADDRESS = re.compile(r"--(pre|prefer-binary|(no|only)-binary\b.*)|.*\bhttps?://\S+.*")
_ARCHIVE = re.compile(r"[^\s;]+\.(whl|zip|tgz|tar(\.\w+)?)\b(?![\w.-]).*")
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")
_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?(?:\[([\w, -]+)\])?")
_DEFAULT_INDEX = re.compile(r"(-i|--index-url)\b.*")
_OTHER_INDEX = re.compile(r"(-f|--find-links|--extra-index-url)\b.*")
_PYTORCH_INDEX = re.compile(r"(-i|--index-url)\b.*/(cpu|cu\d+)/?")
_NAMED_BUILD = re.compile(r"[^;]*(\+|@).*")
_DEFAULTS = ("--prefer-binary", "--only-binary :all:", "--only-binary=:all:")


@dataclass(frozen=True)
class Requirements:
    file_name: str
    lines: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    sources: UvSources = field(default_factory=UvSources)

    @property
    def beyond_an_index(self) -> list[str]:
        """The lines that are more than a package's name and version."""
        return [*self._special_lines, *(f"tool.uv.sources.{name}" for name in self.sources.outside_any_index)]

    @property
    def use_the_folder(self) -> bool:
        """Whether what is installed depends on the project's other files too."""
        # For a requirements.txt, uv follows the sources only by installing the project that they belong to.
        if self.sources.use_the_folder or (self.sources and self.file_name != "pyproject.toml"):
            return True
        return not all(map(_BY_ADDRESS.fullmatch, self._special_lines))

    @property
    def replace_the_default_index(self) -> bool:
        return self.sources.replace_the_default_index or any(map(_DEFAULT_INDEX.fullmatch, self.lines))

    @property
    def name_an_index(self) -> bool:
        has_line = any(_DEFAULT_INDEX.fullmatch(line) or _OTHER_INDEX.fullmatch(line) for line in self.lines)
        return has_line or bool(self.sources.indexes)

    @property
    def choose_their_own_torch(self) -> bool:
        """Whether they name a build of PyTorch, or take everything from one of PyTorch's indexes."""
        if "torch" in self.sources.by_package or any(map(_PYTORCH_INDEX.fullmatch, self.lines)):
            return True
        torch_lines = [line for line in (*self.lines, *self.constraints) if package_name(line) == "torch"]
        return any(map(_NAMED_BUILD.fullmatch, torch_lines))

    @property
    def _special_lines(self) -> list[str]:
        return [
            line
            for line in (*self.lines, *self.constraints)
            if not _BY_NAME.fullmatch(_HASH.sub("", line)) or _ARCHIVE.fullmatch(line)
        ]


def find(folder: Path) -> Requirements | None:
    """requirements.txt, or else the dependencies in pyproject.toml. None if neither names any."""
    if (folder / "requirements.txt").is_file():
        from_the_project: list[str] = []
        listed = list(_lines(folder, folder / "requirements.txt", set(), from_the_project, constrains=False))
        wanted, constraints = (tuple(line for line, kind in listed if kind is flag) for flag in (False, True))
        found = Requirements("requirements.txt", wanted, constraints, _sources(folder, from_the_project))
    else:
        dependencies = _dependencies(folder) or []
        found = Requirements("pyproject.toml", tuple(dependencies), sources=_sources(folder, dependencies))
    return found if found.lines else None


def _sources(folder: Path, dependencies: Sequence[str]) -> UvSources:
    return uv_sources.read(_pyproject(folder), dependencies) if dependencies else UvSources()


def _lines(
    folder: Path, path: Path, seen: set[Path], from_the_project: list[str], *, constrains: bool
) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it is a constraint. Those that `-e .` stands for are added to `from_the_project`."""
    text = _read(folder, path)
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    if len(seen) > _MAX_FILES:
        raise InputError(f"requirements.txt includes more than {_MAX_FILES} files.")
    for raw in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*", "", raw).split())
        itself = _ITSELF.fullmatch(line)
        if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
            is_constraint = constrains or included[1] in ("-c", "--constraint")
            yield from _lines(folder, path.parent / included[2], seen, from_the_project, constrains=is_constraint)
        elif itself and (dependencies := _dependencies(folder, re.findall(r"[\w-]+", itself[1] or ""))) is not None:
            from_the_project += dependencies
            yield from ((item, constrains) for item in dependencies)  # the project is imported from its folder
        elif line and line not in _DEFAULTS:
            yield line, constrains


def _dependencies(folder: Path, extras: Sequence[str] = ()) -> list[str] | None:
    """None where pyproject.toml does not list them itself."""
    if not (folder / "pyproject.toml").is_file():
        return None
    pyproject = _pyproject(folder)
    try:
        project = pyproject["project"]
        groups = [project["dependencies"], *(project["optional-dependencies"][extra] for extra in extras)]
    except (KeyError, TypeError):
        return None
    if not all(isinstance(group, list) and all(isinstance(item, str) for item in group) for group in groups):
        raise InputError("The dependencies in pyproject.toml must be a list of strings.")
    return [" ".join(item.split()) for group in groups for item in group]


def _pyproject(folder: Path) -> dict[str, Any]:
    text = _read(folder, folder / "pyproject.toml")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"pyproject.toml is not valid TOML: {error}.") from None


def _read(folder: Path, path: Path) -> str:
    if "\0" in str(path) or not os.path.isfile(path) or not stays_in(folder, path):  # noqa: PTH113 (a name may be too long)
        raise InputError(f"The requirements name {shown(path.name)}, which is not a file in the task's folder.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{shown(path.name)} is larger than 1 MiB.")
    return decode(path.read_bytes())
