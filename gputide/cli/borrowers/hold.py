"""`gputide hold`, which books GPUs for someone who logs in to the host themselves."""

import time
from datetime import datetime
from typing import Any, cast

import click

from gputide.cli import terminal
from gputide.cli.borrowers.quote_text import confirm_quote
from gputide.cli.borrowers.request_text import describe_request
from gputide.cli.borrowers.task_options import GPUS, read_end, until_option
from gputide.cli.borrowers.task_text import describe_status, login_instructions
from gputide.cli.connection import connect
from gputide.cli.terminal import DURATION, INSTANT, SIZE, say
from gputide.client import Client, Task
from gputide.core.reason_codes import Reason
from gputide.core.units import describe_duration

_MAX_SETTLE_SECONDS = 10


@click.command()
@click.option("-t", "--time", "time_seconds", type=DURATION, help="How long, such as 4h.")
@click.option("--at", "start_at", type=INSTANT, help="Exactly then. [default: as soon as possible]")
@until_option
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
    if (options["time_seconds"] is None) == (options["end_at"] is None):
        raise click.UsageError("Give --time, or --at with --until.")
    options["end_at"] = read_end(options)
    gpu_model, gpu_count = gpus
    body = terminal.without_none({**options, "hold": True, "gpu_model": gpu_model or None, "gpus": gpu_count})
    client = connect()
    say(describe_request(body))
    quote = client.quote(**body)
    if dry_run and as_json:
        terminal.print_json(quote)
    confirm_quote(quote, body, dry_run=dry_run, yes=yes)
    if dry_run:
        return

    task = _wait_until_settled(client, client.submit(**body))
    say(describe_status(task))
    if task["login"]:
        host = client.get(f"hosts/{task['host']}/")
        no_show_time = describe_duration(host["no_show_seconds"])
        say(f"It is released if you have not come after {no_show_time}. `gputide cancel {task['id']}` ends it early.")
    if as_json:
        terminal.print_json(task)
    else:
        rows = {"id": task["id"], **login_instructions(task)}
        terminal.print_table(None, rows.items())


def _wait_until_settled(client: Client, task: Task) -> Task:
    """Wait briefly until the planner has seen a hold and, if it is due now, until its host has started it."""
    deadline = time.monotonic() + _MAX_SETTLE_SECONDS
    while _is_about_to_change(task):
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            break
        task = cast(Task, client.get(f"tasks/{task['id']}/", wait=f"{seconds_left:.1f}", reason=task["reason"]))
    return task


def _is_about_to_change(task: Task) -> bool:
    if task["reason"] == Reason.SUBMITTED:
        return True
    if task["state"] not in ("scheduled", "starting") or not task["planned_start"]:
        return False
    return datetime.fromisoformat(task["planned_start"]) <= terminal.now()
