"""Logging in, and API tokens."""

import os
import socket
import sys
import time
from contextlib import suppress
from datetime import timedelta

import click

from gputide.cli import terminal
from gputide.cli.progress_bars import Bars
from gputide.cli.terminal import DURATION, json_option, say, when
from gputide.client import Client, _login
from gputide.client._api import Api
from gputide.core.errors import GputideError, shown
from gputide.core.http import Rejected

_ASK_EVERY_SECONDS = 1


def connect() -> Client:
    bars = Bars()
    click.get_current_context().call_on_close(bars.close)
    return Client(on_progress=bars.show)


@click.command()
@click.argument("url", type=terminal.ADDRESS)
@click.option("--token", envvar="GPUTIDE_TOKEN", help="An API token that you have. It can also be piped in.")
def login(url: str, token: str | None) -> None:
    """Log in to a server, by allowing it in a browser on any machine.

    \b
    Example:
      gputide login https://gpus.example.org
    """
    token = (token or ("" if sys.stdin.isatty() else sys.stdin.readline())).strip() or _through_a_browser(url)
    user = Client(url, token).get("me/")
    _login.save(url, token)
    say(f"Logged in to {url} as {user['username']}.")


def _through_a_browser(url: str) -> str:
    api = Api(url, "none")
    asked = api.post("logins/", {"name": f"gputide on {socket.gethostname()}"[:100]})
    say(f"Open this page, and check that it shows {asked['code']}: {asked['url']}")
    has_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_desktop and sys.stdin.isatty() and asked["url"].startswith(f"{url}/"):
        click.launch(asked["url"])
    while not (token := api.post("logins/collect/", {"secret": asked["secret"]})["token"]):
        time.sleep(_ASK_EVERY_SECONDS)
    return str(token)


@click.command()
def logout() -> None:
    """Revoke the token that `login` has saved, and forget it.

    \b
    Example:
      gputide logout
    """
    if not (saved := _login.load()):
        raise GputideError("You are not logged in.")
    with suppress(Rejected):  # it has been revoked already, or has expired
        client = Client(saved["url"], saved["token"])
        client.delete(f"tokens/{next(token['id'] for token in client.each('tokens/') if token['is_current'])}/")
    _login.forget()
    say(f"Logged out of {saved['url']}.")


@terminal.listing
@json_option
def tokens(as_json: bool) -> None:
    """List, make and revoke your API tokens.

    \b
    Example:
      gputide tokens
    """

    def row(token: dict) -> tuple[str, ...]:
        name = token["name"] + " (this one)" * token["is_current"]
        return token["id"], name, when(token["created_at"]), when(token["expires_at"])

    terminal.print_list(list(connect().each("tokens/")), ("ID", "NAME", "MADE", "EXPIRES"), row, "", as_json=as_json)


@tokens.command()
@click.argument("name")
@click.option("--for", "seconds", type=DURATION, help="It expires after this long, such as 90d. [default: never]")
@json_option
def add(name: str, seconds: int | None, as_json: bool) -> None:
    """Make a token for a script, and print it, once.

    \b
    Example:
      gputide tokens add nightly-eval --for 90d
    """
    try:
        expires_at = terminal.now() + timedelta(seconds=seconds) if seconds else None
    except OverflowError:
        raise click.UsageError("That is too long. Leave --for out, and it never expires.") from None
    made = connect().post("tokens/", {"name": name, "expires_at": expires_at})
    if made["expires_at"]:
        say(f"It expires {when(made['expires_at'])}.")
    terminal.print_json(made) if as_json else click.echo(made["token"])


@tokens.command()
@click.argument("token")
def rm(token: str) -> None:
    """Revoke a token, by its id or its name.

    \b
    Example:
      gputide tokens rm nightly-eval
    """
    client = connect()
    found = [row for row in client.each("tokens/") if token in (row["id"], row["name"])]
    if len(found) != 1:
        raise GputideError(
            f"You have {len(found) or 'no'} tokens called {shown(token)}. `gputide tokens` has their ids."
        )
    client.delete(f"tokens/{found[0]['id']}/")
    say("It no longer works.")
