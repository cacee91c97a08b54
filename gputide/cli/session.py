"""Which server the CLI talks to, and as whom."""

import json
import os
import sys
from pathlib import Path

import click
from platformdirs import user_config_path

from gputide.cli import terminal
from gputide.client import Client
from gputide.core.errors import GputideError
from gputide.core.http import server_address


def _login_file() -> Path:
    return user_config_path("gputide") / "login.json"


def connect() -> Client:
    try:
        saved = json.loads(_login_file().read_text())
    except (FileNotFoundError, ValueError):
        saved = {}
    url = os.environ.get("GPUTIDE_URL") or saved.get("url")
    # A saved token is sent only to the server that it was saved for.
    token = os.environ.get("GPUTIDE_TOKEN") or (url and server_address(url) == saved.get("url") and saved.get("token"))
    if not url or not token:
        raise GputideError(
            f"You are not logged in. Run `gputide login {url or 'URL'}`, or set GPUTIDE_URL and GPUTIDE_TOKEN."
        )
    return Client(url, token)


@click.command()
@click.argument("url", type=terminal.ADDRESS)
@click.option("--token", envvar="GPUTIDE_TOKEN", help="An API token. Without this, it is asked for.")
def login(url: str, token: str | None) -> None:
    """Save a server's address and your API token.

    \b
    Example:
      gputide login https://gpus.example.org
    """
    if token is None:
        terminal.say(f"Make a token at {url}/tokens/ and paste it here.")
        token = click.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline()
    user = Client(url, token.strip()).get("me/")
    path = _login_file()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text(json.dumps({"url": url, "token": token.strip()}))
    terminal.say(f"Logged in to {url} as {user['username']}.")
