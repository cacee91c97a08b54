"""`gputide audit`, which shows the record of who did what."""

from itertools import islice

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_host
from gputide.cli.terminal import json_option, when
from gputide.client import Json


@click.command()
@click.option("--user", "actor", help="Only what they have done.")
@click.option("--host", help="Only what was done to this host.")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True, help="The newest this many.")
@json_option
def audit(actor: str | None, host: str | None, limit: int, as_json: bool) -> None:
    """Show who did what.

    You see your own actions and those on your hosts. An admin sees everyone's.

    \b
    Example:
      gputide audit --host lab-1
    """
    client = connect()
    query = {}
    if actor:
        query["actor"] = actor
    if host:
        query["host"] = find_host(client, host)["id"]
    terminal.print_list(
        list(islice(client.each("audit/", **query), limit)),
        headings=("WHEN", "WHO", "TO", "WHAT"),
        to_row=_event_row,
        if_empty="Nothing is on record.",
        as_json=as_json,
    )


def _event_row(event: Json) -> tuple[str, ...]:
    subject = event["host_name"] or event["task"]
    return when(event["at"]), event["actor"], subject or "-", event["message"]
