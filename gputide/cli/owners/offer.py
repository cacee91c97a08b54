"""`gputide offer`, which shows and changes what a host offers, and to whom."""

from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_host
from gputide.cli.owners.host_text import confirm_affected_tasks
from gputide.cli.terminal import DURATION, Parsed, json_option
from gputide.client import Json
from gputide.core.units import counted, describe_duration, describe_mib, parse_size

_ALL = "all"


def _parse_cpus(text: str) -> int | str:
    return _ALL if text.lower() == _ALL else int(click.INT(text))


def _parse_memory(text: str) -> int | str:
    return _ALL if text.lower() == _ALL else parse_size(text)


cpus_option = click.option("--cpus", type=Parsed("n", _parse_cpus), help="How many CPUs tasks may book, or `all`.")
memory_option = click.option(
    "--mem", "memory_mib", type=Parsed("size", _parse_memory), help="How much memory tasks may book, or `all`."
)


def resource_changes(**amounts: int | str | None) -> Json:
    """Return the amounts that were given. For the API, None means all."""
    return {name: None if amount == _ALL else amount for name, amount in terminal.without_none(amounts).items()}


@click.command()
@click.argument("host_name", metavar="HOST")
@cpus_option
@memory_option
@click.option("--gpu-shares/--no-gpu-shares", default=None, help="Let tasks book part of a GPU's memory.")
@click.option("--owner", metavar="USER", help="Hand it over to this user.")
@click.option("--team", help="The team that it belongs to, whose owners manage it too, or `none`.")
@click.option(
    "--lend-to", "lent_to", metavar="TEAMS", help="Who else may book it: teams with commas, `everyone` or `none`."
)
@click.option("--holds/--no-holds", default=None, help="Let people with an account on it book GPUs and log in.")
@click.option(
    "--account", "accounts", metavar="USER[=UNIX]", multiple=True, help="Their account there. USER= removes it."
)
@click.option(
    "--ssh", "ssh_address", metavar="HOST[:PORT]", help="Where they log in. [default: the name that it reports]"
)
@click.option("--no-show", "no_show_seconds", type=DURATION, help="Release a hold that nobody comes to. [default: 15m]")
@terminal.yes_option
@json_option
def offer(host_name: str, accounts: tuple[str, ...], yes: bool, as_json: bool, **options: Any) -> None:
    """Show or change what a host offers, and to whom.

    \b
    Example:
      gputide offer lab-1 --cpus 24 --mem 96G --team vision --lend-to ecology,physics
      gputide offer lab-1 --holds --account ada --account bo=bsmith
    """
    changes = resource_changes(cpus=options.pop("cpus"), memory_mib=options.pop("memory_mib"))
    changes |= terminal.without_none(options)
    if changes.get("team") == "none":
        changes["team"] = None
    if "lent_to" in changes:
        changes["lent_to"] = _parse_borrowing_teams(changes["lent_to"])
    if accounts:
        changes["accounts"] = dict(_parse_account(text) for text in accounts)

    client = connect()
    host = find_host(client, host_name)
    if changes:
        route = f"hosts/{host['id']}/"
        preview = client.patch(route, changes | {"dry_run": True})
        confirm_affected_tasks(preview["affected"], yes=yes)
        if "owner" in changes:
            terminal.confirm(f"Hand {host['name']} over to {changes['owner']}?", yes=yes)
        host = client.patch(route, changes)
    if as_json:
        terminal.print_json(host)
        return
    for line in (_describe_resources(host), _describe_access(host), *_describe_holds(host)):
        click.echo(terminal.printable(line))


def _parse_borrowing_teams(text: str) -> list[str] | None:
    """Read the value of --lend-to. For the API, None means everyone."""
    if text == "everyone":
        return None
    if text == "none":
        return []
    return [name.strip() for name in text.split(",")]


def _parse_account(text: str) -> tuple[str, str | None]:
    """Return a user and their account on the host. `ada` has the same name there, and `ada=` has none."""
    username, has_equals_sign, unix_name = text.partition("=")
    if not has_equals_sign:
        return username, username
    return username, unix_name or None


def _describe_resources(host: Json) -> str:
    cpus = counted(host["cpus"], "CPU") if host["cpus"] else "all its CPUs"
    memory = describe_mib(host["memory_mib"]) if host["memory_mib"] else "all its memory"
    gpus = "whole GPUs or cooperative shares of one" if host["gpu_shares"] else "whole GPUs"
    return f"{host['name']} offers {cpus}, {memory}, and {gpus}."


def _describe_access(host: Json) -> str:
    owners = f"{host['owner']} and the team {host['team']}" if host["team"] else host["owner"]
    return f"It belongs to {owners}. {_describe_borrowers(host)} may book it."


def _describe_borrowers(host: Json) -> str:
    if host.get("withdrawn"):
        return "That account is closed, so nobody"
    if host["lent_to"] is None:
        return "Everyone"
    teams = [host["team"]] if host["team"] else []
    teams += [team for team in host["lent_to"] if team != host["team"]]
    if not teams:
        return "Only its owner"
    return f"Only its owner and the members of {', '.join(teams)}"


def _describe_holds(host: Json) -> list[str]:
    if not host["holds"] and not host["accounts"]:
        return []
    setting = "on" if host["holds"] else "off"
    accounts = ", ".join(f"{username} as {unix_name}" for username, unix_name in host["accounts"].items())
    overstay_action = "ended" if host["ends_holds"] else "reported, and left alone"
    address = host["ssh_address"] or "the name that it reports"
    no_show_time = describe_duration(host["no_show_seconds"])
    return [
        f"Holds are {setting}. Accounts: {accounts or 'none yet'}. What overstays is {overstay_action}.",
        f"Holders log in at {address}, and a hold that nobody comes to is released after {no_show_time}.",
    ]
