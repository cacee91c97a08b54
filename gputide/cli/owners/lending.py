"""`gputide lend`, `windows` and `unlend`, which add, list and delete a host's windows."""

from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_gpu_uuids, find_host, gpus_option
from gputide.cli.owners.host_text import confirm_affected_tasks, describe_gpu_indices, print_lent_stretches
from gputide.cli.owners.offer import cpus_option, memory_option, resource_changes
from gputide.cli.terminal import Parsed, json_option, say, when, yes_option
from gputide.client import Client, Json
from gputide.core.errors import GputideError, shown
from gputide.core.http import path_segment
from gputide.core.instants import parse_end, parse_instant, parse_zone
from gputide.core.units import describe_mib
from gputide.core.weekly import parse_weekly

_MAX_CALENDAR_NAME_CHARACTERS = 100


@click.command()
@click.argument("host_name", metavar="HOST")
@click.argument("hours", required=False)
@click.option("--tz", type=Parsed("zone", parse_zone), help="An IANA zone. [default: this machine's]")
@click.option("--from", "start", metavar="TIME", help="The start of a one-off window. [default: now]")
@click.option("--until", "end", metavar="TIME", help="The end of a one-off window.")
@click.option(
    "--ics", type=terminal.FILE, help="The times of this calendar's events. It replaces one of the same name."
)
@click.option("--blackout", is_flag=True, help="Cut this time out of what is lent.")
@gpus_option
@cpus_option
@memory_option
@yes_option
@json_option
def lend(
    host_name: str,
    hours: str | None,
    tz: ZoneInfo | None,
    start: str | None,
    end: str | None,
    ics: Path | None,
    blackout: bool,
    gpus: str | None,
    cpus: int | str | None,
    memory_mib: int | str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Lend a host's GPUs each week, once, or by a calendar.

    HOURS is a list of days and times that are joined by semicolons, or the word `always`. The new windows are added to
    those that the host has already.

    \b
    Example:
      gputide lend lab-1 "Mon-Sun 19:00-08:00; Sat-Sun" --tz Europe/Berlin --gpus 0,1,2
      gputide lend lab-1 --blackout --from 2027-05-10 --until 2027-05-17
      gputide lend lab-1 --blackout --ics deadlines.ics
    """
    offer_changes = resource_changes(cpus=cpus, memory_mib=memory_mib)
    schedules = _schedules(hours=hours, start=start, end=end, ics=ics, tz=tz)
    if not schedules and not offer_changes:
        raise click.UsageError("Give weekly HOURS, such as 'Mon-Fri 19:00-08:00', or --until for a one-off window.")

    client = connect()
    host = find_host(client, host_name)
    shared_fields: Json = {"kind": "blackout" if blackout else "lend"}
    if gpus:
        shared_fields["gpu_uuids"] = find_gpu_uuids(host, gpus)
    elif schedules and not blackout:
        _warn_of_gpus_that_are_not_lent_yet(client, host)
    window_bodies = [shared_fields | schedule for schedule in schedules]

    affected_task_ids = []
    for body in window_bodies:
        preview = _post_window(client, host, body | {"dry_run": True}, ics=ics)
        affected_task_ids += preview["affected"]
        for warning in preview.get("warnings", []):
            say(f"Warning: {warning}")
    if offer_changes:
        affected_task_ids += client.patch(f"hosts/{host['id']}/", offer_changes | {"dry_run": True})["affected"]
    confirm_affected_tasks(affected_task_ids, yes=yes)

    if offer_changes:
        host = _change_offer(client, host, offer_changes)
    new_windows = [_post_window(client, host, body, ics=ics) for body in window_bodies]
    for window in new_windows:
        say(f"Added {'blackout' if blackout else 'window'} {window['id']}: {window['description']}")
    if ics:
        say("It takes the place of any earlier import of that name.")
    if host["reclaims"] and not blackout:
        say(f"A reclaim is in force. `gputide reclaim {host['name']} --undo` ends it.")
    if as_json:
        terminal.print_json(new_windows)
    else:
        print_lent_stretches(client, host)


def _warn_of_gpus_that_are_not_lent_yet(client: Client, host: Json) -> None:
    lending_windows = [window for window in client.each("windows/", host=host["id"]) if window["kind"] == "lend"]
    if not lending_windows or any(window["gpu_uuids"] is None for window in lending_windows):
        return
    lent_uuids = {uuid for window in lending_windows for uuid in window["gpu_uuids"]}
    if kept_uuids := [gpu["uuid"] for gpu in host["gpus"] if gpu["uuid"] not in lent_uuids]:
        indices = describe_gpu_indices(host, kept_uuids)
        say(f"This lends all GPUs, although no other window lends GPU {indices}. Choose them with --gpus.")


def _schedules(
    *, hours: str | None, start: str | None, end: str | None, ics: Path | None, tz: ZoneInfo | None
) -> list[Json]:
    """Return, for each window to add, the fields of its body that say when it is."""
    has_times = bool(hours or start or end)
    if ics and has_times:
        raise click.UsageError("A calendar has its own times. Give --ics alone.")
    if not ics and not has_times:
        return []
    zone = _named_zone(tz)
    now = datetime.now(zone)
    if ics:
        return [{"timezone": zone.key, "name": ics.name[:_MAX_CALENDAR_NAME_CHARACTERS]}]
    if hours and not start and not end:
        weekly_windows = parse_weekly(hours, now.date())
        return [_schedule(zone, window.start, window.end, rrule=window.rrule) for window in weekly_windows]
    if end and not hours:
        starts_at, ends_at = _parse_one_off_window(start or "now", end, now)
        return [_schedule(zone, starts_at, ends_at, rrule="")]
    raise click.UsageError("Give either weekly HOURS, or --until with an optional --from.")


def _named_zone(given_zone: ZoneInfo | None) -> ZoneInfo:
    """Return the given zone, or else this machine's. The server needs one that has an IANA name."""
    zone = given_zone or terminal.local_zone()
    if not isinstance(zone, ZoneInfo) or zone.key in (None, "local"):
        raise click.UsageError("This machine's time zone has no IANA name. Give one with --tz.")
    return zone


def _parse_one_off_window(start: str, end: str, now: datetime) -> tuple[datetime, datetime]:
    starts_at = parse_instant(start, now)
    ends_at = parse_end(end, starts_at, now)
    if ends_at <= now:
        raise click.UsageError(f"That window ended {when(ends_at.isoformat())}.")
    return starts_at, ends_at


def _schedule(zone: ZoneInfo, start: datetime, end: datetime, *, rrule: str) -> Json:
    return {"timezone": zone.key, "start": start.isoformat(), "end": end.isoformat(), "rrule": rrule}


def _post_window(client: Client, host: Json, body: Json, *, ics: Path | None) -> Json:
    if ics is None:
        return client.post("windows/", body | {"host": host["id"]})
    with ics.open("rb") as file:
        return client.post_file(f"hosts/{host['id']}/calendars/", file, **body)


def _change_offer(client: Client, host: Json, changes: Json) -> Json:
    """Change the CPUs and memory that a host offers, say so, and return the changed host."""
    host = client.patch(f"hosts/{host['id']}/", changes)
    cpus = host["cpus"] or "all"
    memory = describe_mib(host["memory_mib"]) if host["memory_mib"] else "all"
    say(f"{host['name']} now offers {cpus} CPUs and {memory} of memory.")
    return host


@click.command()
@click.argument("host_name", metavar="HOST")
@json_option
def windows(host_name: str, as_json: bool) -> None:
    """List a host's windows and blackouts.

    \b
    Example:
      gputide windows lab-1
    """
    client = connect()
    host = find_host(client, host_name)

    def window_row(window: Json) -> tuple[str, ...]:
        return window["id"], window["kind"], window["description"], describe_gpu_indices(host, window["gpu_uuids"])

    terminal.print_list(
        list(client.each("windows/", host=host["id"])),
        headings=("ID", "KIND", "WHEN", "GPUS"),
        to_row=window_row,
        if_empty=f"{host['name']} has no windows of yours. `gputide hosts {host['name']}` shows when it is lent.",
        as_json=as_json,
    )


@click.command()
@click.argument("window_id", metavar="WINDOW")
@yes_option
def unlend(window_id: str, yes: bool) -> None:
    """Delete a window or a blackout.

    Tasks that lose their place are booked again.

    \b
    Example:
      gputide unlend 3hv8n2qc6d
    """
    client = connect()
    window = next((window for window in client.each("windows/") if window["id"] == window_id), None)
    if window is None:
        raise GputideError(f"You have no window {shown(window_id)}. `gputide windows HOST` lists them.")
    route = f"windows/{path_segment(window_id)}/"
    preview = client.delete(route, dry_run="true")
    if preview["affected"]:
        confirm_affected_tasks(preview["affected"], yes=yes)
    else:
        terminal.confirm(f"Delete {terminal.printable(window['description'])}?", yes=yes, default=True)
    client.delete(route)
    say("Deleted.")
