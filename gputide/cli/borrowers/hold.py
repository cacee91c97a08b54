"""`gputide hold`."""

import time
from datetime import datetime
from typing import Any, cast

import click

from gputide.cli import session, terminal
from gputide.cli.borrowers import quote_text, task_watching
from gputide.cli.borrowers.task_options import GPUS
from gputide.cli.borrowers.tasks import way_in
from gputide.cli.terminal import DURATION, INSTANT, SIZE, say
from gputide.client import Client, Json, Task
from gputide.core.units import describe_duration

_SETTLE_SECONDS = 10


@click.command()
@click.option("-t", "--time", "time_seconds", type=DURATION, required=True, help="How long, such as 4h.")
@click.option("--at", "start_at", type=INSTANT, help="Exactly then. [default: as soon as possible]")
@click.option("-G", "--gpus", type=GPUS, default="1", help="Such as 2 or A100:2.")
@click.option("--gpu-memory", "min_gpu_memory_mib", type=SIZE, help="Only cards with at least this much.")
@click.option("-c", "--cpus", type=int, help="Keep this many from tasks. [default: 1]")
@click.option("--mem", "memory_mib", type=SIZE, help="Keep this much memory from tasks. [default: none]")
@click.option("--host", help="Only this host.")
@click.option("-J", "--name", help="A name for the hold.")
@click.option("--team", help="Whose quota it counts in. [default: your first]")
@click.option("--dry-run", is_flag=True, help="Only show the quote.")
@terminal.yes_option
@terminal.json_option
def hold(gpus: tuple[str, int], dry_run: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Book GPUs on a host where you have an account, and log in there yourself.

    \b
    Example:
      gputide hold --time 4h --at 14:00
    """
    asked: Json = options | {"hold": True, "gpu_model": gpus[0] or None, "gpus": gpus[1]}
    body, client = {name: value for name, value in asked.items() if value is not None}, session.connect()
    say(quote_text.understood(body))
    quote = client.quote(**body)
    if dry_run and as_json:
        terminal.print_json(quote)
    quote_text.present(quote, body, dry_run=dry_run, yes=yes)
    if dry_run:
        return
    task = _settled(client, client.submit(**body))
    say(task_watching.progress(task))
    if task["login"]:
        waited = describe_duration(client.get(f"hosts/{task['host']}/")["no_show_seconds"])
        say(f"It is released if you have not come after {waited}. `gputide cancel {task['id']}` ends it early.")
    terminal.print_json(task) if as_json else terminal.print_table(None, [("id", task["id"]), *way_in(task).items()])


def _settled(client: Client, task: Task) -> Task:
    """Once the planner has seen it, and if it is due, once its host has."""
    give_up = time.monotonic() + _SETTLE_SECONDS
    while (left := give_up - time.monotonic()) > 0:
        is_due = (start := task["planned_start"]) and datetime.fromisoformat(start) <= terminal.now()
        if not (task["reason"] == "submitted" or (is_due and task["state"] in ("scheduled", "starting"))):
            break
        task = cast(Task, client.get(f"tasks/{task['id']}/", wait=f"{left:.1f}", reason=task["reason"]))
    return task
