"""`gputide add-host` and `gputide remove-host`."""

from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_host
from gputide.cli.terminal import json_option, say, yes_option
from gputide.client import Client
from gputide.core.units import counted


@click.command("add-host")
@click.argument("name")
@json_option
def add_host(name: str, as_json: bool) -> None:
    """Add a host, and print the command to run on it.

    \b
    Example:
      gputide add-host lab-1
    """
    host = connect().post("hosts/", {"name": name})
    if as_json:
        terminal.print_json(host)
        return
    say(f"Added {host['name']}. The token works once. To install the agent there as a service:")
    say(host["install_command"])
    say("Or to run it by hand, where gputide is installed:")
    click.echo(host["join_command"])


@click.command("remove-host")
@click.argument("host_name", metavar="HOST")
@yes_option
def remove_host(host_name: str, yes: bool) -> None:
    """Remove a host, so that its agent can no longer connect.

    \b
    Example:
      gputide remove-host lab-1
    """
    client = connect()
    host = find_host(client, host_name)
    if host["status"] == "offline":
        _warn_of_awaited_results(client, host)
    terminal.confirm(f"Remove {host['name']} with all of its windows?", yes=yes)
    client.delete(f"hosts/{host['id']}/")
    say(f"Removed {host['name']}.")


def _warn_of_awaited_results(client: Client, host: dict[str, Any]) -> None:
    task_ids = client.get(f"hosts/{host['id']}/awaited/")["awaited"]
    if task_ids:
        say(
            f"{host['name']} is offline, and still has the results of {counted(len(task_ids), 'task')}: "
            f"{', '.join(task_ids)}. They can come in for up to a day, if its agent comes back. "
            "A task that may be started again is booked elsewhere instead."
        )
