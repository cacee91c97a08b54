"""`gputide teams`, which lists teams and changes who is in them."""

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say
from gputide.client import Client, Json
from gputide.core.http import path_segment

_ROLE_WORDS = {True: "an owner of", False: "a member of", None: "in"}


@terminal.listing_group
@json_option
def teams(as_json: bool) -> None:
    """List teams, and change who is in them.

    \b
    Example:
      gputide teams add vision ada --owner
    """
    terminal.print_list(
        sorted(connect().each("teams/"), key=lambda team: team["name"]),
        headings=("TEAM", "MEMBERS"),
        to_row=lambda team: (team["name"], _describe_members(team["members"])),
        if_empty="You are in no team. An admin makes them.",
        as_json=as_json,
    )


def _describe_members(members: list[Json] | None) -> str:
    if members is None:
        return "(not shown)"
    names = [f"{member['username']} (owner)" if member["is_owner"] else member["username"] for member in members]
    return ", ".join(names) or "-"


@teams.command("add")
@click.argument("team")
@click.argument("usernames", metavar="[USER]...", nargs=-1)
@click.option(
    "--owner/--member", default=None, help="Owners choose its members and manage its hosts. [default: as now]"
)
def add_members(team: str, usernames: tuple[str, ...], owner: bool | None) -> None:
    """Add people to a team, or change their role.

    If there is no such team and you are an admin, the team is made first.

    \b
    Example:
      gputide teams add vision bo cy
    """
    client = connect()
    if not usernames or not _team_exists(client, team):
        client.post("teams/", {"name": team})
        say(f"Made the team {team}.")
    changes = terminal.without_none({"is_owner": owner})
    for username in usernames:
        client.put(_member_route(team, username), changes)
        say(f"{username} is {_ROLE_WORDS[owner]} {team}.")


def _team_exists(client: Client, name: str) -> bool:
    return any(team["name"] == name for team in client.each("teams/"))


@teams.command("rm")
@click.argument("team")
@click.argument("usernames", metavar="[USER]...", nargs=-1)
@terminal.yes_option
def remove_members(team: str, usernames: tuple[str, ...], yes: bool) -> None:
    """Take people out of a team.

    If you name nobody and are an admin, the team is deleted.

    \b
    Example:
      gputide teams rm vision bo
    """
    client = connect()
    if usernames:
        terminal.confirm(f"Take {', '.join(usernames)} out of {team}?", yes=yes, default=True)
    for username in usernames:
        client.delete(_member_route(team, username))
        say(f"{username} is no longer in {team}.")
    if not usernames:
        terminal.confirm(f"Delete the team {team}?", yes=yes)
        client.delete(f"teams/{path_segment(team)}/")
        say("Deleted.")


def _member_route(team: str, username: str) -> str:
    return f"teams/{path_segment(team)}/members/{path_segment(username)}/"
