"""`gputide hosts`, which lists the hosts or shows one of them."""

from collections import Counter
from datetime import datetime, timedelta

import click

from gputide.cli import terminal
from gputide.cli.accounts.quotas import describe_hours_left
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_host
from gputide.cli.owners.host_text import describe_gpu_indices, print_lent_stretches
from gputide.cli.terminal import TIMES_SIGN, json_option, say, when
from gputide.client import Client, Json
from gputide.core.units import counted, describe_mib

# Free time that is shorter than this is not worth naming as the next chance to run.
_SHORTEST_USEFUL_GAP = timedelta(minutes=5)


@click.command()
@click.argument("host", required=False)
@json_option
def hosts(host: str | None, as_json: bool) -> None:
    """List the hosts and when each is next free, or show one host's GPUs.

    \b
    Example:
      gputide hosts
      gputide hosts lab-1
    """
    client = connect()
    if not host:
        _list_hosts(client, as_json=as_json)
    elif as_json:
        terminal.print_json(find_host(client, host))
    else:
        _show_host(client, find_host(client, host))


def _list_hosts(client: Client, *, as_json: bool) -> None:
    all_hosts = sorted(client.each("hosts/"), key=lambda host: host["name"])
    terminal.print_list(
        all_hosts,
        headings=("NAME", "STATUS", "GPUS", "CPUS", "MEMORY", "NEXT FREE"),
        to_row=lambda host: _host_row(client, host),
        if_empty="No host is lent to you yet. An owner adds one with `gputide add-host NAME`.",
        as_json=as_json,
    )
    if as_json or not all_hosts:
        return
    if hours_left := describe_hours_left(list(client.each("me/quotas/"))):
        say(hours_left)


def _host_row(client: Client, host: Json) -> tuple[object, ...]:
    count_by_model = Counter(_describe_model(gpu) for gpu in host["gpus"] if gpu["status"] != "missing")
    gpus = ", ".join(f"{count} {TIMES_SIGN} {model}" for model, count in count_by_model.items())
    return (
        host["name"],
        _describe_status(host),
        gpus or "-",
        host["cpus"] or "-",
        describe_mib(host["memory_mib"]) if host["memory_mib"] else "-",
        _describe_next_free_time(client, host),
    )


def _describe_status(host: Json) -> str:
    remarks = [host["status"]]
    if host.get("withdrawn"):
        remarks.append("withdrawn")
    if host["isolation"] == "none":
        remarks.append("no sandbox")
    if host["gpu_shares"]:
        remarks.append("GPU shares")
    if host.get("pauses_tasks"):
        remarks.append("pauses tasks")
    if host["holds"] and host["accounts"]:
        remarks.append("holds")
    if host["reclaims"]:
        reclaim = host["reclaims"][-1]
        remarks.append(f"reclaimed ({reclaim['mode']}, {reclaim['status']})")
    return ", ".join(remarks)


def _describe_next_free_time(client: Client, host: Json) -> str:
    route = f"hosts/{host['id']}/availability/"
    for gap in client.each(route, free="true"):
        length = datetime.fromisoformat(gap["end"]) - datetime.fromisoformat(gap["start"])
        if length >= _SHORTEST_USEFUL_GAP:
            return f"{counted(len(gap['gpu_uuids']), 'GPU')}, {when(gap['start'])} to {when(gap['end'])}"
    has_lent_time = any(client.each(route))
    return "booked" if has_lent_time else "not lent"


def _show_host(client: Client, host: Json) -> None:
    unenforced_limits = ", ".join(host["unenforced_limits"]) or "none"
    sentences = [f"{host['name']} is {host['status']}.", f"Limits not enforced: {unenforced_limits}."]
    if host["gpu_shares"]:
        sentences.append("It lends cooperative shares of a GPU.")
    if host.get("pauses_tasks"):
        sentences.append(f"It keeps paused tasks in {describe_mib(host['pause_room_mib'])} that is set aside for them.")
    elif host.get("pause_obstacle"):
        sentences.append(f"It cannot pause tasks. {host['pause_obstacle']}")
    sentences.append(host["problem"])
    click.echo(terminal.printable(" ".join(sentences)))

    headings = ("GPU", "MODEL", "STATUS", "LOAD", "MEMORY USED", "OF", "POWER", "TEMPERATURE", "UUID")
    terminal.print_table(headings, [_gpu_row(gpu) for gpu in host["gpus"]])
    for gpu in host["gpus"]:
        if gpu["fault"]:
            click.echo(terminal.printable(f"GPU {gpu['index']} is not lent. {gpu['fault']}"))
    for reclaim in host["reclaims"]:
        indices = describe_gpu_indices(host, reclaim["gpu_uuids"])
        until = when(reclaim["until"]) if reclaim["until"] else "`gputide reclaim --undo`"
        click.echo(f"GPUs {indices} are taken back ({reclaim['mode']}, {reclaim['status']}) until {until}.")
    click.echo()
    print_lent_stretches(client, host)


def _gpu_row(gpu: Json) -> tuple[object, ...]:
    return (
        gpu["index"],
        _describe_model(gpu),
        gpu["status"],
        _describe_reading(gpu["utilisation_percent"], "%"),
        _describe_reading(gpu["memory_used_mib"], "MiB"),
        _describe_reading(gpu["memory_mib"], "MiB"),
        _describe_reading(gpu["power_watts"], "W"),
        _describe_reading(gpu["temperature_celsius"], "°C"),
        gpu["uuid"],
    )


def _describe_model(gpu: Json) -> str:
    return f"{gpu['model']} (simulated)" if gpu["simulated"] else str(gpu["model"])


def _describe_reading(value: float | None, unit: str) -> str:
    return "unknown" if value is None else f"{value:.0f} {unit}"
