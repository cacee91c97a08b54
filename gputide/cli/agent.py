"""`gputide agent`."""

import logging
import signal
import sys
from pathlib import Path
from typing import Any

import click
from platformdirs import user_state_path

from gputide.cli import terminal


@click.group()
def agent() -> None:
    """Serve a host: run its tasks and report its GPUs.

    \b
    Example:
      gputide agent run --server https://gpus.example.org --token JOIN_TOKEN
    """


@agent.command()
@click.option("--server", type=terminal.ADDRESS, help="The server's address. Needed to join.")
@click.option("--token", envvar="GPUTIDE_JOIN_TOKEN", help="The host's join token. Needed once.")
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: user_state_path("gputide") / "agent",
    help="Holds the host's secret and its tasks' folders.",
)
@click.option("--simulate-gpus", metavar="CARDS", help="Fake the cards, such as '2xRTX 4090'. Tasks are still real.")
@click.option(
    "--share",
    "shared_folders",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    help="Let every task read this folder, at the same path.",
)
@click.option("--allow-network", is_flag=True, help="Tasks that ask get a network, which includes your LAN.")
@click.option("--packages/--no-packages", default=True, help="Install tasks' dependencies. [default: packages]")
@click.option("--package-index", metavar="URL", help="Install them from here. [default: uv's own]")
@click.option(
    "--cache",
    "cache_mib",
    type=terminal.SIZE,
    default="50G",
    show_default=True,
    help="Disk for environments and models.",
)
@click.option("--task-user", default="nobody", show_default=True, help="Whom tasks run as when the agent is root.")
@click.option("--unconfined", is_flag=True, help="No sandbox: tasks can read and reach whatever this user can.")
def run(**options: Any) -> None:
    """Join a server once, then serve this host.

    Stopping the agent leaves running tasks alone. They still end on time, and the next agent reports them.

    \b
    Example:
      gputide agent run --server https://gpus.example.org --token JOIN_TOKEN --state-dir ~/.gputide-agent
    """
    from gputide.agent import startup

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gputide").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    startup.run(startup.Options(**options))
