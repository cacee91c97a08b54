"""Reading the dependencies in pyproject.toml, in setup.py and at the top of a script, with uv's sources for them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from gputide.core.errors import InputError, shown
from gputide.core.projects.folder import ProjectFolder, Table, expecting_the_format_of, get_table, parse_toml
from gputide.core.projects.requirements import (
    Index,
    Lister,
    Requirements,
    package_name,
    require_few_enough,
    require_inside_folder,
    single_spaced,
)

FILE_NAME = "pyproject.toml"
SETUP_FILE_NAME = "setup.py"

_MAX_SCRIPT_BYTES = 4 * 2**20
_EXTRAS = re.compile(r"\[(?P<names>.*?)\]")
_BUILD_TOOL = re.compile(r"\b(setuptools|distutils|skbuild)\b")
_SETUP_FILE_NAMES = (SETUP_FILE_NAME, "setup.cfg", FILE_NAME)


def lists_dependencies(folder: ProjectFolder) -> bool:
    """Whether pyproject.toml itself has any, in the standard's table or in Poetry's."""
    document = folder.read_toml(FILE_NAME)
    return bool(get_table(document, "project").get("dependencies") or get_table(document, "tool.poetry.dependencies"))


def has_setup_script(folder: ProjectFolder) -> bool:
    """People also give this name to scripts that fetch their data."""
    return folder.has(SETUP_FILE_NAME) and bool(_BUILD_TOOL.search(folder.read_text(SETUP_FILE_NAME)))


def has_own_package(folder: ProjectFolder) -> bool:
    document = folder.read_toml(FILE_NAME)
    uv_choice = get_table(document, "tool.uv").get("package")
    poetry_choice = get_table(document, "tool.poetry").get("package-mode")
    if uv_choice is False or poetry_choice is False:
        return False
    has_commands = "scripts" in get_table(document, "project")
    return bool(uv_choice) or has_commands or "build-system" in document or has_setup_script(folder)


def read(folder: ProjectFolder, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Requirements:
    """Return the dependencies of the project itself."""
    document = folder.read_toml(FILE_NAME)
    project = get_table(document, "project")
    with expecting_the_format_of(FILE_NAME):
        is_dynamic = "dependencies" in project.get("dynamic", [])
    if get_table(document, "tool.poetry.dependencies") and "dependencies" not in project:
        return _from_poetry_tables(document, extras)
    if project and not is_dynamic:
        return _with_uv_settings(
            Requirements(FILE_NAME, _lines_of(document, extras, groups), extras=tuple(extras)), document
        )
    if not has_setup_script(folder) and not is_dynamic and "build-system" not in document:
        return Requirements()
    file_name = SETUP_FILE_NAME if has_setup_script(folder) and not is_dynamic else FILE_NAME
    texts = [folder.read_text(name) for name in _SETUP_FILE_NAMES if folder.has(name)]
    return Requirements(
        file_name,
        project_file=file_name,
        extras=tuple(extras),
        lister=Lister.BUILD_BACKEND,
        fingerprint=fingerprint_of(texts),
    )


def read_script_metadata(folder: ProjectFolder, script_name: str) -> Table | None:
    """Return the table in a script's `# /// script` comment, if it has one."""
    try:
        text = folder.read_text(script_name, _MAX_SCRIPT_BYTES)
    except InputError:  # Python itself says what is wrong with such a script.
        return None
    lines = [line.rstrip() for line in text.splitlines()]
    if "# /// script" not in lines:
        return None
    after_the_opening = lines[lines.index("# /// script") + 1 :]
    comment = takewhile(lambda line: line.startswith("#") and line != "# ///", after_the_opening)
    toml_lines = [line.removeprefix("#").removeprefix(" ") for line in comment]
    return parse_toml("\n".join(toml_lines), f"The comment at the top of {script_name}")


def from_script(script_name: str, metadata: Table) -> Requirements:
    lines = _as_lines(metadata.get("dependencies", []), script_name)
    return _with_uv_settings(Requirements(script_name, lines), metadata)


def fingerprint_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _lines_of(document: Table, extras: Sequence[str], groups: Sequence[str]) -> tuple[str, ...]:
    """Return the dependencies with those of the extras and the groups, which may in turn name others."""
    project = get_table(document, "project")
    own_name = package_name(str(project.get("name", "")))
    items = list(_as_lines(project.get("dependencies", []), FILE_NAME))
    items += [f"{own_name}[{name}]" for name in extras]
    unread: list[Any] = [*items, *({"include-group": name} for name in groups)]
    already_read = set()
    lines = []
    with expecting_the_format_of(FILE_NAME):
        while unread:
            item = unread.pop(0)
            if repr(item) in already_read:
                continue
            already_read.add(repr(item))
            require_few_enough(already_read, FILE_NAME)
            if isinstance(item, dict):
                unread += _named_list(document, "dependency-groups", item["include-group"])
            elif (with_extras := _EXTRAS.search(item)) and package_name(item) == own_name:
                for name in re.findall(r"[\w.-]+", with_extras["names"]):
                    unread += _as_lines(_named_list(document, "project.optional-dependencies", name), FILE_NAME)
            else:
                lines.append(single_spaced(item))
    return tuple(lines)


def _named_list(document: Table, table_key: str, name: str) -> Any:
    lists_by_name = {package_name(key): value for key, value in get_table(document, table_key).items()}
    if package_name(name) not in lists_by_name:
        raise InputError(f"{FILE_NAME} has no {shown(name)} in [{table_key}].")
    return lists_by_name[package_name(name)]


def _as_lines(dependencies: Any, file_name: str) -> tuple[str, ...]:
    if not isinstance(dependencies, list) or not all(isinstance(item, str) for item in dependencies):
        raise InputError(f"The dependencies in {file_name} must be a list of strings.")
    require_few_enough(dependencies, file_name)
    return tuple(single_spaced(item) for item in dependencies)


def _with_uv_settings(requirements: Requirements, document: Table) -> Requirements:
    """Add what `[tool.uv]` says of these dependencies. Other sources may be those of tools that no task installs."""
    file_name = requirements.file_name
    settings = get_table(document, "tool.uv")
    installed_names = {package_name(line) for line in requirements.lines}
    sources_by_package = {
        package_name(name): _as_tables(sources, f"tool.uv.sources.{name}")
        for name, sources in get_table(settings, "sources").items()
        if package_name(name) in installed_names
    }
    sources = [source for sources in sources_by_package.values() for source in sources]
    with expecting_the_format_of(file_name):
        for source in sources:
            require_inside_folder(source.get("path", "."), file_name)
        indexes = _read_uv_indexes(settings, sources_by_package, requirements.extras)
    return replace(
        requirements,
        constraints=_as_lines(settings.get("constraint-dependencies", []), file_name),
        overrides=_as_lines(settings.get("override-dependencies", []), file_name),
        indexes=tuple(indexes),
        addresses=tuple(str(source[key]) for source in sources for key in ("git", "url") if key in source),
        has_sources_in_folder=any("path" in source or "workspace" in source for source in sources),
        project_file=file_name if sources else "",
        fingerprint=fingerprint_of(sources_by_package),
    )


def _read_uv_indexes(settings: Table, sources_by_package: dict[str, list[Table]], extras: Sequence[str]) -> list[Index]:
    indexes = []
    for table in _as_tables(settings.get("index", []), "tool.uv.index"):
        packages = [
            name
            for name, sources in sources_by_package.items()
            if any(source.get("index", "") == table.get("name") and _applies(source, extras) for source in sources)
        ]
        if packages:
            indexes.append(Index(str(table["url"]), packages=tuple(packages)))
        if not table.get("explicit"):
            indexes.append(Index(str(table["url"]), "--index-url" if table.get("default") else "--extra-index-url"))
    if url := settings.get("index-url"):
        indexes.append(Index(str(url), "--index-url"))
    indexes += [Index(str(url)) for url in settings.get("extra-index-url", [])]
    indexes += [Index(str(url), "--find-links") for url in settings.get("find-links", [])]
    return indexes


def _applies(source: Table, extras: Sequence[str]) -> bool:
    """Projects often name one index for Linux and another for laptops. Every host has Linux."""
    if "extra" in source and source["extra"] not in extras:
        return False
    if "marker" not in source:
        return True
    from packaging.markers import Marker  # Few projects need this, and loading it would slow every command's start.

    try:
        return Marker(source["marker"]).evaluate({"sys_platform": "linux", "platform_system": "Linux"})
    except ValueError:
        raise InputError(f"{shown(source['marker'])} in [tool.uv.sources] is not a marker.") from None


def _from_poetry_tables(document: Table, extras: Sequence[str]) -> Requirements:
    tables = get_table(document, "tool.poetry")
    sources = [
        source
        for name, value in tables["dependencies"].items()
        if not isinstance(value, str)
        for source in _as_tables(value, f"tool.poetry.dependencies.{name}")
        if extras or not source.get("optional")
    ]
    with expecting_the_format_of(FILE_NAME):
        for source in sources:
            require_inside_folder(source.get("path", "."), FILE_NAME)
        indexes = [Index(str(source["url"])) for source in tables.get("source", []) if "url" in source]
    return Requirements(
        FILE_NAME,
        indexes=tuple(indexes),
        addresses=tuple(as_url(str(source[key])) for source in sources for key in ("git", "url") if key in source),
        has_sources_in_folder=any("path" in source for source in sources),
        lister=Lister.POETRY_TABLES,
        lister_options=tuple(extras),
        fingerprint=fingerprint_of([tables["dependencies"], tables.get("extras")]),
    )


def as_url(address: str) -> str:
    """Poetry also takes a repository as `git@HOST:PATH`."""
    return address if "://" in address else f"ssh://{address.replace(':', '/', 1)}"


def _as_tables(value: Any, key: str) -> list[Table]:
    tables = value if isinstance(value, list) else [value]
    require_few_enough(tables, key)
    if not all(isinstance(table, dict) for table in tables):
        raise InputError(f"In pyproject.toml, {key} must be a table or a list of tables.")
    return tables
