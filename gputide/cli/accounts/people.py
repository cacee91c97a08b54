"""`gputide account` and `gputide users`, which show and change one's own account and other people's."""

from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.accounts.notices import NOTICE_KIND
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say
from gputide.client import Client, Json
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
@click.option("--admin/--not-admin", "is_admin", default=None, help="Whether they may manage everything.")
@click.option("--open/--close", "is_active", default=None, help="Closing ends their sign-in, tokens and tasks.")
@terminal.yes_option
@json_option
def users(name: str | None, yes: bool, as_json: bool, **options: Any) -> None:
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
        accounts = [_find_account(accounts, name)]
    if changes:
        username = accounts[0]["username"]
        if changes.get("is_active") is False:
            _confirm_withdrawal_of_hosts(client, username, yes=yes)
        accounts = [client.patch(f"users/{path_segment(username)}/", changes)]
    terminal.print_list(accounts, headings=("NAME", "E-MAIL", "ROLE", "TEAMS"), to_row=_user_row, as_json=as_json)


def _find_account(accounts: list[Json], name_or_address: str) -> Json:
    wanted = name_or_address.casefold()
    matches = (
        [user for user in accounts if user["username"] == name_or_address]
        or [user for user in accounts if user["username"].casefold() == wanted]
        or [user for user in accounts if user["email"] and user["email"].casefold() == wanted]
    )
    if not matches:
        raise GputideError(f"There is no user {shown(name_or_address)}, or only an admin may see them.")
    if len(matches) > 1:
        raise GputideError(f"Say which you mean: {' or '.join(user['username'] for user in matches)}.")
    return matches[0]


def _confirm_withdrawal_of_hosts(client: Client, username: str, *, yes: bool) -> None:
    host_names = [host["name"] for host in client.each("hosts/") if host["owner"] == username]
    if host_names:
        say(f"{username} owns {', '.join(host_names)}. Nobody can book a host while its owner's account is closed.")
        say("`gputide offer HOST --owner NAME` hands one over, now or later.")
        terminal.confirm("Close the account, and withdraw those hosts?", yes=yes, default=True)


def _user_row(user: Json) -> tuple[str, ...]:
    return user["username"], user["email"] or "-", _describe_role(user), ", ".join(user["teams"]) or "-"
