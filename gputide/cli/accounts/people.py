"""`gputide account` and `gputide users`, which show and change one's own account and other people's."""

from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.accounts.notices import NOTICE_KIND
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say
from gputide.client import Json
from gputide.client._api import path_segment
from gputide.core.errors import GputideError, shown

_USERS_PER_PAGE = 1000


@click.command()
@click.option("--email", help="Mail your notices here, once you have followed the link that it is sent.")
@click.option("--mute", type=NOTICE_KIND, multiple=True, help="Stop mailing this kind of notice.")
@click.option("--unmute", type=NOTICE_KIND, multiple=True, help="Mail it again.")
@click.option("--right-size/--no-right-size", default=None, help="Right-size your tasks without asking.")
@json_option
def account(
    email: str | None, mute: tuple[str, ...], unmute: tuple[str, ...], right_size: bool | None, as_json: bool
) -> None:
    """Show your account, or change its settings.

    \b
    Example:
      gputide account --email ada@example.org --mute started
    """
    client = connect()
    user = client.get("me/")
    changes = terminal.without_none({"email": email, "right_size": right_size})
    if mute or unmute:
        muted_kinds = set(user["muted_notices"]) | set(mute)
        changes["muted_notices"] = sorted(muted_kinds - set(unmute))
    if changes:
        user = client.patch("me/", changes)
    if email and email != user["email"]:
        say(f"Open the link that is on its way to {email}.")
    if as_json:
        terminal.print_json(user)
    else:
        _print_account(user, server_url=client.url)


def _print_account(user: Json, server_url: str) -> None:
    rows = [
        ("user", user["username"]),
        ("server", server_url),
        ("e-mail", user["email"] or "-"),
        ("role", _describe_role(user)),
        ("teams", ", ".join(user["teams"]) or "-"),
        ("not mailed", ", ".join(user["muted_notices"]) or "-"),
        ("right-sizing", "automatic" if user["right_size"] else "-"),
    ]
    terminal.print_table(None, rows)


def _describe_role(user: Json) -> str:
    if not user["is_active"]:
        return "closed"
    if user["is_admin"]:
        return "admin"
    return "may lend" if user["may_lend"] else "borrower"


@click.command()
@click.argument("name", required=False)
@click.option("--email", help="Set their address.")
@click.option("--may-lend/--may-not-lend", default=None, help="Whether they may lend hosts.")
@click.option("--open/--close", "is_active", default=None, help="Closing ends their sign-in, tokens and tasks.")
@json_option
def users(name: str | None, as_json: bool, **options: Any) -> None:
    """List all accounts, or change one. Only admins may.

    \b
    Example:
      gputide users ada --may-lend
    """
    client = connect()
    changes = terminal.without_none(options)
    if changes and not name:
        raise click.UsageError("Say whose account to change.")
    accounts = list(client.each("users/", limit=_USERS_PER_PAGE))
    if name is not None:
        accounts = [user for user in accounts if user["username"] == name]
    if name and not accounts:
        raise GputideError(f"There is no user {shown(name)}, or only an admin may see them.")
    if name and changes:
        accounts = [client.patch(f"users/{path_segment(name)}/", changes)]
    terminal.print_list(accounts, headings=("NAME", "E-MAIL", "ROLE", "TEAMS"), to_row=_user_row, as_json=as_json)


def _user_row(user: Json) -> tuple[str, ...]:
    return user["username"], user["email"] or "-", _describe_role(user), ", ".join(user["teams"]) or "-"
