"""Results and data sets."""

from pathlib import Path

import click

from gputide.cli import session, terminal
from gputide.cli.borrowers.tasks import files_fate, find, task_argument
from gputide.cli.terminal import json_option, say, when, yes_option
from gputide.client import Client, Dataset, Json, Task, _folder
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.paths import NAME
from gputide.core.units import counted, describe_bytes

_LISTED = 10


@click.command()
@task_argument
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), default=".", help="[default: this folder]")
@click.option("--zip", "as_zip", is_flag=True, help="As one file, ID.zip.")
@json_option
def download(task_id: str, to: Path, as_zip: bool, as_json: bool) -> None:
    """Get the files that a task made or changed.

    A file that was changed here meanwhile is kept, and the task's version is put beside it.

    \b
    Example:
      gputide download 7kq2m9xw4t --to results
    """
    client, task = find(task_id)
    if task["files_deleted_at"]:
        raise GputideError(f"Its files were {files_fate(task)}.")
    if not task["final"]:
        say(f"The task is {task['state']}. Its files come back when it ends, or is stopped.")
    saved = _zip(client, task, to) if as_zip else bring_home(client, task, to)
    if as_json:
        terminal.print_json(saved)


def _zip(client: Client, task: Task, folder: Path) -> list[Json]:
    folder.mkdir(parents=True, exist_ok=True)
    target = folder / f"{task['id']}.zip"
    with (draft := target.with_suffix(".part")).open("wb") as file:
        file.writelines(client.get_bytes(f"tasks/{task['id']}/outputs.zip"))
    size_bytes = draft.replace(target).stat().st_size
    say(f"Saved {target} ({describe_bytes(size_bytes)}).")
    return [{"path": target.name, "size_bytes": size_bytes, "saved_as": str(target.resolve())}]


def bring_home(client: Client, task: Task, folder: Path) -> list[Json]:
    folder, names = folder.resolve(), []
    results: list[Json] = []
    for file in client.download(task, folder):
        if file.saved_as is None:
            say(f"{file.path} was not written. {file.problem} `gputide download {task['id']} --to FOLDER` gets it.")
            continue
        if file.saved_as != folder / file.path:
            say(f"{file.path} differs from the one here, which is kept. The task's version is {file.saved_as.name}.")
        names.append(str(file.saved_as.relative_to(folder)))
        results.append({"path": file.path, "size_bytes": file.size_bytes, "saved_as": str(file.saved_as)})
    if results:
        size = describe_bytes(sum(result["size_bytes"] for result in results))
        listed = ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED)
        say(f"Brought back {counted(len(results), 'file')} ({size}) to {folder}: {listed}")
        if fate := files_fate(task):
            say(f"They are {fate}, or until `gputide rm {task['id']}`.")
    else:
        say("No files came back.")
    return results


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@yes_option
def rm(ids: tuple[str, ...], yes: bool) -> None:
    """Delete the inputs, results, log and secrets of tasks that have ended, from the server.

    \b
    Example:
      gputide rm 7kq2m9xw4t
    """
    found = [find(task_id) for task_id in ids]
    terminal.confirm(f"Delete the files of {counted(len(found), 'task')} for good?", yes=yes)
    for client, task in found:
        client.delete_files(task)
        say(f"Deleted the files of {task['id']}.")


@terminal.listing
@json_option
def data(as_json: bool) -> None:
    """List, store and delete data sets, which are uploaded once and used by many tasks.

    \b
    Example:
      gputide data put birds ~/datasets/birds
      gputide run --data birds -- python train.py --images /data/birds
    """

    def row(item: Dataset) -> tuple[str, ...]:
        return (
            item["name"],
            describe_bytes(item["size_bytes"]),
            item["user"],
            item["team"] or "-",
            when(item["created_at"]),
        )

    listed, empty = (
        list(session.connect().each("datasets/")),
        "You have none. `gputide data put NAME FOLDER` stores one.",
    )
    terminal.print_list(listed, ("NAME", "SIZE", "OF", "SHARED WITH", "STORED"), row, empty, as_json=as_json)


@data.command()
@click.argument("name")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--team", help="Let this team of yours use it too, or with '' none. [default: as before]")
@json_option
def put(name: str, source: Path, team: str | None, as_json: bool) -> None:
    """Store a folder, a file, or the contents of a tar or zip. If it is interrupted, run it again.

    \b
    Example:
      gputide data put birds ~/datasets/birds --team vision
    """
    client = session.connect()
    # The server checks both too, but only once all has been sent.
    if not NAME.fullmatch(name):
        raise InputError(
            f"{shown(name)} cannot be a data set's name. Use letters, digits, dots, hyphens and underscores."
        )
    if team and team not in client.get("me/")["teams"]:
        raise InputError(f"You are not in the team {shown(team)}.")
    selection = _folder.everything(source)
    say(f"Sending {counted(selection.files, 'file')} ({describe_bytes(selection.size_bytes)}).")
    if selection.unsendable:
        say(f"Cannot be sent: {', '.join(selection.unsendable[:_LISTED])}.")
    try:
        stored = client.put_dataset(name, selection, team=team)
    except KeyboardInterrupt:
        say("What has arrived is kept for a day. The same command goes on from there.")
        raise
    say(f"Stored until you delete it. A task with `--data {name}` finds it in /data/{name}.")
    if as_json:
        terminal.print_json(stored)


@data.command("rm")
@click.argument("name")
@yes_option
def remove(name: str, yes: bool) -> None:
    """Delete a data set of yours, from the server and from every host.

    \b
    Example:
      gputide data rm birds
    """
    client = session.connect()
    wanted = name, client.get("me/")["username"]
    if not (found := next((row for row in client.each("datasets/") if (row["name"], row["user"]) == wanted), None)):
        raise GputideError(f"You have no data set {shown(name)} of your own. `gputide data` lists them.")
    terminal.confirm(f"Delete {name} ({describe_bytes(found['size_bytes'])}) for good?", yes=yes)
    client.delete(f"datasets/{found['id']}/")
    say("Deleted. Hosts delete their copies when they next report.")
