"""`gputide reclaim`, which takes lent GPUs back early."""

import sys
import time
from datetime import datetime
from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_gpu_uuids, find_host, gpus_option
from gputide.cli.owners.host_text import describe_gpu_indices
from gputide.cli.terminal import DURATION, INSTANT, json_option, say, when, yes_option
from gputide.client import Client, Json
from gputide.core.errors import GputideError
from gputide.core.http import Rejected

_MAX_WAIT_SECONDS = 10
_POLL_SECONDS = 0.2


@click.command()
@click.argument("host_name", metavar="HOST")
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
def reclaim(
    host_name: str, gpus: str | None, dry_run: bool, undo: bool, yes: bool, as_json: bool, **options: Any
) -> None:
    """Take lent GPUs back early.

    You are first shown whose tasks are affected.

    \b
    Example:
      gputide reclaim lab-1 --mode notice --notice 10m
    """
    if options["notice_seconds"] and options["mode"] not in (None, "notice"):
        raise click.UsageError(f"--notice does not go with --mode {options['mode']}.")
    if undo and dry_run:
        raise click.UsageError("Give --undo or --dry-run, not both.")
    client = connect()
    host = find_host(client, host_name)
    if undo:
        client.delete(f"hosts/{host['id']}/reclaim/")
        say(f"{host['name']} is lent again, as its windows say. Tasks go on unless their stop has begun.")
        return

    body = {"mode": "notice", "gpu_uuids": find_gpu_uuids(host, gpus), **terminal.without_none(options)}
    if dry_run:
        preview = _fetch_and_show_preview(client, host, body)
        if as_json:
            terminal.print_json(preview)
        return
    new_reclaim = _take_back_what_was_shown(client, host, body, yes=yes)
    new_reclaim["status"] = _wait_for_host(client, host, new_reclaim)
    say(_describe_confirmation(host, new_reclaim))
    if as_json:
        terminal.print_json(new_reclaim)


def _take_back_what_was_shown(client: Client, host: Json, body: Json, *, yes: bool) -> Json:
    """Ask again if a task starts while the owner reads the preview. A program has nobody to ask, so it goes ahead."""
    while True:
        preview = _fetch_and_show_preview(client, host, body)
        if preview["affected"]:
            terminal.confirm("Take them back?", yes=yes)
        seen_running = [task["id"] for task in preview["tasks"] if task["running"]]
        can_ask_again = sys.stdin.isatty() and not yes
        condition = {"seen_running": seen_running} if can_ask_again else {}
        try:
            return client.post(f"hosts/{host['id']}/reclaim/", body | condition)
        except Rejected as refusal:
            if refusal.code != "preview_outdated":
                raise
            say(str(refusal))


def _fetch_and_show_preview(client: Client, host: Json, body: Json) -> Json:
    preview = client.post(f"hosts/{host['id']}/reclaim/", body | {"dry_run": True})
    _show_preview(preview, host)
    return preview


def _show_preview(preview: Json, host: Json) -> None:
    until = when(preview["until"]) if preview["until"] else "you undo it"
    say(f"Taking back GPUs {describe_gpu_indices(host, preview['gpu_uuids'])} of {host['name']} until {until}.")
    for task in preview["tasks"]:
        is_paused = task.get("paused")  # An older server does not say.
        if not task["running"]:
            consequence = "stays paused, and goes on later" if is_paused else "loses its place"
        elif preview["mode"] == "drain":
            consequence = "is running, and may finish"
        elif is_paused:
            consequence = "is running, and is paused if there is room for it"
        else:
            consequence = "is running, and is stopped"
        say(f"  {task['user']}'s task {task['id']} {consequence}.")
    if preview["affected"]:
        say(f"They are free by {when(preview['free_by'])}.")
    else:
        say("No task is affected.")


def _wait_for_host(client: Client, host: Json, new_reclaim: Json) -> str:
    """Wait briefly for the host to answer, and to free its GPUs if that is due soon. Return the reclaim's status."""
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    free_by = datetime.fromisoformat(new_reclaim["free_by"]).timestamp()
    will_be_free_soon = free_by < time.time() + _MAX_WAIT_SECONDS
    statuses_to_wait_for = ["free"] if will_be_free_soon else ["free", "stopping"]
    while True:
        status = _fetch_status(client, host, new_reclaim["id"])
        if status in statuses_to_wait_for or time.monotonic() > deadline:
            return status
        time.sleep(_POLL_SECONDS)


def _fetch_status(client: Client, host: Json, reclaim_id: str) -> str:
    for reclaim_in_force in client.get(f"hosts/{host['id']}/")["reclaims"]:
        if reclaim_in_force["id"] == reclaim_id:
            return str(reclaim_in_force["status"])
    raise GputideError(f"{host['name']} has no lent time to take back.")


def _describe_confirmation(host: Json, new_reclaim: Json) -> str:
    """Say no more than the host has confirmed."""
    if new_reclaim["status"] == "free":
        return f"{host['name']} confirms that the GPUs are free."
    if new_reclaim["status"] == "stopping":
        return f"{host['name']} has heard, and will have them free by {when(new_reclaim['free_by'])}."
    return f"{host['name']} has not answered, so the reclaim is unconfirmed."
