"""`gputide data`, which lists, stores and deletes data sets."""

from pathlib import Path
from typing import cast

import click

from gputide.cli import terminal
from gputide.cli.borrowers.task_lookup import find_task
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say, when, yes_option
from gputide.client import Client, Dataset, Json, _folder
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.paths import NAME
from gputide.core.units import counted, describe_bytes

_MAX_LISTED_FILES = 10


@terminal.listing_group
@json_option
def data(as_json: bool) -> None:
    """List, store and delete data sets.

    A data set is uploaded once, and can then be used by many tasks.

    \b
    Example:
      gputide data put birds ~/datasets/birds
      gputide run --data birds -- python train.py --images /data/birds
    """
    terminal.print_list(
        list(connect().each("datasets/")),
        headings=("NAME", "SIZE", "OF", "SHARED WITH", "STORED"),
        to_row=_dataset_row,
        if_empty="You have none. `gputide data put NAME FOLDER` stores one.",
        as_json=as_json,
    )


def _dataset_row(dataset: Dataset) -> tuple[str, ...]:
    return (
        dataset["name"],
        describe_bytes(dataset["size_bytes"]),
        dataset["user"],
        dataset["team"] or "-",
        when(dataset["created_at"]),
    )


@data.command("put")
@click.argument("name")
@click.argument("source", type=click.Path(path_type=Path), required=False)
@click.option("--from-task", "task_id", metavar="ID", help="Take this task's results, or the folder SOURCE of them.")
@click.option("--team", help="Let this team of yours use it too, or with '' none. [default: as before]")
@json_option
def put_dataset(name: str, source: Path | None, task_id: str | None, team: str | None, as_json: bool) -> None:
    """Store a folder, a file, or the contents of a tar or zip, or a task's results.

    Only what the server lacks is sent. If that is interrupted, run the same command again to continue it.

    \b
    Example:
      gputide data put birds ~/datasets/birds --team vision
      gputide data put features --from-task 7kq2m9xw4t out/features
    """
    client = connect()
    # The server checks the name and the team too, but only once everything has been sent.
    if not NAME.fullmatch(name):
        raise InputError(
            f"{shown(name)} cannot be a data set's name. Use letters, digits, dots, hyphens and underscores."
        )
    me = client.get("me/")
    if team and team not in me["teams"]:
        raise InputError(f"You are not in the team {shown(team)}.")

    is_replaced = any(one["name"] == name and one["user"] == me["username"] for one in client.each("datasets/"))
    if task_id:
        dataset = _put_results(client, name, task_id, source, team)
    elif source:
        dataset = _put_local_files(client, name, source, team)
    else:
        raise click.UsageError("Give a SOURCE to store, or --from-task.")
    size = describe_bytes(dataset["size_bytes"])
    say(f"{'Replaced' if is_replaced else 'Stored'} the data set {name} ({size}). It stays until you delete it.")
    say(f"A task with `--data {name}` finds it in /data/{name}.")
    if as_json:
        terminal.print_json(dataset)


def _put_results(client: Client, name: str, task_id: str, subfolder: Path | None, team: str | None) -> Dataset:
    body: Json = {"name": name, "task": find_task(client, task_id)["id"]}
    if subfolder:
        body["path"] = subfolder.as_posix()
    if team is not None:
        body["team"] = team or None
    return cast(Dataset, client.post("datasets/", body))


def _put_local_files(client: Client, name: str, source: Path, team: str | None) -> Dataset:
    if not source.exists():
        raise click.BadParameter(f"There is no file or folder {shown(str(source))}.", param_hint="SOURCE")
    selection = _folder.select_everything(source)
    say(f"It has {counted(selection.file_count, 'file')} ({describe_bytes(selection.size_bytes)}) to send.")
    if selection.unsendable:
        say(f"Cannot be sent: {', '.join(selection.unsendable[:_MAX_LISTED_FILES])}.")
    try:
        return client.put_dataset(name, selection, team=team)
    except KeyboardInterrupt:
        say("What has arrived is kept for a day. The same command goes on from there.")
        raise


@data.command("rm")
@click.argument("name")
@yes_option
def delete_dataset(name: str, yes: bool) -> None:
    """Delete a data set of yours from the server and from every host.

    \b
    Example:
      gputide data rm birds
    """
    client = connect()
    dataset = _find_own_dataset(client, name)
    terminal.confirm(f"Delete {name} ({describe_bytes(dataset['size_bytes'])}) for good?", yes=yes)
    client.delete(f"datasets/{dataset['id']}/")
    say("Deleted. Hosts delete their copies when they next report.")


def _find_own_dataset(client: Client, name: str) -> Json:
    username = client.get("me/")["username"]
    for dataset in client.each("datasets/"):
        if dataset["name"] == name and dataset["user"] == username:
            return dataset
    raise GputideError(f"You have no data set {shown(name)} of your own. `gputide data` lists them.")
