"""`gputide calendar`, which makes and revokes the addresses of private calendars."""

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say


@click.command()
@click.argument("subject", type=click.Choice(["tasks", "hosts"]), default="tasks")
@click.option("--revoke", is_flag=True, help="Only end the address that you have.")
@json_option
def calendar(subject: str, revoke: bool, as_json: bool) -> None:
    """Make a private address for your calendar program.

    The calendar has the reservations of your tasks, or those on your hosts.

    \b
    Example:
      gputide calendar hosts
    """
    client = connect()
    if revoke:
        client.delete(f"feeds/{subject}/")
        say("It no longer works.")
        return
    feed = client.post(f"feeds/{subject}/")
    say("Subscribe to this address, and keep it to yourself. Any earlier one no longer works.")
    if as_json:
        terminal.print_json(feed)
    else:
        click.echo(feed["url"])
