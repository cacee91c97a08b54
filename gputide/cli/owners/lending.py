"""Lending a host, and taking it back."""

import time
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from gputide.cli import session, terminal
from gputide.cli.owners.hosts import confirm_moves, find_host, gpu_numbers, print_stretches
from gputide.cli.terminal import DURATION, INSTANT, SIZE, Parsed, json_option, say, when, yes_option
from gputide.client import Client, Json
from gputide.client._api import segment
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.instants import parse_instant, parse_zone
from gputide.core.units import describe_mib
from gputide.core.weekly import parse_weekly

_CONFIRM_WITHIN_SECONDS = 10

gpus_option = click.option("--gpus", metavar="LIST", help="Only these, by index or UUID, such as 0,1,2.")


def _uuids(host: Json, listed: str | None) -> list[str] | None:
    if listed is None:
        return None
    if not host["gpus"]:
        raise InputError(f"{host['name']} has not reported its GPUs yet. Start its agent first.")
    present = [gpu for gpu in host["gpus"] if gpu["status"] != "missing"]
    known = {str(gpu["index"]): gpu["uuid"] for gpu in present} | {gpu["uuid"]: gpu["uuid"] for gpu in host["gpus"]}
    try:
        return [known[item.strip()] for item in listed.split(",")]
    except KeyError as error:
        raise InputError(
            f"{host['name']} has no GPU {shown(error.args[0])}. See `gputide hosts {host['name']}`."
        ) from None


@click.command()
@click.argument("host")
@click.argument("hours", required=False)
@click.option("--tz", type=Parsed("zone", parse_zone), help="An IANA zone. [default: this machine's]")
@click.option("--from", "start", metavar="TIME", help="The start of a one-off window. [default: now]")
@click.option("--until", "end", metavar="TIME", help="The end of a one-off window.")
@click.option(
    "--ics", type=terminal.FILE, help="The times of this calendar's events. It replaces one of the same name."
)
@click.option("--blackout", is_flag=True, help="Cut this time out of what is lent.")
@gpus_option
@click.option("--cpus", type=int, help="From now on, offer this many of the host's CPUs.")
@click.option("--mem", "memory_mib", type=SIZE, help="From now on, offer this much of its memory.")
@yes_option
@json_option
def lend(
    host: str, ics: Path | None, gpus: str | None, blackout: bool, yes: bool, as_json: bool, **options: Any
) -> None:
    """Lend a host's GPUs each week, once, or by a calendar.

    HOURS are days and times, joined by semicolons, or `always`. They add to the host's other windows.

    \b
    Example:
      gputide lend lab-1 "Mon-Sun 19:00-08:00; Sat-Sun" --tz Europe/Berlin --gpus 0,1,2
      gputide lend lab-1 --blackout --from 2027-05-10 --until 2027-05-17
      gputide lend lab-1 --blackout --ics deadlines.ics
    """
    offer = {name: value for name in ("cpus", "memory_mib") if (value := options.pop(name)) is not None}
    if ics and (options["hours"] or options["start"] or options["end"]):
        raise click.UsageError("A calendar has its own times. Give --ics alone.")
    times = [{"timezone": _zone(options["tz"]).key, "name": ics.name[:100]}] if ics else _times(**options)
    if not times and not offer:
        raise click.UsageError("Give weekly HOURS, such as 'Mon-Fri 19:00-08:00', or --until for a one-off window.")
    client = session.connect()
    found = find_host(client, host)
    common = {"kind": "blackout" if blackout else "lend"} | ({"gpu_uuids": _uuids(found, gpus)} if gpus else {})
    bodies = [common | window for window in times]

    def add(body: Json) -> Json:
        if ics is None:
            return client.post("windows/", body | {"host": found["id"]})
        with ics.open("rb") as file:
            return client.post_file(f"hosts/{found['id']}/calendars/", file, **body)

    previews = [add(body | {"dry_run": True}) for body in bodies]
    previews += [client.patch(f"hosts/{found['id']}/", offer | {"dry_run": True})] if offer else []
    confirm_moves([task for preview in previews for task in preview["affected"]], yes=yes)
    if offer:
        found = client.patch(f"hosts/{found['id']}/", offer)
        memory = describe_mib(found["memory_mib"]) if found["memory_mib"] else "all"
        say(f"{found['name']} now offers {found['cpus'] or 'all'} CPUs and {memory} of memory.")
    created = [add(body) for body in bodies]
    for window in created:
        say(f"Added {'blackout' if blackout else 'window'} {window['id']}: {window['description']}")
    if ics:
        say("It takes the place of any earlier import of that name.")
    if found["reclaims"] and not blackout:
        say(f"A reclaim is in force. `gputide reclaim {found['name']} --undo` ends it.")
    terminal.print_json(created) if as_json else print_stretches(client, found)


def _zone(given: ZoneInfo | None) -> ZoneInfo:
    zone = given or terminal.local_zone()
    if not isinstance(zone, ZoneInfo) or zone.key in (None, "local"):
        raise click.UsageError("This machine's time zone has no IANA name. Give one with --tz.")
    return zone


def _times(hours: str | None, tz: ZoneInfo | None, start: str | None, end: str | None) -> list[Json]:
    if not (hours or start or end):
        return []
    now = datetime.now(zone := _zone(tz))
    if hours and not (start or end):
        spans = [(window.start, window.end, window.rrule) for window in parse_weekly(hours, now.date())]
    elif end and not hours:
        first = parse_instant(start or "now", now)
        spans = [(first, parse_instant(end, now if "tomorrow" in end or "today" in end else max(first, now)), "")]
        if spans[0][1] <= now:
            raise click.UsageError(f"That window ended {when(spans[0][1].isoformat())}.")
    else:
        raise click.UsageError("Give either weekly HOURS, or --until with an optional --from.")
    return [{"timezone": zone.key, "start": a.isoformat(), "end": b.isoformat(), "rrule": rule} for a, b, rule in spans]


@click.command()
@click.argument("host")
@json_option
def windows(host: str, as_json: bool) -> None:
    """List a host's windows and blackouts.

    \b
    Example:
      gputide windows lab-1
    """
    client = session.connect()
    found = find_host(client, host)
    listed = list(client.each("windows/", host=found["id"]))
    if as_json:
        terminal.print_json(listed)
    elif listed:
        rows = [(row["id"], row["kind"], row["description"], gpu_numbers(found, row["gpu_uuids"])) for row in listed]
        terminal.print_table(("ID", "KIND", "WHEN", "GPUS"), rows)
    else:
        say(f"{found['name']} has no windows of yours. `gputide hosts {found['name']}` shows when it is lent.")


@click.command()
@click.argument("window_id", metavar="WINDOW")
@yes_option
def unlend(window_id: str, yes: bool) -> None:
    """Delete a window or a blackout. Displaced tasks are booked again.

    \b
    Example:
      gputide unlend 3hv8n2qc6d
    """
    client, path = session.connect(), f"windows/{segment(window_id)}/"
    if window_id not in (window["id"] for window in client.each("windows/")):
        raise GputideError(f"You have no window {shown(window_id)}. `gputide windows HOST` lists them.")
    confirm_moves(client.delete(path, dry_run="true")["affected"], yes=yes)
    client.delete(path)
    say("Deleted.")


@click.command()
@click.argument("host")
@click.option(
    "--mode",
    type=click.Choice(["drain", "notice", "now"]),
    help="Let running tasks finish, stop them after a notice, or stop them now with no grace. [default: notice]",
)
@click.option("--notice", "notice_seconds", type=DURATION, help="How long until SIGTERM. [default: 5m]")
@gpus_option
@click.option("--count", "gpu_count", type=int, help="Any this many GPUs: those that lose the least work.")
@click.option("--until", type=INSTANT, help="[default: the end of the current or coming lent stretch]")
@click.option("--dry-run", is_flag=True, help="Only show who would be affected.")
@click.option("--undo", is_flag=True, help="End the reclaims in force, and lend again.")
@yes_option
@json_option
def reclaim(host: str, gpus: str | None, dry_run: bool, undo: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Take lent GPUs back early, after a preview of who is affected.

    \b
    Example:
      gputide reclaim lab-1 --mode notice --notice 10m
    """
    if options["notice_seconds"] and options["mode"] not in (None, "notice"):
        raise click.UsageError(f"--notice does not go with --mode {options['mode']}.")
    if undo and dry_run:
        raise click.UsageError("Give --undo or --dry-run, not both.")
    client = session.connect()
    found = find_host(client, host)
    path = f"hosts/{found['id']}/reclaim/"
    if undo:
        client.delete(path)
        say(f"{found['name']} is lent again, as its windows say.")
        return
    given = {name: value for name, value in options.items() if value is not None}
    body = {"mode": "notice", "gpu_uuids": _uuids(found, gpus)} | given
    effect = client.post(path, body | {"dry_run": True})
    _preview(effect, found)
    if not dry_run:
        if effect["affected"]:
            terminal.confirm("Take them back?", yes=yes)
        effect = client.post(path, body)
        effect["status"] = _await_answer(client, found, effect)
    if as_json:
        terminal.print_json(effect)


def _preview(effect: Json, host: Json) -> None:
    until = when(effect["until"]) if effect["until"] else "you undo it"
    say(f"Taking back GPUs {gpu_numbers(host, effect['gpu_uuids'])} of {host['name']} until {until}.")
    running = f"is running, and {'may finish' if effect['mode'] == 'drain' else 'is stopped'}"
    for task in effect["tasks"]:
        say(f"  {task['user']}'s task {task['id']} {running if task['running'] else 'loses its place'}.")
    say(f"They are free by {when(effect['free_by'])}." if effect["affected"] else "No task is affected.")


def _await_answer(client: Client, host: Json, effect: Json) -> str:
    """Wait a little for the host, and say no more than it has confirmed."""
    give_up = time.monotonic() + _CONFIRM_WITHIN_SECONDS
    stops_soon = datetime.fromisoformat(effect["free_by"]).timestamp() < time.time() + _CONFIRM_WITHIN_SECONDS
    while True:
        listed = client.get(f"hosts/{host['id']}/")["reclaims"]
        status: str | None = next((row["status"] for row in listed if row["id"] == effect["id"]), None)
        if status is None:
            raise GputideError(f"{host['name']} has no lent time to take back.")
        if status == "free" or (status == "stopping" and not stops_soon) or time.monotonic() > give_up:
            break
        time.sleep(0.2)
    sentences = {
        "free": "confirms that the GPUs are free",
        "stopping": f"has heard, and will have them free by {when(effect['free_by'])}",
    }
    say(f"{host['name']} {sentences.get(status, 'has not answered, so the reclaim is unconfirmed')}.")
    return status
