"""`gputide submit`, which books many tasks from a file of JSON lines."""

import re
from pathlib import Path
from typing import IO

import click
import msgspec

from gputide.cli import terminal
from gputide.cli.borrowers.request_text import report_selection
from gputide.cli.borrowers.task_options import include_option
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say
from gputide.client import Json, Rejected, _folder
from gputide.core.errors import InputError
from gputide.core.text import decode
from gputide.core.units import counted

_MAX_FILE_BYTES = 2 * 2**20


@click.command()
@click.argument("file", type=click.File("rb"))
@include_option
@json_option
def submit(file: IO[bytes], include: tuple[str, ...], as_json: bool) -> None:
    """Book many tasks with the current folder, and print their ids.

    Each line of FILE is the body of one task, as the API takes it. Give - to read from standard input. Either all of
    the tasks are booked, or none.

    \b
    Example:
      for lr in 0.1 0.01; do echo '{"command": ["python", "train.py", "--lr", "'$lr'"]}'; done | gputide submit -
    """
    bodies_by_line = _read_bodies_by_line(file)
    client = connect()
    selection = _folder.select_project(Path.cwd(), include)
    report_selection(selection)
    try:
        tasks = client.submit_many(bodies_by_line.values(), folder=selection)
    except Rejected as error:
        raise _with_line_number(error, line_numbers=list(bodies_by_line)) from None
    say(f"Submitted {counted(len(tasks), 'task')}.")
    if as_json:
        terminal.print_json(tasks)
    else:
        click.echo("\n".join(task["id"] for task in tasks))


def _with_line_number(error: Rejected, line_numbers: list[int]) -> Exception:
    """Return an error that names the line of the task that was rejected, or the same error if it is about no task."""
    for cause in error.causes:
        if cause["field"] == "tasks" and cause["path"]:
            position = cause["path"][0]
            return InputError(f"Line {line_numbers[position]}: {cause['message']} None was submitted.")
    return error


def _read_bodies_by_line(file: IO[bytes]) -> dict[int, Json]:
    data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise InputError("The list of tasks may have at most 2 MiB.")
    lines = re.split(r"\r\n|\r|\n", decode(data))
    bodies_by_line = {}
    for number, line in enumerate(lines, start=1):
        if body := _parse_line(line, number):
            bodies_by_line[number] = body
    if not bodies_by_line:
        raise InputError("The file has no tasks.")
    return bodies_by_line


def _parse_line(line: str, number: int) -> Json:
    if not line.strip():
        return {}
    try:
        body = msgspec.json.decode(line)
    except (msgspec.DecodeError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError(f'Line {number} is not one whole JSON object, like {{"command": ["python", "train.py"]}}.')
    return body
