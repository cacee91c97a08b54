"""Notices, where they are sent, and private calendars."""

from itertools import islice

import click

from gputide.cli import session, terminal
from gputide.cli.terminal import json_option, plain, say, when
from gputide.client._api import segment

KINDS = click.Choice(["started", "finished", "failed", "stopping", "moved", "unused", "conflict", "host"])


@terminal.listing
@click.option("--all", "read_too", is_flag=True, help="Also those that you have read.")
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@json_option
def notices(read_too: bool, limit: int, as_json: bool) -> None:
    """Read your new notices, or have them sent to a chat or a webhook.

    \b
    Example:
      gputide notices
    """
    client = session.connect()
    listed = list(islice(client.each("notices/", **({} if read_too else {"is_read": "false"})), limit))
    if as_json:
        terminal.print_json(listed)
        return
    for notice in reversed(listed):
        click.secho(plain(f"{when(notice['created_at'])}  {notice['title']}"), bold=True)
        click.echo("".join(f"  {plain(line)}\n" for line in notice["body"].split("\n")))
    client.post("notices/read/", {"ids": [notice["id"] for notice in listed]})
    if not listed:
        say("Nothing is new.")


@notices.command()
@click.argument("url", required=False)
@click.option("--only", "kinds", type=KINDS, multiple=True, help="Only this kind. [default: all]")
@json_option
def to(url: str | None, kinds: tuple[str, ...], as_json: bool) -> None:
    """Send your notices to an Apprise URL that the operator allows, or list where they go.

    \b
    Example:
      gputide notices to slack://TOKEN_A/TOKEN_B/TOKEN_C --only failed --only finished
    """
    client = session.connect()
    if url:
        client.post("destinations/", {"url": url, "kinds": kinds or None})
        say("Added. A greeting is on its way there.")
    terminal.print_list(
        list(client.each("destinations/")),
        ("ID", "TO", "KINDS", "PROBLEM"),
        lambda row: (row["id"], row["name"], ", ".join(row["kinds"]), row["problem"] or "-"),
        "They go to no chat or webhook. `gputide account` says what is mailed.",
        as_json=as_json,
    )


@notices.command()
@click.argument("destination", metavar="ID")
def stop(destination: str) -> None:
    """Stop sending to one of those that `notices to` lists.

    \b
    Example:
      gputide notices stop 3hv8n2qc6d
    """
    session.connect().delete(f"destinations/{segment(destination)}/")
    say("Removed.")


@click.command()
@click.argument("subject", type=click.Choice(["tasks", "hosts"]), default="tasks")
@click.option("--revoke", is_flag=True, help="Only end the address that you have.")
@json_option
def calendar(subject: str, revoke: bool, as_json: bool) -> None:
    """Make a private address for your calendar program, with your reservations or those of your hosts.

    \b
    Example:
      gputide calendar hosts
    """
    client = session.connect()
    if revoke:
        client.delete(f"feeds/{subject}/")
        say("It no longer works.")
        return
    made = client.post(f"feeds/{subject}/")
    say("Subscribe to this address, and keep it to yourself. Any earlier one no longer works.")
    terminal.print_json(made) if as_json else click.echo(made["url"])
