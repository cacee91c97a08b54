"""What a project says that it needs installed."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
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
_ARCHIVE = re.compile(r"[^\s;]+\.(whl|zip|tgz|tar(\.\w+)?)\b(?![\w.-]).*")
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")
_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?(?:\[([\w, -]+)\])?")
_DEFAULTS = ("--prefer-binary", "--only-binary :all:", "--only-binary=:all:")


@dataclass(frozen=True)
class Requirements:
    file_name: str
    lines: tuple[str, ...]
    constraints: tuple[str, ...] = ()

    @property
    def beyond_an_index(self) -> list[str]:
        """The lines that are more than a package's name and version."""
        return [
            line
            for line in (*self.lines, *self.constraints)
            if not _BY_NAME.fullmatch(_HASH.sub("", line)) or _ARCHIVE.fullmatch(line)
        ]

    @property
    def use_the_folder(self) -> bool:
        """Whether what is installed depends on the project's other files too."""
        return not all(map(_BY_ADDRESS.fullmatch, self.beyond_an_index))


def find(folder: Path) -> Requirements | None:
    """requirements.txt, or else the dependencies in pyproject.toml. None if neither names any."""
    if (folder / "requirements.txt").is_file():
        listed = list(_lines(folder, folder / "requirements.txt", set(), constrains=False))
        wanted, constraints = (tuple(line for line, kind in listed if kind is flag) for flag in (False, True))
        found = Requirements("requirements.txt", wanted, constraints)
    else:
        found = Requirements("pyproject.toml", tuple(_dependencies(folder) or ()))
    return found if found.lines else None


def _lines(folder: Path, path: Path, seen: set[Path], *, constrains: bool) -> Iterator[tuple[str, bool]]:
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
            yield from _lines(folder, path.parent / included[2], seen, constrains=is_constraint)
        elif itself and (dependencies := _dependencies(folder, re.findall(r"[\w-]+", itself[1] or ""))) is not None:
            yield from ((item, constrains) for item in dependencies)  # the project is imported from its folder
        elif line and line not in _DEFAULTS:
            yield line, constrains


def _dependencies(folder: Path, extras: Sequence[str] = ()) -> list[str] | None:
    """None where pyproject.toml does not list them itself."""
    if not (folder / "pyproject.toml").is_file():
        return None
    text = _read(folder, folder / "pyproject.toml")
    try:
        project = tomllib.loads(text)["project"]
        groups = [project["dependencies"], *(project["optional-dependencies"][extra] for extra in extras)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"pyproject.toml is not valid TOML: {error}.") from None
    except (KeyError, TypeError):
        return None
    if not all(isinstance(group, list) and all(isinstance(item, str) for item in group) for group in groups):
        raise InputError("The dependencies in pyproject.toml must be a list of strings.")
    return [" ".join(item.split()) for group in groups for item in group]


def _read(folder: Path, path: Path) -> str:
    if "\0" in str(path) or not os.path.isfile(path) or not stays_in(folder, path):  # noqa: PTH113 (a name may be too long)
        raise InputError(f"The requirements name {shown(path.name)}, which is not a file in the task's folder.")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{shown(path.name)} is larger than 1 MiB.")
    return decode(path.read_bytes())
