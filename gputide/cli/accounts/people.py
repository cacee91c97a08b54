"""`gputide account` and `gputide users`, which show and change one's own account and other people's."""

from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.accounts.notices import NOTICE_KIND
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say
from gputide.client import Client, Json
from gputide.core.errors import GputideError, shown
from gputide.core.http import Rejected, path_segment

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
        user = _find_account(accounts, name)
        if changes:
            _warn_of_shared_address(accounts, user, changes.get("email", ""))
            user = _change_account(client, user["username"], changes, yes=yes)
        accounts = [user]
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


def _warn_of_shared_address(accounts: list[Json], user: Json, email: str) -> None:
    for other in accounts:
        if email and other != user and other["email"].casefold() == email.casefold():
            say(f"Warning: {other['username']} has that address too, so neither can sign in by it.")


def _change_account(client: Client, username: str, changes: Json, *, yes: bool) -> Json:
    if changes.get("is_active") is False:
        _confirm_closing(client, username, yes=yes)
    try:
        return client.patch(f"users/{path_segment(username)}/", changes)
    except Rejected as refusal:
        # These messages need no option's name, and click would name --open for a refused --close.
        raise GputideError(" ".join(cause["message"] for cause in refusal.causes) or str(refusal)) from None


def _confirm_closing(client: Client, username: str, *, yes: bool) -> None:
    say(f"Closing the account of {username} cancels all their tasks, also those that run, and revokes their tokens.")
    if host_names := [host["name"] for host in client.each("hosts/") if host["owner"] == username]:
        say(f"It withdraws {', '.join(host_names)}, until `gputide offer HOST --owner NAME` hands each over.")
    terminal.confirm("Close it?", yes=yes, default=True)


def _user_row(user: Json) -> tuple[str, ...]:
    return user["username"], user["email"] or "-", _describe_role(user), ", ".join(user["teams"]) or "-"
