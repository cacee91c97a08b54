"""Taking the pins and hashes out of a pylock.toml. The addresses of its files are not used."""

import re
from collections.abc import Sequence

from gputide.core.projects.folder import MAX_LOCK_BYTES, ProjectFolder, Table, expecting_the_format_of, parse_toml
from gputide.core.projects.requirements import Index, Requirements, line_for_local_package, single_spaced

FILE_NAME = "pylock.toml"
NAME_PATTERN = re.compile(r"pylock\.([^.]+\.)?toml")

# Only a lock file's markers can ask which extras and groups are wanted, so these terms are settled here.
_MEMBERSHIP = re.compile(r"""["'](?P<name>[^"']+)["'] +(?P<negation>not +)?in +(?P<set>extras|dependency_groups)""")
_TRUE_MARKER = "python_version >= '3'"
_FALSE_MARKER = "python_version < '3'"


def read(folder: ProjectFolder, file_name: str, extras: Sequence[str]) -> Requirements:
    lock = parse_toml(folder.read_text(file_name, MAX_LOCK_BYTES), file_name)
    lines = []
    local_packages = []
    registries = set()
    with expecting_the_format_of(file_name):
        wanted = {"extras": extras, "dependency_groups": lock.get("default-groups", [])}
        for package in lock["packages"]:
            marker = _settle_memberships(package.get("marker", ""), wanted)
            condition = f" ; {marker}" if marker else ""
            source = package.get("directory") or package.get("archive") or {}
            if source.get("path") == ".":
                continue
            if "path" in source:
                line = line_for_local_package(source["path"], file_name, is_editable=source.get("editable", False))
                local_packages.append(line + condition)
                continue
            lines.append(single_spaced(f"{_pin(package)}{condition} {_hash_options(package)}"))
            registries.update(_registry_of(package))
    return Requirements(
        file_name,
        tuple(lines),
        indexes=tuple(Index(url) for url in sorted(registries)),
        is_locked=True,
        local_packages=tuple(local_packages),
    )


def _settle_memberships(marker: str, wanted: dict[str, Sequence[str]]) -> str:
    def settle(term: re.Match[str]) -> str:
        is_member = term["name"] in wanted[term["set"]]
        return _TRUE_MARKER if is_member != bool(term["negation"]) else _FALSE_MARKER

    return _MEMBERSHIP.sub(settle, marker)


def _pin(package: Table) -> str:
    if vcs := package.get("vcs"):
        return f"{package['name']} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}{_subdirectory(vcs)}"
    if archive := package.get("archive"):
        return f"{package['name']} @ {archive['url']}{_subdirectory(archive)}"
    return f"{package['name']}=={package['version']}"


def _subdirectory(source: Table) -> str:
    return f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""


def _hash_options(package: Table) -> str:
    files = [package[key] for key in ("sdist", "archive") if key in package] + package.get("wheels", [])
    hashes = [f"{algorithm}:{digest}" for file in files for algorithm, digest in file.get("hashes", {}).items()]
    return " ".join(f"--hash={one}" for one in hashes)


def _registry_of(package: Table) -> list[str]:
    """Not every tool writes a package's index, but the address of a build of PyTorch shows it."""
    if "index" in package:
        return [str(package["index"])]
    folders = [wheel.get("url", "").rpartition("/")[0] for wheel in package.get("wheels", [])]
    return [url for url in folders if Index(url).is_pytorchs]
