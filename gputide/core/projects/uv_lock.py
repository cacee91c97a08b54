"""Finding out what a uv.lock needs of a host. The pins themselves are listed there, by `uv export`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from gputide.core.errors import InputError, shown
from gputide.core.projects import pyproject
from gputide.core.projects.commands import Choices
from gputide.core.projects.folder import (
    MAX_LOCK_BYTES,
    ProjectFolder,
    Table,
    expecting_the_format_of,
    get_table,
    parse_toml,
)
from gputide.core.projects.requirements import (
    Index,
    Lister,
    Requirements,
    line_for_local_package,
    package_name,
    require_few_enough,
)
from gputide.core.projects.versions import find_unsatisfied

FILE_NAME = "uv.lock"
_MAX_DEFAULT_GROUPS = 100
_PATH_KEYS = ("editable", "directory", "path")


def read(folder: ProjectFolder, choices: Choices) -> tuple[Requirements, list[str]]:
    """Return the requirements, and notes for the borrower."""
    text = folder.read_text(FILE_NAME, MAX_LOCK_BYTES)
    with expecting_the_format_of(FILE_NAME):
        lock = _Lock(parse_toml(text, FILE_NAME)["package"])
        require_few_enough(lock.packages, FILE_NAME)
        root = lock.root()
        extras = list(root.get("optional-dependencies", {})) if choices.all_extras else choices.extras
        asked_groups = list(root.get("dev-dependencies", {})) if choices.all_groups else choices.groups
        default_groups = _default_groups(folder, root) if choices.default_groups else []
        groups, notes = _choose_groups(lock, extras, asked_groups, default_groups)
        packages = lock.needed_packages(extras, groups)

        options = [
            "--no-default-groups",
            *(f"--extra={name}" for name in extras),
            *(f"--group={name}" for name in groups),
        ]
        unlocked = find_unsatisfied(pyproject.read(folder).lines, lock.packages)
        requirements = _describe(FILE_NAME, text, packages, options, unlocked)
    if unlocked:
        notes.append(f"{FILE_NAME} is out of date, so {', '.join(unlocked)} is installed besides. Run `uv lock`.")
    return requirements, notes


def read_for_script(folder: ProjectFolder, script: Requirements) -> Requirements:
    """Read the lock file that `uv lock --script` has written beside a script."""
    file_name = f"{script.file_name}.lock"
    text = folder.read_text(file_name, MAX_LOCK_BYTES)
    with expecting_the_format_of(file_name):
        packages = parse_toml(text, file_name).get("package", [])
        require_few_enough(packages, file_name)
        unlocked = find_unsatisfied(script.lines, packages)
        return _describe(file_name, text, packages, [f"--script={script.file_name}"], unlocked)


@dataclass(frozen=True)
class _Lock:
    packages: list[Table]

    def root(self) -> Table:
        """Return the project's own package. A workspace that has none stands for all of its members."""
        for package in self.packages:
            if "." in (package["source"].get("editable"), package["source"].get("virtual")):
                return package
        members = [package for package in self.packages if package["source"].keys() & {"editable", "virtual"}]
        return {"dependencies": members}

    def needed_packages(self, extras: Sequence[str], groups: Sequence[str]) -> list[Table]:
        """Return the packages that the project leads to on any system, without the project itself."""
        root = self.root()
        unvisited = list(root.get("dependencies", []))
        for key, names in (("optional-dependencies", extras), ("dev-dependencies", groups)):
            for name in names:
                if package_name(name) not in root.get(key, {}):
                    raise InputError(f"{FILE_NAME} has no extra or group {shown(name)}.")
                unvisited += root[key][package_name(name)]

        needed: dict[int, Table] = {}
        visited = set()
        while unvisited:
            dependency = unvisited.pop()
            if repr(dependency) in visited:
                continue
            visited.add(repr(dependency))
            require_few_enough(visited, FILE_NAME)
            for package in self._candidates(dependency):
                needed[id(package)] = package
                unvisited += package.get("dependencies", [])
                for extra in dependency.get("extra", []):
                    unvisited += package.get("optional-dependencies", {}).get(extra, [])
        return [package for package in needed.values() if package is not root]

    def _candidates(self, dependency: Table) -> list[Table]:
        """A dependency names a version and a source only if the lock file has its package several times."""
        keys = [key for key in ("name", "version", "source") if key in dependency]
        namesakes = self._packages_by_name.get(dependency["name"], [])
        return [package for package in namesakes if all(package.get(key) == dependency[key] for key in keys)]

    @cached_property
    def _packages_by_name(self) -> dict[str, list[Table]]:
        by_name: dict[str, list[Table]] = {}
        for package in self.packages:
            by_name.setdefault(package["name"], []).append(package)
        return by_name


def _default_groups(folder: ProjectFolder, root: Table) -> list[str]:
    locked_groups = list(root.get("dev-dependencies", {}))
    named = get_table(folder.read_toml(pyproject.FILE_NAME), "tool.uv").get("default-groups", ["dev"])
    if named == "all":
        return locked_groups
    return [name for name in map(package_name, named) if name in locked_groups]


def _choose_groups(
    lock: _Lock, extras: Sequence[str], asked_groups: Sequence[str], default_groups: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Add the groups that `uv sync` installs, except for one that would keep the task off hosts that could run it."""
    groups = list(asked_groups)
    notes = []
    needed_anyway = _sources_outside_an_index(lock.needed_packages(extras, asked_groups))
    for name in default_groups[:_MAX_DEFAULT_GROUPS]:
        if _sources_outside_an_index(lock.needed_packages(extras, [name])) <= needed_anyway:
            groups.append(name)
        elif name not in groups:
            notes.append(
                f"The group {name} is left out, because it has packages from outside an index. "
                f"`uv run --group {name}` asks for it."
            )
    return groups, notes


def _sources_outside_an_index(packages: Iterable[Table]) -> set[str]:
    sources = [package["source"] for package in packages]
    outside_the_folder = [source[key] for source in sources for key in _PATH_KEYS if ".." in source.get(key, "")]
    return {*_addresses(sources), *outside_the_folder}


def _addresses(sources: Iterable[Table]) -> list[str]:
    return [source[key] for source in sources for key in ("git", "url") if key in source]


def _describe(
    file_name: str, text: str, packages: Sequence[Table], options: Sequence[str], unlocked: Sequence[str]
) -> Requirements:
    sources = [package["source"] for package in packages]
    registries = sorted({source["registry"] for source in sources if "://" in source.get("registry", "")})
    local_packages = [
        line_for_local_package(source[key], file_name, is_editable=key == "editable")
        for source in sources
        for key in _PATH_KEYS
        if key in source
    ]
    return Requirements(
        file_name,
        indexes=tuple(Index(url) for url in registries),
        addresses=tuple(_addresses(sources)),
        lister=Lister.UV_EXPORT,
        lister_options=tuple(options),
        fingerprint=pyproject.fingerprint_of(text),
        is_locked=True,
        local_packages=tuple(local_packages),
        unlocked=tuple(unlocked),
    )
