"""Comparing versions with what a project asks for.

`packaging` is imported only where it is used, since most tasks do not need it and it would slow every command's start.
"""

from collections.abc import Iterable, Sequence

from gputide.core.errors import InputError, shown
from gputide.core.projects.folder import Table
from gputide.core.projects.requirements import package_name


def satisfying(specifier: str, versions: Iterable[str]) -> list[str]:
    """Return the versions that a specifier such as `>=3.10,<3.13` allows."""
    if not specifier:
        return list(versions)
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(specifier)
    except InvalidSpecifier:
        raise InputError(f"{shown(specifier)} is not a range of versions. Write it like >=3.11.") from None
    return [version for version in versions if allowed.contains(version, prereleases=True)]


def find_unsatisfied(lines: Iterable[str], locked_packages: Sequence[Table]) -> list[str]:
    """Return the requirements for which a lock file has no suitable version."""
    from packaging.requirements import InvalidRequirement, Requirement

    unsatisfied = []
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            raise InputError(f"{shown(line)} is not a requirement.") from None
        name = package_name(line)
        packages = [package for package in locked_packages if package["name"] == name]
        if not packages and requirement.marker:
            continue  # It may be for a Python that the project rules out.
        # Only a package from an index has to have a version that fits. uv takes any other as it is.
        versions = [package["version"] for package in packages if "registry" in package["source"]]
        if not packages or (versions and not satisfying(str(requirement.specifier), versions)):
            unsatisfied.append(line)
    return unsatisfied
