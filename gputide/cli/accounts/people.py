"""Accounts, teams and invitations."""

from typing import Any

import click

from gputide.cli import session, terminal
from gputide.cli.accounts.notices import KINDS
from gputide.cli.terminal import json_option, say, when
from gputide.client import Json
from gputide.client._api import segment
from gputide.core.errors import GputideError, shown


@click.command()
@click.option("--email", help="Mail your notices here, once you have followed the link that it is sent.")
@click.option("--mute", type=KINDS, multiple=True, help="Stop mailing this kind of notice.")
@click.option("--unmute", type=KINDS, multiple=True, help="Mail it again.")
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
    client = session.connect()
    me = client.get("me/")
    muted = sorted({*me["muted_notices"], *mute} - {*unmute}) if mute or unmute else None
    given = {"email": email, "muted_notices": muted, "right_size": right_size}
    if changes := {name: value for name, value in given.items() if value is not None}:
        me = client.patch("me/", changes)
    if email and email != me["email"]:
        say(f"Open the link that is on its way to {email}.")
    rows = {"user": me["username"], "server": client.url, "e-mail": me["email"], "role": _role(me)}
    rows |= {"teams": ", ".join(me["teams"]), "not mailed": ", ".join(me["muted_notices"])}
    rows |= {"right-sizing": "automatic" if me["right_size"] else ""}
    terminal.print_json(me) if as_json else terminal.print_table(None, [(k, v or "-") for k, v in rows.items()])


def _role(user: Json) -> str:
    role = "admin" if user["is_admin"] else "may lend" if user["may_lend"] else "borrower"
    return role if user["is_active"] else "closed"


@click.command()
@click.argument("name", required=False)
@click.option("--email", help="Set their address.")
@click.option("--may-lend/--may-not-lend", default=None, help="Whether they may lend hosts.")
@click.option("--open/--close", "is_active", default=None, help="Closing ends their sign-in, tokens and tasks.")
@json_option
def users(name: str | None, as_json: bool, **options: Any) -> None:
    """For admins: list accounts, or change one.

    \b
    Example:
      gputide users ada --may-lend
    """
    client, changes = session.connect(), {key: value for key, value in options.items() if value is not None}
    if changes and not name:
        raise click.UsageError("Say whose account to change.")
    listed = [user for user in client.each("users/", limit=1000) if name in (None, user["username"])]
    if name and not listed:
        raise GputideError(f"There is no user {shown(name)}, or only an admin may see them.")
    if name and changes:
        listed = [client.patch(f"users/{segment(name)}/", changes)]

    def row(user: Json) -> tuple[str, ...]:
        return user["username"], user["email"] or "-", _role(user), ", ".join(user["teams"]) or "-"

    terminal.print_list(listed, ("NAME", "E-MAIL", "ROLE", "TEAMS"), row, "", as_json=as_json)


@click.command()
@click.argument("email", required=False)
@click.option("--team", help="They join this team. Its owners may invite to it.")
@click.option("--may-lend", is_flag=True, help="They may lend hosts.")
@click.option("--withdraw", is_flag=True, help="Take their invitation back.")
@json_option
def invite(email: str | None, team: str | None, may_lend: bool, withdraw: bool, as_json: bool) -> None:
    """Invite someone and print their link, or list the invitations that are open.

    \b
    Example:
      gputide invite ada@example.org --team vision
    """
    if not email and (team or may_lend or withdraw):
        raise click.UsageError("Give an e-mail address.")
    client = session.connect()
    if email and not withdraw:
        made = client.post("invitations/", {"email": email, "team": team, "may_lend": may_lend})
        how = "It is being mailed to them too." if made["is_mailed"] else "Pass it on: this server sends no mail."
        say(f"This link works once, until {when(made['expires_at'])}. {how}")
        terminal.print_json(made) if as_json else click.echo(made["url"])
    elif email:
        if not (theirs := [row for row in client.each("invitations/") if row["email"].lower() == email.lower()]):
            raise GputideError(f"No invitation of {shown(email)} is open. `gputide invite` lists those that are.")
        for invitation in theirs:
            client.delete(f"invitations/{invitation['id']}/")
        say("Withdrawn.")
    else:
        terminal.print_list(
            list(client.each("invitations/")),
            ("E-MAIL", "TEAM", "BY", "EXPIRES"),
            lambda row: (row["email"], row["team"] or "-", row["inviter"], when(row["expires_at"])),
            "No invitation is open.",
            as_json=as_json,
        )


@terminal.listing
@json_option
def teams(as_json: bool) -> None:
    """List teams, and change who is in them.

    \b
    Example:
      gputide teams add vision ada --owner
    """

    def row(team: Json) -> tuple[str, ...]:
        members = [member["username"] + " (owner)" * member["is_owner"] for member in team["members"] or ()]
        return team["name"], "(not shown)" if team["members"] is None else ", ".join(members) or "-"

    listed = sorted(session.connect().each("teams/"), key=lambda team: team["name"])
    terminal.print_list(listed, ("TEAM", "MEMBERS"), row, "You are in no team. An admin makes them.", as_json=as_json)


@teams.command()
@click.argument("team")
@click.argument("usernames", metavar="[USER]...", nargs=-1)
@click.option(
    "--owner/--member", default=None, help="Owners choose its members and manage its hosts. [default: as now]"
)
def add(team: str, usernames: tuple[str, ...], owner: bool | None) -> None:
    """Add people to a team, or change their role. For an admin, it makes the team if there is none.

    \b
    Example:
      gputide teams add vision bo cy
    """
    client = session.connect()
    if not (usernames and any(known["name"] == team for known in client.each("teams/"))):
        client.post("teams/", {"name": team})
        say(f"Made the team {team}.")
    for username in usernames:
        now = client.put(
            f"teams/{segment(team)}/members/{segment(username)}/", {} if owner is None else {"is_owner": owner}
        )
        is_owner = {"username": username, "is_owner": True} in (now["members"] or ())
        say(f"{username} is {'an owner' if is_owner else 'a member'} of {team}.")


@teams.command()
@click.argument("team")
@click.argument("usernames", metavar="[USER]...", nargs=-1)
@terminal.yes_option
def rm(team: str, usernames: tuple[str, ...], yes: bool) -> None:
    """Take people out of a team. With nobody named, an admin deletes the team.

    \b
    Example:
      gputide teams rm vision bo
    """
    client = session.connect()
    for username in usernames:
        client.delete(f"teams/{segment(team)}/members/{segment(username)}/")
        say(f"{username} is no longer in {team}.")
    if not usernames:
        terminal.confirm(f"Delete the team {team}?", yes=yes)
        client.delete(f"teams/{segment(team)}/")
        say("Deleted.")
