"""`gputide tokens`, which lists, makes and revokes API tokens."""

from datetime import timedelta

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import DURATION, json_option, say, when
from gputide.client import Json
from gputide.core.errors import GputideError, shown


@terminal.listing_group
@json_option
def tokens(as_json: bool) -> None:
    """List, make and revoke your API tokens.

    \b
    Example:
      gputide tokens
    """
    terminal.print_list(
        list(connect().each("tokens/")),
        headings=("ID", "NAME", "MADE", "EXPIRES"),
        to_row=_token_row,
        as_json=as_json,
    )


def _token_row(token: Json) -> tuple[str, ...]:
    name = f"{token['name']} (this one)" if token["is_current"] else token["name"]
    return token["id"], name, when(token["created_at"]), when(token["expires_at"])


@tokens.command("add")
@click.argument("name")
@click.option("--for", "seconds", type=DURATION, help="It expires after this long, such as 90d. [default: never]")
@json_option
def add_token(name: str, seconds: int | None, as_json: bool) -> None:
    """Make a token for a script, and print it.

    The token is shown only this once.

    \b
    Example:
      gputide tokens add nightly-eval --for 90d
    """
    try:
        expires_at = terminal.now() + timedelta(seconds=seconds) if seconds else None
    except OverflowError:
        raise click.UsageError("That is too long. Leave --for out, and it never expires.") from None
    token = connect().post("tokens/", {"name": name, "expires_at": expires_at})
    if token["expires_at"]:
        say(f"It expires {when(token['expires_at'])}.")
    if as_json:
        terminal.print_json(token)
    else:
        click.echo(token["token"])


@tokens.command("rm")
@click.argument("id_or_name", metavar="TOKEN")
def revoke_token(id_or_name: str) -> None:
    """Revoke a token, by its id or its name.

    \b
    Example:
      gputide tokens rm nightly-eval
    """
    client = connect()
    matches = [token for token in client.each("tokens/") if id_or_name in (token["id"], token["name"])]
    if len(matches) != 1:
        count = len(matches) or "no"
        raise GputideError(f"You have {count} tokens called {shown(id_or_name)}. `gputide tokens` has their ids.")
    client.delete(f"tokens/{matches[0]['id']}/")
    say("It no longer works.")
