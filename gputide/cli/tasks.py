"""The rest of a borrower's day."""

import shlex
import sys
from datetime import datetime
from itertools import islice
from pathlib import Path

import click

from gputide.cli import following, results, session, terminal
from gputide.cli.terminal import DURATION, TIMES, json_option, say, when
from gputide.client import Client, Json, segment
from gputide.core.errors import GputideError, shown
from gputide.core.http import Rejected
from gputide.core.units import describe_duration, describe_mib, describe_progress

task_argument = click.argument("task_id", metavar="ID")


def _find(task_id: str) -> tuple[Client, Json]:
    client = session.connect()
    try:
        return client, client.get(f"tasks/{segment(task_id)}/")
    except Rejected as error:
        if error.code == "not_found":
            raise GputideError(f"You have no task {shown(task_id)}. `gputide ls` lists yours.") from None
        raise


@click.command()
@click.option("--active", is_flag=True, help="Only tasks that have not ended.")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True, help="The newest this many.")
@json_option
def ls(active: bool, limit: int, as_json: bool) -> None:
    """List your tasks, newest first.

    \b
    Example:
      gputide ls --active
    """
    tasks = list(islice(session.connect().each("tasks/", **({"final": "false"} if active else {})), limit))
    if as_json:
        terminal.print_json(tasks)
    elif tasks:
        terminal.print_table(("ID", "STATE", "HOST", "START", "END", "TASK"), map(_row, tasks))
    else:
        say("You have no such tasks. `gputide run -- COMMAND` books one.")


def _row(task: Json) -> tuple[str, ...]:
    start, end = task["started_at"] or task["planned_start"], task["ended_at"] or task["reserved_until"]
    state = task["state"]
    if state == "running" and (progress := task["progress"]):
        state += f" {progress['done'] / progress['total']:.0%}"
        end = min(end, task["expected_end"] or end, key=datetime.fromisoformat)
    if task["state"] == "pending" or task["reason"] in ("running_late", "started_over"):
        state += f" ({task['reason']})"
    title = task["name"] or task["template"] or shlex.join(task["command"])
    return task["id"], state, task["host_name"] or "-", when(start), when(end), title[:60]


@click.command()
@task_argument
@json_option
def show(task_id: str, as_json: bool) -> None:
    """Show a task, and what has happened to it.

    \b
    Example:
      gputide show 7kq2m9xw4t
    """
    client, task = _find(task_id)
    if as_json:
        terminal.print_json(task)
        return
    count = task["gpus"]
    times = ("promised_start", "planned_start", "started_at", "expected_end", "reserved_until", "ended_at")
    rows = {
        "id": task["id"],
        "name": task["name"] or None,
        "command": shlex.join(task["command"]),
        "state": f"{task['state']}: {task['message']}",
        "progress": task["progress"] and describe_progress(**task["progress"]),
        "exit code": task["exit_code"],
        "attempt": task["attempt"] or None,
        "time limit": (limit := task["time_seconds"] or task["max_time_seconds"]) and describe_duration(limit),
        "earlier pieces": describe_duration(task["saved_seconds"]) if task["saved_seconds"] else None,
        "share": task["gpu_share_mib"] and f"{describe_mib(task['gpu_share_mib'])}, cooperative",
        "where": task["host"] and f"{f'{count} {TIMES} ' if count else ''}{task['gpu_kind']} on {task['host_name']}",
        **{name.replace("_", " "): task[name] and when(task[name]) for name in times},
        "workload": ", ".join(filter(None, (task["workload"], task["variant"]))),
        "prediction": task["prediction"] and _prediction(task["prediction"]),
    }
    terminal.print_table(None, [(name, value) for name, value in rows.items() if value is not None])
    click.echo()
    events = reversed(list(client.each(f"tasks/{task['id']}/events/")))
    terminal.print_table(None, [(when(event["at"]), event["message"]) for event in events])


def _prediction(prediction: Json) -> str:
    expected = prediction["expected_seconds"]
    likely = f"likely {describe_duration(expected)} from {prediction['runs']} runs, " if expected else ""
    return f"{likely}reserved {describe_duration(prediction['reserved_seconds'])} ({prediction['basis']})"


@click.command()
@task_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
def logs(task_id: str, follow: bool) -> None:
    """Print a task's log.

    \b
    Example:
      gputide logs -f 7kq2m9xw4t
    """
    client, task = _find(task_id)
    if follow:
        following.follow(client, task["id"])
    else:
        sys.stdout.buffer.write(client.log(task["id"], 0).data)


@click.command()
@task_argument
@json_option
def cancel(task_id: str, as_json: bool) -> None:
    """Cancel a task. Its log and files still come back.

    \b
    Example:
      gputide cancel 7kq2m9xw4t
    """
    client, task = _find(task_id)
    task = client.post(f"tasks/{task['id']}/cancel/")
    terminal.print_json(task) if as_json else say(task["message"])


@click.command()
@task_argument
@click.argument("seconds", metavar="TIME", type=DURATION)
@json_option
def extend(task_id: str, seconds: int, as_json: bool) -> None:
    """Give a task more time.

    \b
    Example:
      gputide extend 7kq2m9xw4t 1h30m
    """
    client, task = _find(task_id)
    task = client.post(f"tasks/{task['id']}/extend/", {"seconds": seconds})
    until = f", until {when(task['reserved_until'])}" if task["reserved_until"] else ""
    if task["resumable"] and (limit := task["time_seconds"] or task["max_time_seconds"]):
        until = f", to {describe_duration(limit)} for all its pieces"
    terminal.print_json(task) if as_json else say(f"Extended by {describe_duration(seconds)}{until}.")


@click.command()
@task_argument
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), default=".", help="[default: this folder]")
@json_option
def download(task_id: str, to: Path, as_json: bool) -> None:
    """Get the files that a task made or changed.

    A file that was changed here meanwhile is kept, and the task's version is put beside it.

    \b
    Example:
      gputide download 7kq2m9xw4t --to results
    """
    client, task = _find(task_id)
    if not task["final"]:
        say(f"The task is {task['state']}. Its files come back when it ends, or is stopped.")
    to.mkdir(parents=True, exist_ok=True)
    saved = results.bring_home(client, task["id"], to.resolve(), results.Sent.load(task["id"]))
    if as_json:
        terminal.print_json(saved)
