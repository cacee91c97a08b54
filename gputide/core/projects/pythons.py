"""Reading which versions of Python a project asks for."""

import re
from contextlib import suppress

from gputide.core.errors import InputError, shown
from gputide.core.projects import pyproject, versions
from gputide.core.projects.folder import ProjectFolder, get_table

PIN_FILE_NAME = ".python-version"
ANY = "any"

_PIN = re.compile(r"(?:c?python[@-]?)?(?P<minor>3\.\d+)(?P<patch>\.\d+)?(?:[-/].*)?")
_SETUP_ARGUMENT = re.compile(r"""\bpython_requires ?= ?["']?(?P<specifier>[<>=!~][^"'\n#]{0,200})""")
_POETRY_TERM = re.compile(r"(?P<operator>\^|~=|~|[<>=!]=?)?\s*(?P<version>\d[\d.*]*)")
_EXACT_RELEASE = re.compile(r"(?:={2,3} ?)?(?P<minor>3\.\d+)(\.\d+)?")
_MAX_MINOR = 30
_MAX_PATCH = 40
_MAX_SPECIFIER_CHARACTERS = 200


def parse_choice(text: str) -> str:
    """Return the specifier for what a borrower has typed: `3.12`, a range such as `>=3.11`, or `any`."""
    text = text.strip()
    if text.lower() == ANY:
        return ""
    if match := _PIN.fullmatch(text):
        return f"=={match['minor']}.*"
    if not text.startswith(tuple("<>=!~")):
        raise InputError(f"{shown(text)} is not a version of Python. Write it like 3.12, '>=3.11' or any.")
    versions.satisfying(text, [])
    return text


def describe(specifier: str) -> str:
    match = re.fullmatch(r"(?:.*,)?==(?P<minor>3\.\d+)\.\*", specifier)
    return f"Python {match['minor']}" if match else f"Python {specifier}"


def read(folder: ProjectFolder, required: str) -> tuple[str, list[str]]:
    """Narrow the `required` versions down to the one in .python-version. Return them with notes for the borrower."""
    required, notes = _as_a_range(required.strip())
    words = _read_pin(folder)
    if not words:
        return required, notes
    pin = _PIN.fullmatch(words[0])
    if not pin:
        return required, [
            *notes,
            f"{PIN_FILE_NAME} is passed over, because {shown(words[0])} is no version of CPython 3.",
        ]

    if not versions.satisfying(required, _releases_of(pin["minor"])):
        return required, [*notes, f"{PIN_FILE_NAME} is passed over, because the project requires Python {required}."]
    if pin["patch"]:
        notes.append(f"{PIN_FILE_NAME} says {words[0]}, and any release of {pin['minor']} is taken.")
    return ",".join(filter(None, [required, f"=={pin['minor']}.*"])), notes


def check_against_lock(chosen: str, required: str, lock_name: str) -> None:
    """A lock file has no pins for a Python that its project does not allow."""
    required, _ = _as_a_range(required.strip())
    releases = [release for minor in range(_MAX_MINOR) for release in _releases_of(f"3.{minor}")]
    if not versions.satisfying(required, versions.satisfying(chosen, releases)):
        raise InputError(f"{lock_name} holds only for {describe(required)}, so {describe(chosen)} cannot be used.")


def _releases_of(minor: str) -> list[str]:
    return [f"{minor}.{patch}" for patch in range(_MAX_PATCH)]


def _as_a_range(required: str) -> tuple[str, list[str]]:
    if exact := _EXACT_RELEASE.fullmatch(required):
        return f"=={exact['minor']}.*", [
            f"The project requires Python {required}, and any release of {exact['minor']} is taken."
        ]
    with suppress(InputError):
        if len(required) <= _MAX_SPECIFIER_CHARACTERS:
            versions.satisfying(required, [])
            return required, []
    return "", [
        f"The Python that the project requires is passed over, because {shown(required)} is no range of versions."
    ]


def required_by_project(folder: ProjectFolder) -> str:
    document = folder.read_toml(pyproject.FILE_NAME)
    if specifier := get_table(document, "project").get("requires-python"):
        return str(specifier)
    if constraint := get_table(document, "tool.poetry.dependencies").get("python"):
        return _from_poetry(str(constraint)[:_MAX_SPECIFIER_CHARACTERS])
    for name in ("setup.cfg", pyproject.SETUP_FILE_NAME):
        if folder.has(name) and (match := _SETUP_ARGUMENT.search(folder.read_text(name))):
            # Old projects write `>=3.6.*`, which today's tools refuse.
            return re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", match["specifier"].strip())
    return ""


def _read_pin(folder: ProjectFolder) -> list[str]:
    text = folder.read_text(PIN_FILE_NAME) if folder.has(PIN_FILE_NAME) else ""
    return re.sub(r"#.*", "", text).split()


def _from_poetry(constraint: str) -> str:
    """Translate Poetry's spelling. Of alternatives such as `~2.7 || ^3.8`, the last is the newest."""
    terms = []
    for operator, version in _POETRY_TERM.findall(constraint.rpartition("|")[2]):
        major, _, rest = version.partition(".")
        minor = rest.partition(".")[0]
        if operator == "^" or (operator == "~" and not minor):
            terms.append(f">={version}")  # The upper bound is Python 4, which does not exist.
        elif operator == "~":
            terms += [f">={version}", f"=={major}.{minor}.*"]
        elif operator in ("", "=", "=="):
            terms.append(f"=={major}.{minor}.*" if minor.isdecimal() else f"=={major}.*")
        else:
            terms.append(operator + version)
    return ",".join(terms)
