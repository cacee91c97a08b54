"""`gputide data`, which lists, stores and deletes data sets."""

from pathlib import Path

import click

from gputide.cli import terminal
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
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--team", help="Let this team of yours use it too, or with '' none. [default: as before]")
@json_option
def put_dataset(name: str, source: Path, team: str | None, as_json: bool) -> None:
    """Store a folder, a file, or the contents of a tar or zip.

    If the upload is interrupted, run the same command again to continue it.

    \b
    Example:
      gputide data put birds ~/datasets/birds --team vision
    """
    client = connect()
    # The server checks the name and the team too, but only once everything has been sent.
    if not NAME.fullmatch(name):
        raise InputError(
            f"{shown(name)} cannot be a data set's name. Use letters, digits, dots, hyphens and underscores."
        )
    if team and team not in client.get("me/")["teams"]:
        raise InputError(f"You are not in the team {shown(team)}.")

    selection = _folder.select_everything(source)
    say(f"Sending {counted(selection.file_count, 'file')} ({describe_bytes(selection.size_bytes)}).")
    if selection.unsendable:
        say(f"Cannot be sent: {', '.join(selection.unsendable[:_MAX_LISTED_FILES])}.")
    try:
        dataset = client.put_dataset(name, selection, team=team)
    except KeyboardInterrupt:
        say("What has arrived is kept for a day. The same command goes on from there.")
        raise
    say(f"Stored until you delete it. A task with `--data {name}` finds it in /data/{name}.")
    if as_json:
        terminal.print_json(dataset)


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
