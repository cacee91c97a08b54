"""The packages that a project asks for, in one form for all the files that can list them."""

import os
import re
from collections.abc import Sized
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from gputide.core.errors import InputError, shown
from gputide.core.host_patterns import Endpoint

# The server and the agent read these files in their own processes, so no file may make much work.
_MAX_PACKAGES = 5000
_MAX_LINE_CHARACTERS = 2000

HASH_OPTION = re.compile(r" --hash[= ]\w+:\w+")
# This matches a name with extras, versions and markers. It cannot match an address, a path or an option.
_NAME_AND_VERSION = re.compile(r"""[A-Za-z0-9](?:[\w.,*+!~<>=()\[\];'"-]|\s(?!-))*""")
_ARCHIVE = re.compile(r"[^\s;]+\.(whl|zip|tgz|tar(\.\w+)?)\b(?![\w.-]).*")
_ADDRESS = re.compile(r"\b(?:git\+)?(?:https?|ssh)://[^\s;]+")
_BUILD_OPTION = re.compile(r"--(pre|no-binary|only-binary|trusted-host|require-hashes)\b.*")
# PyTorch's index, and each mirror of it, has a folder for each build and an old page that lists them all.
_PYTORCH_INDEX = re.compile(r".*pytorch.*?(?<!nightly)(?<!test)/(?:(?P<build>cpu|cu\d+)/?|torch_stable\.html)")


class Lister(Enum):
    """The tool that has to run on the host before a project's packages are known."""

    UV_EXPORT = auto()
    POETRY_EXPORT = auto()
    POETRY_TABLES = auto()
    BUILD_BACKEND = auto()


@dataclass(frozen=True)
class Index:
    url: str
    option: Literal["--index-url", "--extra-index-url", "--find-links"] = "--extra-index-url"
    packages: tuple[str, ...] = ()
    """If this is set, the index is only for these packages."""
    is_required: bool = False
    """If it is not, the host's own index takes its place where the owner does not allow it."""

    @property
    def is_pytorchs(self) -> bool:
        return bool(_PYTORCH_INDEX.fullmatch(self.url[:_MAX_LINE_CHARACTERS]))

    @property
    def pytorch_build(self) -> str:
        """A name such as `cu126`, if this is PyTorch's index for one build."""
        match = _PYTORCH_INDEX.fullmatch(self.url[:_MAX_LINE_CHARACTERS])
        return (match["build"] or "") if match else ""


@dataclass(frozen=True)
class Requirements:
    file_name: str = ""
    """The file that they come from. It is empty if the project lists no packages."""
    lines: tuple[str, ...] = ()
    """Lines of a requirements file, other than those that name an index or another file."""
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    indexes: tuple[Index, ...] = ()
    addresses: tuple[str, ...] = ()
    """The repositories and archives that packages come from, besides those in `lines`."""

    project_file: str = ""
    """A file that uv has to read itself, for the packages' sources or for their names."""
    extras: tuple[str, ...] = ()
    has_sources_in_folder: bool = False
    lister: Lister | None = None
    lister_options: tuple[str, ...] = ()
    fingerprint: str = ""
    """This changes whenever the text does that a tool on the host will read."""

    is_locked: bool = False
    """The lines are all that is needed, with exact versions."""
    local_packages: tuple[str, ...] = ()
    """Lines for a lock file's packages that are in the project's folder."""
    unlocked: tuple[str, ...] = ()
    """Lines that are wanted too, and that the lock file does not satisfy."""

    @property
    def endpoints(self) -> set[Endpoint]:
        """The hosts without which the packages cannot be installed."""
        addresses = [*self.addresses, *(index.url for index in self.indexes if index.is_required)]
        for line in (*self.lines, *self.constraints, *self.overrides, *self.unlocked):
            addresses += _ADDRESS.findall(line)
        return {Endpoint.of(address) for address in addresses}

    @property
    def use_the_folder(self) -> bool:
        """Whether what is installed depends on the project's other files too."""
        lines = (*self.lines, *self.constraints, *self.unlocked)
        return self.has_sources_in_folder or any(is_path(line) for line in lines)


def is_name_and_version(line: str) -> bool:
    without_hashes = HASH_OPTION.sub("", line)
    return bool(_NAME_AND_VERSION.fullmatch(without_hashes)) and not _ARCHIVE.fullmatch(line)


def is_path(line: str) -> bool:
    return not (is_name_and_version(line) or _ADDRESS.search(line) or _BUILD_OPTION.fullmatch(line))


def package_name(requirement: str) -> str:
    """Return a requirement's name in the form that indexes compare: `Typing_Extensions>=4` is `typing-extensions`."""
    name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def single_spaced(text: str) -> str:
    line = " ".join(text.split())
    if len(HASH_OPTION.sub("", line)) > _MAX_LINE_CHARACTERS:
        raise InputError(f"{shown(line)} is longer than {_MAX_LINE_CHARACTERS:,} characters.")
    return line


def require_few_enough(packages: Sized, file_name: str) -> None:
    if len(packages) > _MAX_PACKAGES:
        raise InputError(f"{file_name} lists more than {_MAX_PACKAGES:,} packages.")


def require_inside_folder(path: str, file_name: str) -> None:
    if os.path.normpath(path).split(os.sep)[0] == "..":  # noqa: PTH206
        raise InputError(
            f"{file_name} takes a package from {shown(path)}, which is outside the folder that is sent. "
            "Run this from a folder that holds both, or put a copy of the package inside this one."
        )


def line_for_local_package(path: str, file_name: str, *, is_editable: bool) -> str:
    require_inside_folder(path, file_name)
    relative_path = os.path.join(".", path)  # noqa: PTH118
    return f"-e {relative_path}" if is_editable else relative_path
