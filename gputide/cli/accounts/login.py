"""`gputide login` and `gputide logout`."""

import os
import socket
import sys
import time
from contextlib import suppress

import click

from gputide.cli import terminal
from gputide.cli.terminal import say
from gputide.client import Client, Rejected, _login
from gputide.client._api import Api
from gputide.core.errors import GputideError

_POLL_SECONDS = 1
_MAX_TOKEN_NAME_CHARACTERS = 100


@click.command()
@click.argument("url", type=terminal.ADDRESS)
@click.option("--token", envvar="GPUTIDE_TOKEN", help="An API token that you have. It can also be piped in.")
def login(url: str, token: str | None) -> None:
    """Log in to a server.

    Unless you give a token, this prints the address of a page on which you allow the login. You can open that page in
    a browser on any machine.

    \b
    Example:
      gputide login https://gpus.example.org
    """
    token = token or _read_piped_line()
    token = token.strip() or _get_token_through_browser(url)
    user = Client(url, token).get("me/")
    _login.save_login(url, token)
    say(f"Logged in to {url} as {user['username']}.")


def _read_piped_line() -> str:
    return "" if sys.stdin.isatty() else sys.stdin.readline()


def _get_token_through_browser(url: str) -> str:
    # The routes for logging in need no token, so this one is only a placeholder.
    api = Api(url, token="none")
    token_name = f"gputide on {socket.gethostname()}"
    request = api.post("logins/", {"name": token_name[:_MAX_TOKEN_NAME_CHARACTERS]})
    say(f"Open this page, and check that it shows {request['code']}: {request['url']}")
    is_page_on_server = request["url"].startswith(f"{url}/")
    if is_page_on_server and sys.stdin.isatty() and _has_desktop():
        click.launch(request["url"])
    while True:
        reply = api.post("logins/collect/", {"secret": request["secret"]})
        if reply["token"]:
            return str(reply["token"])
        time.sleep(_POLL_SECONDS)


def _has_desktop() -> bool:
    return sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ


@click.command()
def logout() -> None:
    """Revoke the token that `login` has saved, and forget it.

    \b
    Example:
      gputide logout
    """
    saved = _login.load_saved_login()
    if not saved:
        raise GputideError("You are not logged in.")
    # The server rejects a token that has expired or is already revoked, and then only forgetting it is left to do.
    with suppress(Rejected):
        _revoke_current_token(Client(saved["url"], saved["token"]))
    _login.delete_saved_login()
    say(f"Logged out of {saved['url']}.")


def _revoke_current_token(client: Client) -> None:
    for token in client.each("tokens/"):
        if token["is_current"]:
            client.delete(f"tokens/{token['id']}/")
            return
