"""Seeing, adding and removing hosts."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import click

from gputide.cli import session, terminal
from gputide.cli.accounts.quotas import hours_left
from gputide.cli.terminal import DURATION, SIZE, TIMES, json_option, say, when
from gputide.client import Client, Json
from gputide.core.errors import GputideError, shown
from gputide.core.units import counted, describe_duration, describe_mib

_SHORTEST_GAP = timedelta(minutes=5)


def find_host(client: Client, reference: str) -> Json:
    for host in client.each("hosts/"):
        if reference in (host["id"], host["name"]):
            return host
    raise GputideError(f"There is no host {shown(reference)}. `gputide hosts` lists them.")


@click.command()
@click.argument("host", required=False)
@json_option
def hosts(host: str | None, as_json: bool) -> None:
    """List hosts and when their GPUs are next free, or show one host's GPUs.

    \b
    Example:
      gputide hosts
      gputide hosts lab-1
    """
    client = session.connect()
    if host:
        found = find_host(client, host)
        terminal.print_json(found) if as_json else _show(client, found)
        return
    listed = sorted(client.each("hosts/"), key=lambda row: row["name"])
    if as_json:
        terminal.print_json(listed)
    elif listed:
        headings = ("NAME", "STATUS", "GPUS", "CPUS", "MEMORY", "NEXT FREE")
        terminal.print_table(headings, [_row(client, row) for row in listed])
        if left := hours_left(list(client.each("me/quotas/"))):
            say(left)
    else:
        say("No host is lent to you yet. An owner adds one with `gputide add-host NAME`.")


def _row(client: Client, host: Json) -> tuple[object, ...]:
    kinds = Counter(_kind(gpu) for gpu in host["gpus"] if gpu["status"] != "missing")
    remarks = [
        *(["no sandbox"] if host["isolation"] == "none" else []),
        *(["GPU shares"] if host["gpu_shares"] else []),
        *(["holds"] if host["holds"] and host["accounts"] else []),
        *(f"reclaimed ({reclaim['mode']}, {reclaim['status']})" for reclaim in host["reclaims"][-1:]),
    ]
    return (
        host["name"],
        ", ".join([host["status"], *remarks]),
        ", ".join(f"{count} {TIMES} {kind}" for kind, count in kinds.items()) or "-",
        host["cpus"] or "-",
        describe_mib(host["memory_mib"]) if host["memory_mib"] else "-",
        _next_free(client, host),
    )


def _next_free(client: Client, host: Json) -> str:
    route = f"hosts/{host['id']}/availability/"
    if stretch := next(filter(_is_worth_naming, client.each(route, free="true")), None):
        return f"{counted(len(stretch['gpu_uuids']), 'GPU')}, {when(stretch['start'])} to {when(stretch['end'])}"
    return "booked" if next(client.each(route), None) else "not lent"


def _is_worth_naming(stretch: Json) -> bool:
    return datetime.fromisoformat(stretch["end"]) - datetime.fromisoformat(stretch["start"]) >= _SHORTEST_GAP


def _show(client: Client, host: Json) -> None:
    def reading(value: float | None, unit: str) -> str:
        return "unknown" if value is None else f"{value:.0f} {unit}"

    limits = f"Limits not enforced: {', '.join(host['unenforced_limits']) or 'none'}."
    shares = " It lends cooperative shares of a GPU." if host["gpu_shares"] else ""
    click.echo(terminal.plain(f"{host['name']} is {host['status']}. {limits}{shares} {host['problem']}"))
    terminal.print_table(
        ("GPU", "MODEL", "STATUS", "LOAD", "MEMORY USED", "OF", "POWER", "TEMPERATURE", "UUID"),
        [
            (
                *(gpu["index"], _kind(gpu), gpu["status"], reading(gpu["utilisation_percent"], "%")),
                *(reading(gpu["memory_used_mib"], "MiB"), reading(gpu["memory_mib"], "MiB")),
                *(reading(gpu["power_watts"], "W"), reading(gpu["temperature_celsius"], "°C"), gpu["uuid"]),
            )
            for gpu in host["gpus"]
        ],
    )
    for gpu in host["gpus"]:
        if gpu["fault"]:
            click.echo(terminal.plain(f"GPU {gpu['index']} is not lent. {gpu['fault']}"))
    for reclaim in host["reclaims"]:
        until = when(reclaim["until"]) if reclaim["until"] else "`gputide reclaim --undo`"
        cards = gpu_numbers(host, reclaim["gpu_uuids"])
        click.echo(f"GPUs {cards} are taken back ({reclaim['mode']}, {reclaim['status']}) until {until}.")
    click.echo()
    print_stretches(client, host)


def print_stretches(client: Client, host: Json) -> None:
    stretches = list(client.each(f"hosts/{host['id']}/availability/"))
    rows = [(when(row["start"]), when(row["end"]), gpu_numbers(host, row["gpu_uuids"])) for row in stretches[:7]]
    terminal.print_table(("LENT FROM", "TO", "GPUS"), rows) if rows else say(
        f"{host['name']} has no lent time as far ahead as starts are promised."
    )


def confirm_moves(affected: list[str], *, yes: bool) -> None:
    if affected:
        tasks = counted(len(set(affected)), "task")
        terminal.confirm(f"That moves or stops {tasks} ({', '.join(sorted(set(affected))[:10])}). Go on?", yes=yes)


def gpu_numbers(host: Json, uuids: list[str] | None) -> str:
    return ",".join(str(gpu["index"]) for gpu in host["gpus"] if gpu["uuid"] in (uuids or ())) or "all"


def _kind(gpu: Json) -> str:
    return f"{gpu['model']}{' (simulated)' if gpu['simulated'] else ''}"


@click.command("add-host")
@click.argument("name")
@json_option
def add_host(name: str, as_json: bool) -> None:
    """Add a host, and print the command to paste on it.

    \b
    Example:
      gputide add-host lab-1
    """
    host = session.connect().post("hosts/", {"name": name})
    if as_json:
        terminal.print_json(host)
    else:
        say(f"Added {host['name']}. The token works once. To install the agent there as a service:")
        say(host["install_command"])
        say("Or to run it by hand, where gputide is installed:")
        click.echo(host["join_command"])


@click.command()
@click.argument("host")
@click.option("--cpus", type=int, help="How many CPUs tasks may book.")
@click.option("--mem", "memory_mib", type=SIZE, help="How much memory tasks may book.")
@click.option("--gpu-shares/--no-gpu-shares", default=None, help="Let tasks book part of a GPU's memory.")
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
def offer(host: str, accounts: tuple[str, ...], yes: bool, as_json: bool, **options: Any) -> None:
    """Show or change what a host offers, and to whom.

    \b
    Example:
      gputide offer lab-1 --cpus 24 --mem 96G --team vision --lend-to ecology,physics
      gputide offer lab-1 --holds --account ada --account bo=bsmith
    """
    changes = {name: value for name, value in options.items() if value is not None}
    if changes.get("team") == "none":
        changes["team"] = None
    if (teams := changes.get("lent_to")) is not None:
        changes["lent_to"] = {"everyone": None, "none": []}.get(teams, [name.strip() for name in teams.split(",")])
    if accounts:
        pairs = (text.partition("=") for text in accounts)
        changes["accounts"] = {user: (unix or None) if has_name else user for user, has_name, unix in pairs}
    client = session.connect()
    found = find_host(client, host)
    if changes:
        confirm_moves(client.patch(f"hosts/{found['id']}/", changes | {"dry_run": True})["affected"], yes=yes)
        found = client.patch(f"hosts/{found['id']}/", changes)
    terminal.print_json(found) if as_json else click.echo("\n".join(map(terminal.plain, _terms(found))))


def _terms(host: Json) -> Iterator[str]:
    cpus = counted(host["cpus"], "CPU") if host["cpus"] else "all its CPUs"
    memory = describe_mib(host["memory_mib"]) if host["memory_mib"] else "all its memory"
    gpus = "whole GPUs or cooperative shares of one" if host["gpu_shares"] else "whole GPUs"
    yield f"{host['name']} offers {cpus}, {memory}, and {gpus}."
    teams = ", ".join(dict.fromkeys(filter(None, [host["team"], *(host["lent_to"] or ())])))
    who = "Everyone" if host["lent_to"] is None else f"Only its owner{teams and f' and the members of {teams}'}"
    yield f"It belongs to {host['owner']}{' and the team ' + host['team'] if host['team'] else ''}. {who} may book it."
    if host["holds"] or host["accounts"]:
        accounts = ", ".join(f"{user} as {unix}" for user, unix in host["accounts"].items()) or "none yet"
        fate = "ended" if host["ends_holds"] else "reported, and left alone"
        yield f"Holds are {'on' if host['holds'] else 'off'}. Accounts: {accounts}. What overstays is {fate}."
        address, waits = host["ssh_address"] or "the name that it reports", describe_duration(host["no_show_seconds"])
        yield f"Holders log in at {address}, and a hold that nobody comes to is released after {waits}."


@click.command("remove-host")
@click.argument("host")
@terminal.yes_option
def remove_host(host: str, yes: bool) -> None:
    """Remove a host, and shut its agent out.

    \b
    Example:
      gputide remove-host lab-1
    """
    client = session.connect()
    found = find_host(client, host)
    terminal.confirm(f"Remove {found['name']} with all of its windows?", yes=yes)
    client.delete(f"hosts/{found['id']}/")
    say(f"Removed {found['name']}.")
