"""What a project says that it needs installed."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gputide.core.errors import InputError, shown
from gputide.core.paths import stays_in
from gputide.core.text import decode

_MAX_BYTES = 2**20
_MAX_FILES = 50
_HASH = re.compile(r"\s+--hash[= ]\w+:\w+")
# A name, with extras, versions and markers. It can spell no address, path or option.
_BY_NAME = re.compile(r"""[A-Za-z0-9](?:[\w.,*+!~<>=()\[\];'"-]|\s(?!-))*""")
_BY_ADDRESS = re.compile(r"--(pre|prefer-binary|(no|only)-binary\b.*)|.*\bhttps?://\S+.*")
_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(.+)")
_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?")


@dataclass(frozen=True)
class Requirements:
    file_name: str
    lines: tuple[str, ...]

    @property
    def beyond_an_index(self) -> list[str]:
        """The lines that are more than a package's name and version."""
        return [line for line in self.lines if not _BY_NAME.fullmatch(_HASH.sub("", line))]

    @property
    def use_the_folder(self) -> bool:
        """Whether what is installed depends on the project's other files too."""
        return not all(map(_BY_ADDRESS.fullmatch, self.beyond_an_index))


def find(folder: Path) -> Requirements | None:
    """requirements.txt, or else the dependencies in pyproject.toml. None if neither names any."""
    if (folder / "requirements.txt").is_file():
        found = Requirements("requirements.txt", tuple(_lines(folder, folder / "requirements.txt", set())))
    else:
        found = Requirements("pyproject.toml", tuple(_dependencies(folder) or ()))
    return found if found.lines else None


def _lines(folder: Path, path: Path, seen: set[Path]) -> Iterator[str]:
    text = _read(folder, path)
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    if len(seen) > _MAX_FILES:
        raise InputError(f"requirements.txt includes more than {_MAX_FILES} files.")
    for raw in re.sub(r"\\\r?\n", " ", text).splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*", "", raw).split())
        if (included := _INCLUDE.fullmatch(line)) and "://" not in line:
            yield from _lines(folder, path.parent / included[1], seen)
        elif _ITSELF.fullmatch(line) and (dependencies := _dependencies(folder)) is not None:
            yield from dependencies  # the project itself is imported from its folder
        elif line:
            yield line


def _dependencies(folder: Path) -> list[str] | None:
    if not (folder / "pyproject.toml").is_file():
        return None
    try:
        project = tomllib.loads(_read(folder, folder / "pyproject.toml")).get("project")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"pyproject.toml is not valid TOML: {error}.") from None
    listed = project.get("dependencies") if isinstance(project, dict) else None
    if listed is None:
        return None
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise InputError("The dependencies in pyproject.toml must be a list of strings.")
    return [" ".join(item.split()) for item in listed]


def _read(folder: Path, path: Path) -> str:
    if "\0" in str(path) or not stays_in(folder, path) or not path.is_file():
        raise InputError(f"The requirements name {shown(path.name)}, which is not a file in the task's folder.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{shown(path.name)} is larger than 1 MiB.")
    return decode(path.read_bytes())
