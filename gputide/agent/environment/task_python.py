"""Finding the host's Pythons. The install script chooses the usual one by the same rule, to install its headers."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from gputide.core.projects import versions

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin")
# Current releases of PyTorch and NumPy need 3.10, and RHEL 9's python3 is 3.9.
_FIRST_USUAL_MINOR = 10
_VERSIONED_NAME = re.compile(r"python3\.\d+")


@cache
def find() -> Path:
    """Return the system's python3 if it is recent enough, or else the one behind the agent's own environment."""
    if sys.platform == "linux":
        for folder in _SYSTEM_FOLDERS:
            candidate = Path(folder, "python3").resolve()
            if _is_usable(candidate) and _minor(_version_of(candidate)) >= _FIRST_USUAL_MINOR:
                return candidate
    return Path(sys.executable).resolve()


@cache
def installed() -> dict[str, Path]:
    """Return the Pythons that a sandbox can show, by version. The usual one is first."""
    pythons = {_version_of(find()): find()}
    for folder in _SYSTEM_FOLDERS:
        for path in sorted(Path(folder).glob("python3.*")):
            if _VERSIONED_NAME.fullmatch(path.name) and _is_usable(path.resolve()):
                pythons.setdefault(_version_of(path.resolve()), path.resolve())
    return pythons


def choose(specifier: str, fetchable_versions: list[str]) -> str | None:
    """Return the version to use, or None if none will do. Among several, the nearest to the usual one is taken."""
    usual_minor = _minor(_version_of(find()))
    for candidates in (list(installed()), fetchable_versions):
        if suitable := versions.satisfying(specifier, candidates):
            return min(suitable, key=lambda version: abs(_minor(version) - usual_minor))
    return None


def _is_usable(python: Path) -> bool:
    return python.exists() and python.is_relative_to("/usr") and bool(_version_of(python))


@cache
def _version_of(python: Path) -> str:
    """Return a version such as `3.11.2`, or an empty string if this Python does not run."""
    result = subprocess.run([python, "--version"], capture_output=True, text=True, check=False)
    match = re.search(r"3\.\d+\.\d+", result.stdout)
    return match[0] if match else ""


def _minor(version: str) -> int:
    return int(version.split(".")[1])
