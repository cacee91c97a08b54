"""Finding out what a poetry.lock needs of a host. The pins themselves are listed there, by `poetry export`."""

from collections.abc import Sequence

from gputide.core.projects import pyproject
from gputide.core.projects.folder import (
    MAX_LOCK_BYTES,
    ProjectFolder,
    Table,
    expecting_the_format_of,
    get_table,
    parse_toml,
)
from gputide.core.projects.requirements import Index, Lister, Requirements, line_for_local_package, require_few_enough

FILE_NAME = "poetry.lock"
_ADDRESS_TYPES = ("git", "url")
_PATH_TYPES = ("directory", "file")


def read(folder: ProjectFolder, extras: Sequence[str]) -> tuple[Requirements, list[str]]:
    """Return the requirements, and notes for the borrower."""
    text = folder.read_text(FILE_NAME, MAX_LOCK_BYTES)
    with expecting_the_format_of(FILE_NAME):
        packages = parse_toml(text, FILE_NAME).get("package", [])
        require_few_enough(packages, FILE_NAME)
        groups, notes = _choose_groups(folder, packages)
        sourced = [
            package
            for package in packages
            if "source" in package and _is_in_any(package, ["main", *groups]) and (extras or not package["optional"])
        ]
        registries = sorted({package["source"]["url"] for package in _of_types(sourced, ["legacy"])})
        addresses = [pyproject.as_url(package["source"]["url"]) for package in _of_types(sourced, _ADDRESS_TYPES)]
        local_packages = [
            line_for_local_package(package["source"]["url"], FILE_NAME, is_editable=package.get("develop", False))
            for package in _of_types(sourced, _PATH_TYPES)
        ]
    options = [f"--extras={name}" for name in extras] + [f"--with={name}" for name in groups]
    requirements = Requirements(
        FILE_NAME,
        indexes=tuple(Index(url) for url in registries),
        addresses=tuple(addresses),
        lister=Lister.POETRY_EXPORT,
        lister_options=tuple(options),
        fingerprint=pyproject.fingerprint_of([text, pyproject.read(folder)]),
        is_locked=True,
        local_packages=tuple(local_packages),
    )
    return requirements, notes


def _choose_groups(folder: ProjectFolder, packages: Sequence[Table]) -> tuple[list[str], list[str]]:
    """Return the groups that `poetry install` adds, except for one that would keep the task off some hosts."""
    document = folder.read_toml(pyproject.FILE_NAME)
    tables_by_group = get_table(document, "tool.poetry.group")
    names = dict.fromkeys([*get_table(document, "dependency-groups"), *tables_by_group])
    outside_an_index = _of_types(packages, [*_ADDRESS_TYPES, *_PATH_TYPES])
    not_needed_anyway = [package for package in outside_an_index if not _is_in_any(package, ["main"])]
    groups = []
    notes = []
    for name in names:
        if tables_by_group.get(name, {}).get("optional"):
            continue
        if any(_is_in_any(package, [name]) for package in not_needed_anyway):
            notes.append(f"The group {name} is left out, because it has packages from outside an index.")
        else:
            groups.append(name)
    return groups, notes


def _is_in_any(package: Table, groups: Sequence[str]) -> bool:
    """Before Poetry 2, a lock file did not say which groups a package is in."""
    return any(group in groups for group in package.get("groups", ["main"]))


def _of_types(packages: Sequence[Table], source_types: Sequence[str]) -> list[Table]:
    return [package for package in packages if package.get("source", {}).get("type") in source_types]
