"""`gputide invite`, which makes, lists and withdraws invitations."""

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say, when
from gputide.client import Client, Json
from gputide.core.errors import GputideError, shown


@click.command()
@click.argument("email", required=False)
@click.option("--team", help="They join this team. Its owners may invite to it.")
@click.option("--may-lend", is_flag=True, help="They may lend hosts.")
@click.option("--withdraw", is_flag=True, help="Take their invitation back.")
@json_option
def invite(email: str | None, team: str | None, may_lend: bool, withdraw: bool, as_json: bool) -> None:
    """Invite someone and print their link, or list the open invitations.

    \b
    Example:
      gputide invite ada@example.org --team vision
    """
    if not email and (team or may_lend or withdraw):
        raise click.UsageError("Give an e-mail address.")
    client = connect()
    if not email:
        _list_invitations(client, as_json=as_json)
    elif withdraw:
        _withdraw_invitations(client, email)
    else:
        invitation = client.post("invitations/", {"email": email, "team": team, "may_lend": may_lend})
        _print_new_invitation(invitation, as_json=as_json)


def _print_new_invitation(invitation: Json, *, as_json: bool) -> None:
    delivery = (
        "It is being mailed to them too." if invitation["is_mailed"] else "Pass it on: this server sends no mail."
    )
    say(f"This link works once, until {when(invitation['expires_at'])}. {delivery}")
    if as_json:
        terminal.print_json(invitation)
    else:
        click.echo(invitation["url"])


def _withdraw_invitations(client: Client, email: str) -> None:
    matches = [invitation for invitation in client.each("invitations/") if invitation["email"].lower() == email.lower()]
    if not matches:
        raise GputideError(f"No invitation of {shown(email)} is open. `gputide invite` lists those that are.")
    for invitation in matches:
        client.delete(f"invitations/{invitation['id']}/")
    say("Withdrawn.")


def _list_invitations(client: Client, *, as_json: bool) -> None:
    terminal.print_list(
        list(client.each("invitations/")),
        headings=("E-MAIL", "TEAM", "BY", "EXPIRES"),
        to_row=_invitation_row,
        if_empty="No invitation is open.",
        as_json=as_json,
    )


def _invitation_row(invitation: Json) -> tuple[str, ...]:
    return invitation["email"], invitation["team"] or "-", invitation["inviter"], when(invitation["expires_at"])
