"""Choosing which of a folder's files declares its environment, and reading that one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gputide.core.errors import InputError, shown
from gputide.core.projects import commands, conda, poetry_lock, pylock, pyproject, pythons, requirements_file, uv_lock
from gputide.core.projects.commands import Choices
from gputide.core.projects.conda import CondaEnvironment
from gputide.core.projects.folder import MAX_LOCK_BYTES, ProjectFolder, get_table, parse_toml
from gputide.core.projects.needs import ProjectNeeds
from gputide.core.projects.requirements import Requirements, is_name_and_version, single_spaced

_REQUIREMENTS_FILE_NAME = "requirements.txt"
_LOCKS_OF_PYPROJECT = (uv_lock.FILE_NAME, poetry_lock.FILE_NAME)
_HONOURED_FILE_NAMES = (
    *_LOCKS_OF_PYPROJECT,
    pylock.FILE_NAME,
    _REQUIREMENTS_FILE_NAME,
    pyproject.FILE_NAME,
    *conda.FILE_NAMES,
    pythons.PIN_FILE_NAME,
)
_ADVICE_BY_UNREAD_FILE_NAME = {
    "Pipfile": "`pipenv requirements > requirements.txt` writes a file that is read",
    "pdm.lock": "`pdm export -f pylock -o pylock.toml` writes a file that is read",
    "pixi.toml": "`pixi workspace export conda-environment environment.yml` writes a file that is read",
    "conda-lock.yml": "environment.yml is read",
}
_FILE_WITH_EXTRAS = re.compile(r"(?P<name>.+?)(\[(?P<extras>[\w, .-]*)\])?")


@dataclass(frozen=True)
class Project:
    requirements: Requirements
    conda: CondaEnvironment | None = None
    python: str = ""
    """A range of versions, such as `>=3.10`."""
    has_own_package: bool = False
    has_plain_list: bool = False
    is_plain: bool = False
    notes: tuple[str, ...] = ()
    """Sentences about whatever is not taken as it is written."""

    @property
    def declares_anything(self) -> bool:
        return bool(self.requirements.file_name or self.python or self.has_own_package)

    @property
    def needs(self) -> ProjectNeeds:
        return ProjectNeeds(
            python="" if self.conda else self.python,
            hosts=tuple(sorted(map(str, self.requirements.endpoints))),
            conda_channels=self.conda.channels if self.conda else (),
            has_plain_list=self.has_plain_list,
            is_plain=self.is_plain,
        )


def read(folder: ProjectFolder, command: Sequence[str], *, install_from: str = "", python: str = "") -> Project:
    """Read a project as it is for one command. The borrower's `install_from` and `python` override its own files."""
    choices = commands.read(command)
    notes = _pass_over_unreadable_settings(folder, install_from)
    if install_from:
        file_name = _take_chosen_file(folder, install_from, choices)
    else:
        candidates = _list_candidates(folder, choices)
        file_name = candidates[0] if candidates else ""
        notes += _notes_on_other_files(folder, candidates)
    project = _read_declaration(folder, file_name, choices)
    notes += [*project.notes, *_notes_on_unused_choices(project, choices)]

    chosen_python = python or choices.python
    if chosen_python:
        specifier = pythons.parse_choice(chosen_python)
        if project.requirements.is_locked:
            pythons.check_against_lock(specifier, project.python, file_name)
    else:
        specifier, python_notes = pythons.read(folder, project.python)
        notes += python_notes
    if project.conda and project.conda.names_a_python:
        specifier = ""
        if chosen_python:
            notes.append(f"{file_name} names its own Python, which is taken.")
    if choices.ignored_options:
        notes.append(f"These options of `uv run` are passed over: {', '.join(choices.ignored_options)}.")
    has_own_choices = bool(install_from or notes or specifier or commands.is_uv_run(command))
    return replace(
        project,
        requirements=_with_more_packages(project.requirements, choices.more_packages),
        python=specifier,
        has_plain_list=_lists_requirements(folder) or _has_standard_dependencies(folder),
        is_plain=not has_own_choices and not project.has_own_package and _is_plain(project.requirements),
        notes=tuple(notes),
    )


def _pass_over_unreadable_settings(folder: ProjectFolder, install_from: str) -> list[str]:
    """A mistake in a file that only holds some tool's settings must not stop a project that has its own list."""
    has_own_list = folder.has(_REQUIREMENTS_FILE_NAME) or any(map(folder.has, conda.FILE_NAMES))
    if not has_own_list or install_from.startswith(pyproject.FILE_NAME):
        return []
    try:
        pyproject.lists_dependencies(folder)
        pyproject.has_own_package(folder)
    except InputError as error:
        folder.pass_over(pyproject.FILE_NAME)
        folder.pass_over(pyproject.SETUP_FILE_NAME)
        return [f"{error} It is passed over."]
    return []


def _notes_on_unused_choices(project: Project, choices: Choices) -> list[str]:
    file_name = project.requirements.file_name
    has_groups = file_name in (uv_lock.FILE_NAME, pyproject.FILE_NAME)
    has_extras = has_groups or file_name.endswith((".toml", poetry_lock.FILE_NAME, pyproject.SETUP_FILE_NAME))
    unused = []
    if (choices.extras or choices.all_extras) and not has_extras:
        unused.append("extras")
    if (choices.groups or choices.all_groups) and not has_groups:
        unused.append("groups")
    return [
        f"The {kind} that you name are passed over, because {file_name or 'the project'} has none." for kind in unused
    ]


def _take_chosen_file(folder: ProjectFolder, install_from: str, choices: Choices) -> str:
    """Return the file's name, and add any extras in `FILE[EXTRA,...]` to the choices."""
    match = _FILE_WITH_EXTRAS.fullmatch(install_from.removeprefix("./"))
    if not match or not folder.has(match["name"]):
        raise InputError(f"{shown(install_from)} is not a file in the task's folder, so nothing installs from it.")
    choices.extras += re.findall(r"[\w.-]+", match["extras"] or "")
    return match["name"]


def _list_candidates(folder: ProjectFolder, choices: Choices) -> list[str]:
    """Return the files that could declare the environment, in the order in which they count."""
    candidates = []
    if choices.script and pyproject.read_script_metadata(folder, choices.script) is not None:
        candidates.append(choices.script)
    if folder.has(pyproject.FILE_NAME):
        candidates += [name for name in _LOCKS_OF_PYPROJECT if folder.has(name)]
    if folder.has(pylock.FILE_NAME):
        candidates.append(pylock.FILE_NAME)
    if _lists_requirements(folder):
        candidates.append(_REQUIREMENTS_FILE_NAME)
    if pyproject.lists_dependencies(folder):
        candidates.append(pyproject.FILE_NAME)
    candidates += [name for name in conda.FILE_NAMES if folder.has(name)]
    if pyproject.has_setup_script(folder) and pyproject.FILE_NAME not in candidates:
        candidates.append(pyproject.SETUP_FILE_NAME)
    if not candidates and folder.has(pyproject.FILE_NAME):
        return [pyproject.FILE_NAME]
    return candidates


def _notes_on_other_files(folder: ProjectFolder, candidates: Sequence[str]) -> list[str]:
    notes = []
    passed_over = list(candidates[1:])
    if candidates and candidates[0] in (*_LOCKS_OF_PYPROJECT, pylock.FILE_NAME) and pyproject.FILE_NAME in passed_over:
        passed_over.remove(pyproject.FILE_NAME)
    if passed_over:
        notes.append(f"{candidates[0]} counts before {' and '.join(passed_over)}. --install-from FILE chooses another.")
    for name in _HONOURED_FILE_NAMES:
        if folder.leaves_out(name):
            notes.append(f"{name} is not honoured, because an ignore rule leaves it out. --include {name} sends it.")
        elif name in _LOCKS_OF_PYPROJECT and folder.has(name) and name not in candidates:
            notes.append(f"{name} is not honoured, because there is no {pyproject.FILE_NAME} beside it.")
    for name, advice in _ADVICE_BY_UNREAD_FILE_NAME.items():
        if folder.has(name):
            notes.append(f"{name} is not read: {advice}.")
    return notes


def _read_declaration(folder: ProjectFolder, file_name: str, choices: Choices) -> Project:
    if file_name.endswith(".py") and file_name != pyproject.SETUP_FILE_NAME:
        return _read_script(folder, file_name)
    extras = choices.extras
    if choices.all_extras:
        extras = list(get_table(folder.read_toml(pyproject.FILE_NAME), "project.optional-dependencies"))
    python = pythons.required_by_project(folder)
    environment = None
    notes: list[str] = []
    if file_name == uv_lock.FILE_NAME:
        requirements, notes = uv_lock.read(folder, choices)
    elif file_name == poetry_lock.FILE_NAME:
        requirements, notes = poetry_lock.read(folder, extras)
    elif pylock.NAME_PATTERN.fullmatch(file_name):
        requirements = pylock.read(folder, file_name, extras)
        lock = parse_toml(folder.read_text(file_name, MAX_LOCK_BYTES), file_name)
        python = str(lock.get("requires-python", python))
    elif file_name in ("", pyproject.FILE_NAME, pyproject.SETUP_FILE_NAME):
        all_groups = get_table(folder.read_toml(pyproject.FILE_NAME), "dependency-groups")
        requirements = pyproject.read(folder, extras, list(all_groups) if choices.all_groups else choices.groups)
    elif file_name.endswith((".yml", ".yaml")):
        environment, requirements, notes = conda.read(folder, file_name)
    elif file_name.endswith((".txt", ".in")):
        requirements, notes = requirements_file.read(folder, file_name)
    else:
        raise InputError(f"{shown(file_name)} is not a kind of file that packages can be installed from.")
    if not (environment or requirements.lines or requirements.lister or requirements.local_packages):
        requirements = Requirements()
    return Project(requirements, environment, python, pyproject.has_own_package(folder), notes=tuple(notes))


def _read_script(folder: ProjectFolder, script_name: str) -> Project:
    metadata = pyproject.read_script_metadata(folder, script_name)
    if metadata is None:
        raise InputError(f"{shown(script_name)} has no `# /// script` comment that lists its dependencies.")
    requirements = pyproject.from_script(script_name, metadata)
    if folder.has(f"{script_name}.lock"):
        requirements = uv_lock.read_for_script(folder, requirements)
    return Project(requirements, python=str(metadata.get("requires-python", "")))


def _with_more_packages(requirements: Requirements, packages: Sequence[str]) -> Requirements:
    """Add those of `uv run --with`."""
    if not packages:
        return requirements
    lines = tuple(single_spaced(package) for package in packages)
    if requirements.is_locked:
        return replace(requirements, unlocked=requirements.unlocked + lines)
    return replace(
        requirements, file_name=requirements.file_name or " and ".join(lines), lines=requirements.lines + lines
    )


def _lists_requirements(folder: ProjectFolder) -> bool:
    text = folder.read_text(_REQUIREMENTS_FILE_NAME) if folder.has(_REQUIREMENTS_FILE_NAME) else ""
    return any(line.partition("#")[0].strip() for line in text.splitlines())


def _has_standard_dependencies(folder: ProjectFolder) -> bool:
    return bool(get_table(folder.read_toml(pyproject.FILE_NAME), "project").get("dependencies"))


def _is_plain(requirements: Requirements) -> bool:
    if requirements.file_name not in (_REQUIREMENTS_FILE_NAME, pyproject.FILE_NAME):
        return False
    has_uv_constraints = requirements.file_name == pyproject.FILE_NAME and requirements.constraints
    has_sources = requirements.lister or requirements.indexes or requirements.project_file
    if has_uv_constraints or has_sources or requirements.overrides:
        return False
    return all(map(is_name_and_version, (*requirements.lines, *requirements.constraints)))
