"""Reading the project that is about to be sent, and telling the borrower what the host will install for it."""

import re
from collections.abc import Callable

import click

from gputide.cli.terminal import Parsed, say
from gputide.client import Json, _folder
from gputide.core.projects import pythons
from gputide.core.projects.detection import Project

_LIST_WITH_ANOTHER_NAME = re.compile(r"requirements[^/]*(/[^/]*)?\.(txt|in)|pylock\.[^/]*toml|(env|conda)[^/]*\.ya?ml")
_SEARCHED_PARENTS = 3


def _check_python(text: str) -> str:
    pythons.parse_choice(text)
    return text


_ENVIRONMENT_OPTIONS = [
    click.option("--install/--no-install", default=True, help="What the project declares. [default: install]"),
    click.option("--install-from", metavar="FILE", help="This file counts, such as environment.yml or 'uv.lock[gpu]'."),
    click.option(
        "--python", type=Parsed("version", _check_python), help="In place of the project's own: 3.12, or any."
    ),
    click.option("--model", "models", metavar="HUB_NAME", multiple=True, help="Fetch this Hugging Face model first."),
]


def environment_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_ENVIRONMENT_OPTIONS):
        command = option(command)
    return command


def settle_installation(selection: _folder.Selection, body: Json) -> None:
    """Add the project's needs to a task's body, if there is anything to install, and say what that is."""
    if not body["install"] or "image" in body:
        body["install"] = False
        return
    project = _folder.read_project(selection, body)
    body |= _folder.installation_fields(project)
    if project.declares_anything:
        say(f"The host installs {_list_what_is_installed(project)} before the start.")
    for note in (*project.notes, *_notes_on_indexes(project), *_notes_on_files_nearby(project, selection)):
        say(note)


def _list_what_is_installed(project: Project) -> str:
    parts = [pythons.describe(project.python)] if project.python else []
    if project.requirements.file_name:
        parts.append(project.requirements.file_name)
    if project.has_own_package:
        parts.append("the project's own package")
    *first_parts, last_part = parts
    return f"{', '.join(first_parts)} and {last_part}" if first_parts else last_part


def _notes_on_indexes(project: Project) -> list[str]:
    requirements = project.requirements
    if any(index.is_pytorchs and not index.is_required for index in requirements.indexes):
        return ["PyTorch comes from the index that the project names, unless the host's owner allows only their own."]
    if not requirements.is_locked and any(not index.is_required for index in requirements.indexes):
        return ["The project's indexes are used where the host's owner allows them, and otherwise the host's own."]
    return []


def _notes_on_files_nearby(project: Project, selection: _folder.Selection) -> list[str]:
    """Name a file that the borrower may expect to count, although it has another name or is in a folder above."""
    notes = []
    near_miss = next(filter(_LIST_WITH_ANOTHER_NAME.fullmatch, selection.names), None)
    if near_miss and not project.requirements.file_name:
        notes.append(f"No packages are installed. If {near_miss} lists them, add --install-from {near_miss}.")
    if not project.requirements.is_locked:
        for folder in selection.root.parents[:_SEARCHED_PARENTS]:
            for lock in (folder / "uv.lock", folder / "poetry.lock"):
                if lock.exists():
                    notes.append(f"{lock} is not honoured, because only this folder is sent. Run this from {folder}.")
    return notes
