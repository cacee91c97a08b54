"""Reading a requirements file, with the files that it includes."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from gputide.core.errors import InputError, shown
from gputide.core.projects import pyproject
from gputide.core.projects.folder import ProjectFolder
from gputide.core.projects.requirements import (
    Index,
    Requirements,
    require_few_enough,
    require_inside_folder,
    single_spaced,
)

_MAX_FILES = 50
_LINE_CONTINUATION = re.compile(r"\\\r?\n")
_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"(?P<option>-r|--requirement|-c|--constraint)[\s=]*(?:file:(?!//))?(?P<path>.+)")
_PROJECT_ITSELF = re.compile(r"(?:(?:-e|--editable)[\s=]*)?\./?(?:\[(?P<extras>[\w, -]+)\])?")
_RELATIVE_PATH = re.compile(r"(?:(?:-e|--editable)[\s=]*)?(?P<path>\.\S*).*")
_CONDA_SPELLING = re.compile(r"\w[\w.-]*=\d")
_ABSOLUTE_PATH = re.compile(r"file:///|^(-[\w-]+[ =]?)?/")
_EDITABLE_REPOSITORY = re.compile(r"(?:-e|--editable)[\s=]*(?P<address>git\+.*)")
_INDEX = re.compile(r"(?P<option>-i|-f|--index-url|--extra-index-url|--find-links)[\s=]*(?P<url>https?://\S+)")
_LONG_INDEX_OPTIONS: dict[str, Literal["--index-url", "--extra-index-url", "--find-links"]] = {
    "-i": "--index-url",
    "--index-url": "--index-url",
    "--extra-index-url": "--extra-index-url",
    "-f": "--find-links",
    "--find-links": "--find-links",
}
_REDUNDANT_OPTIONS = ("--prefer-binary", "--only-binary :all:", "--only-binary=:all:")
# For a package that conda has installed, `pip freeze` prints the folder in which conda's builders made it. Any other
# path may be the borrower's own package, and the index may have a stranger's of that name.
_BUILT_BY_CONDA = re.compile(
    r"(?P<name>[\w.-]+) ?@ ?file:///\S*(conda-bld|croot|feedstock_root|_\d{10,}/work\b|/recipe/)(?P<rest>\S*)"
)
_WHEEL_VERSION = re.compile(r"/[\w.]+-(?P<version>\d[\w.]*)-[^/]+\.whl")
_MAX_LISTED_NAMES = 5


def read(folder: ProjectFolder, file_name: str) -> tuple[Requirements, list[str]]:
    """Return the requirements, and notes for the borrower."""
    reader = _Reader(folder, file_name)
    reader.read_file(file_name, is_constraint=False)
    return reader.requirements(), reader.notes()


def read_lines(folder: ProjectFolder, file_name: str, lines: Iterable[str]) -> tuple[Requirements, list[str]]:
    """Do the same for lines that come from a file of another kind."""
    reader = _Reader(folder, file_name)
    reader.read_text("\n".join(lines), posixpath.dirname(file_name), is_constraint=False)
    return reader.requirements(), reader.notes()


@dataclass
class _Reader:
    folder: ProjectFolder
    file_name: str
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    of_the_project: Requirements = field(default_factory=Requirements)
    """What `-e .` stands for. The project's own package is installed apart from its dependencies."""
    names_from_conda: list[str] = field(default_factory=list)
    visited: set[str] = field(default_factory=set)

    def requirements(self) -> Requirements:
        project = self.of_the_project
        return replace(
            project,
            file_name=self.file_name,
            lines=(*project.lines, *self.lines),
            constraints=(*project.constraints, *self.constraints),
            indexes=(*project.indexes, *self.indexes),
        )

    def notes(self) -> list[str]:
        notes = []
        if self.names_from_conda:
            names = ", ".join(self.names_from_conda[:_MAX_LISTED_NAMES])
            if (unlisted_count := len(self.names_from_conda) - _MAX_LISTED_NAMES) > 0:
                names += f" and {unlisted_count} more"
            notes.append(f"Taken by name, because the path in {self.file_name} is another machine's: {names}.")
        if absolute := [line for line in self.lines if _ABSOLUTE_PATH.search(line)]:
            notes.append(f"Warning: {shown(absolute[0])} installs only on a host whose owner shares that very path.")
        return notes

    def read_file(self, name: str, *, is_constraint: bool) -> None:
        name = os.path.normpath(name)
        if name in self.visited:
            return
        self.visited.add(name)
        if len(self.visited) > _MAX_FILES:
            raise InputError(f"{self.file_name} includes more than {_MAX_FILES} files.")
        self.read_text(self.folder.read_text(name), os.path.dirname(name), is_constraint=is_constraint)  # noqa: PTH120

    def read_text(self, text: str, parent: str, *, is_constraint: bool) -> None:
        for raw_line in _LINE_CONTINUATION.sub(" ", text).splitlines():
            line = single_spaced(_COMMENT.sub("", raw_line))
            if not line or line in _REDUNDANT_OPTIONS:
                continue
            include = _INCLUDE.fullmatch(line)
            if include and "://" not in line:
                includes_constraints = include["option"] in ("-c", "--constraint")
                name = posixpath.join(parent, include["path"])
                self.read_file(name, is_constraint=is_constraint or includes_constraints)
            elif match := _INDEX.fullmatch(line):
                index = Index(match["url"], _LONG_INDEX_OPTIONS[match["option"]])
                self.indexes.append(replace(index, is_required=not index.is_pytorchs))
            elif match := _PROJECT_ITSELF.fullmatch(line):
                extras = re.findall(r"[\w-]+", match["extras"] or "")
                self.of_the_project = pyproject.read(self.folder, extras)
            elif is_constraint:
                self.constraints.append(self._for_another_machine(line))
            else:
                self.lines.append(self._for_another_machine(line))
            require_few_enough(self.lines, self.file_name)

    def _for_another_machine(self, line: str) -> str:
        if match := _BUILT_BY_CONDA.fullmatch(line):
            self.names_from_conda.append(match["name"])
            wheel = _WHEEL_VERSION.search(match["rest"])
            return f"{match['name']}=={wheel['version']}" if wheel else match["name"]
        if _CONDA_SPELLING.match(line):
            raise InputError(f"{shown(line)} in {self.file_name} has conda's spelling. pip's is NAME==VERSION.")
        if match := _EDITABLE_REPOSITORY.fullmatch(line):
            return match["address"]  # Nobody edits the clone on a host, and uv makes only a folder editable.
        if match := _RELATIVE_PATH.fullmatch(line):
            require_inside_folder(match["path"], self.file_name)
        return line
