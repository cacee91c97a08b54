"""Seeing, adding and removing hosts."""

from collections import Counter

import click

from gputide.cli import session, terminal
from gputide.cli.terminal import SIZE, TIMES, json_option, say, when
from gputide.client import Client, Json
from gputide.core.errors import GputideError, shown
from gputide.core.units import counted, describe_mib


def find_host(client: Client, reference: str) -> Json:
    for host in client.each("hosts/"):
        if reference in (host["id"], host["name"]):
            return host
    raise GputideError(f"There is no host {shown(reference)}. `gputide hosts` lists them.")


@click.command()
@click.argument("host", required=False)
@json_option
def hosts(host: str | None, as_json: bool) -> None:
    """List hosts and when they are lent, or show one host's GPUs.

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
        headings = ("NAME", "STATUS", "GPUS", "CPUS", "MEMORY", "NEXT LENT")
        terminal.print_table(headings, [_row(client, row) for row in listed])
    else:
        say("There are no hosts yet. An owner adds one with `gputide add-host NAME`.")


def _row(client: Client, host: Json) -> tuple[object, ...]:
    kinds = Counter(_kind(gpu) for gpu in host["gpus"] if gpu["status"] != "missing")
    stretch = next(client.each(f"hosts/{host['id']}/availability/"), None)
    remarks = [
        *(["no sandbox"] if host["isolation"] == "none" else []),
        *(["GPU shares"] if host["gpu_shares"] else []),
        *(f"reclaimed ({reclaim['mode']}, {reclaim['status']})" for reclaim in host["reclaims"][-1:]),
    ]
    return (
        host["name"],
        ", ".join([host["status"], *remarks]),
        ", ".join(f"{count} {TIMES} {kind}" for kind, count in kinds.items()) or "-",
        host["cpus"] or "-",
        describe_mib(host["memory_mib"]) if host["memory_mib"] else "-",
        f"{when(stretch['start'])} to {when(stretch['end'])}" if stretch else "not lent",
    )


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
    terminal.print_table(("LENT FROM", "TO", "GPUS"), rows) if rows else say(f"{host['name']} has no lent time ahead.")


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
@json_option
def offer(host: str, as_json: bool, **changes: object) -> None:
    """Show or change what a host offers to tasks.

    \b
    Example:
      gputide offer lab-1 --cpus 24 --mem 96G --gpu-shares
    """
    client = session.connect()
    found = find_host(client, host)
    if changes := {name: value for name, value in changes.items() if value is not None}:
        found = client.patch(f"hosts/{found['id']}/", changes)
    if as_json:
        terminal.print_json(found)
        return
    cpus = counted(found["cpus"], "CPU") if found["cpus"] else "all its CPUs"
    memory = describe_mib(found["memory_mib"]) if found["memory_mib"] else "all its memory"
    gpus = "whole GPUs or cooperative shares of one" if found["gpu_shares"] else "whole GPUs"
    click.echo(terminal.plain(f"{found['name']} offers {cpus}, {memory}, and {gpus}."))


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
