"""`gputide notices`, which shows notices and chooses where else they are sent."""

from itertools import islice

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, printable, say, when
from gputide.client import Json
from gputide.core.http import path_segment

NOTICE_KIND = click.Choice(["started", "finished", "failed", "stopping", "moved", "unused", "conflict", "host"])


@terminal.listing_group
@click.option("--all", "include_read", is_flag=True, help="Also those that you have read.")
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@json_option
def notices(include_read: bool, limit: int, as_json: bool) -> None:
    """Read your new notices, or have them sent to a chat or a webhook.

    \b
    Example:
      gputide notices
    """
    client = connect()
    query = {} if include_read else {"is_read": "false"}
    newest_first = list(islice(client.each("notices/", **query), limit))
    if as_json:
        terminal.print_json(newest_first)
        return
    for notice in reversed(newest_first):
        _print_notice(notice)
    client.post("notices/read/", {"ids": [notice["id"] for notice in newest_first]})
    if not newest_first:
        say("Nothing is new.")


def _print_notice(notice: Json) -> None:
    click.secho(printable(f"{when(notice['created_at'])}  {notice['title']}"), bold=True)
    for line in notice["body"].split("\n"):
        click.echo(f"  {printable(line)}")
    click.echo()


@notices.command("to")
@click.argument("url", required=False)
@click.option("--only", "kinds", type=NOTICE_KIND, multiple=True, help="Only this kind. [default: all]")
@json_option
def add_or_list_destinations(url: str | None, kinds: tuple[str, ...], as_json: bool) -> None:
    """Send your notices to a URL, or list where they go.

    URL is an Apprise address, of a kind that the server's operator allows.

    \b
    Example:
      gputide notices to slack://TOKEN_A/TOKEN_B/TOKEN_C --only failed --only finished
    """
    client = connect()
    if url:
        client.post("destinations/", {"url": url, "kinds": kinds or None})
        say("Added. A greeting is on its way there.")
    terminal.print_list(
        list(client.each("destinations/")),
        headings=("ID", "TO", "KINDS", "PROBLEM"),
        to_row=_destination_row,
        if_empty="They go to no chat or webhook. `gputide account` says what is mailed.",
        as_json=as_json,
    )


def _destination_row(destination: Json) -> tuple[str, ...]:
    return destination["id"], destination["name"], ", ".join(destination["kinds"]), destination["problem"] or "-"


@notices.command("stop")
@click.argument("destination_id", metavar="ID")
def remove_destination(destination_id: str) -> None:
    """Stop sending notices to a destination that `notices to` lists.

    \b
    Example:
      gputide notices stop 3hv8n2qc6d
    """
    connect().delete(f"destinations/{path_segment(destination_id)}/")
    say("Removed.")
