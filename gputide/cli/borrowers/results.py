"""`gputide download` and `gputide rm`, which fetch and delete a task's files."""

from pathlib import Path

import click

from gputide.cli import terminal
from gputide.cli.borrowers.task_lookup import find_readable_task, find_task, task_argument
from gputide.cli.borrowers.task_text import describe_file_retention
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say, warn, yes_option
from gputide.client import Client, Json, Saved, Task, _live_copies
from gputide.core.errors import GputideError
from gputide.core.reason_codes import Reason
from gputide.core.units import counted, describe_bytes

_MAX_LISTED_FILES = 10


@click.command()
@task_argument
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), default=".", help="[default: this folder]")
@click.option("--zip", "as_zip", is_flag=True, help="As one file, ID.zip.")
@json_option
def download(task_id: str, to: Path, as_zip: bool, as_json: bool) -> None:
    """Download the files that a task made or changed.

    Those of a running task come as they are now. If you have changed a file here in the meantime, it is kept, and the
    task's version is put beside it.

    \b
    Example:
      gputide download 7kq2m9xw4t --to results
    """
    client = connect()
    task = find_readable_task(client, task_id)
    if task["files_deleted_at"]:
        raise GputideError(f"Its files were {describe_file_retention(task)}.")
    if task["state"] == "running" and not task["array"]:
        say("The task is running. Asking its host for its files as they are now.")
    elif task["reason"] == Reason.PAUSED:
        say("The task is paused. These are its files as they were then.")
    elif not task["final"]:
        say(f"The task is {task['state']}. Its files come back when it ends, or is stopped.")
    saved_files = [_download_zip(client, task, to)] if as_zip else download_results(client, task, to)
    if as_json:
        terminal.print_json([_as_json(file) for file in saved_files])


def _as_json(file: Saved) -> Json:
    return {"path": file.path, "size_bytes": file.size_bytes, "saved_as": str(file.saved_as)}


def _download_zip(client: Client, task: Task, folder: Path) -> Saved:
    route = _live_copies.choose_route(client, task["id"], on_note=say)
    folder.mkdir(parents=True, exist_ok=True)
    zip_path = folder / f"{task['id']}.zip"
    partial_path = zip_path.with_suffix(".part")
    with partial_path.open("wb") as file:
        file.writelines(client.get_bytes(f"{route}outputs.zip"))
    partial_path.replace(zip_path)
    size_bytes = zip_path.stat().st_size
    say(f"Saved {zip_path} ({describe_bytes(size_bytes)}).")
    return Saved(zip_path.name, size_bytes, zip_path.resolve())


def download_results(client: Client, task: Task, folder: Path) -> list[Saved]:
    """Download a task's files and say what became of them. Return those that were saved."""
    folder = folder.resolve()
    saved_files = []
    for file in client.download(task, folder, on_note=say):
        if file.saved_as is None:
            warn(f"{file.path} was not written. {file.problem} Try `gputide download {task['id']} --to FOLDER`.")
            continue
        if file.saved_as.name != file.path.rpartition("/")[2]:
            warn(f"{file.path} differs from the one here, which is kept. The task's version is {file.saved_as.name}.")
        saved_files.append(file)
    if not saved_files:
        say("No files came back." if task["final"] else "It has no new or changed files yet.")
        return []
    say(_describe_saved_files(saved_files, folder))
    if (retention := describe_file_retention(task)) and not task["shared_by"]:
        say(f"They are {retention}, or until `gputide rm {task['id']}`.")
    return saved_files


def _describe_saved_files(saved_files: list[Saved], folder: Path) -> str:
    size = describe_bytes(sum(file.size_bytes for file in saved_files))
    names = [str(file.saved_as.relative_to(folder)) for file in saved_files[:_MAX_LISTED_FILES] if file.saved_as]
    if len(saved_files) > _MAX_LISTED_FILES:
        names.append("...")
    return f"Brought back {counted(len(saved_files), 'file')} ({size}) to {folder}: {', '.join(names)}"


@click.command("rm")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
def delete_files(ids: tuple[str, ...], yes: bool) -> None:
    """Delete the files of ended tasks from the server.

    This deletes each task's inputs, results, log and secrets.

    \b
    Example:
      gputide rm 7kq2m9xw4t
    """
    client = connect()
    tasks = [find_task(client, task_id) for task_id in ids]
    terminal.confirm(f"Delete the files of {counted(len(tasks), 'task')} for good?", yes=yes)
    for task in tasks:
        client.delete_files(task)
        say(f"Deleted the files of {task['id']}.")
