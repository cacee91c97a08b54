"""`gputide history`."""

import sys

import click

from gputide.cli import session
from gputide.cli.hosts import find_host


@click.group()
def history() -> None:
    """Past runs, as history CSV.

    \b
    Example:
      gputide history export > history.csv
    """


@history.command()
@click.option("--host", help="Only the runs on this host.")
def export(host: str | None) -> None:
    """Print your runs, and those on your hosts.

    \b
    Example:
      gputide history export --host lab-1 > history.csv
    """
    client = session.connect()
    query = f"?host={find_host(client, host)['id']}" if host else ""
    sys.stdout.buffer.writelines(client.download(f"history.csv{query}"))
