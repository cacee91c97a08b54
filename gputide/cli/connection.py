"""Connecting a command to the server."""

import click

from gputide.cli.progress_bars import TransferBar
from gputide.client import Client


def connect() -> Client:
    """Return a client for the current login, which shows a progress bar for long transfers."""
    bar = TransferBar()
    click.get_current_context().call_on_close(bar.close)
    return Client(on_progress=bar.update)
