"""`gputide ls`, `logs`, `cancel` and `extend`, which work on tasks that are already booked."""

import shlex
import sys
from datetime import datetime
from itertools import islice

import click

from gputide.cli import terminal
from gputide.cli.borrowers import task_watching
from gputide.cli.borrowers.task_lookup import (
    find_readable_task,
    find_task,
    id_or_latest,
    optional_task_argument,
    task_argument,
)
from gputide.cli.borrowers.task_text import describe_file_retention, runs_in_pieces
from gputide.cli.connection import connect
from gputide.cli.terminal import DURATION, json_option, say, when
from gputide.client import Client, Task
from gputide.core.errors import GputideError
from gputide.core.reason_codes import Reason
from gputide.core.units import counted, describe_duration

_MAX_TITLE_CHARACTERS = 60
# The list gives the reason of every pending task, and that of any other task if it is one of these.
_NOTABLE_REASONS = (Reason.RUNNING_LATE, Reason.STARTED_OVER, Reason.GPU_UNUSED, Reason.PAUSED)


@click.command("ls")
@click.argument("array", required=False)
@click.option("--active", is_flag=True, help="Only tasks that have not ended.")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True, help="At most this many.")
@json_option
def list_tasks(array: str | None, active: bool, limit: int, as_json: bool) -> None:
    """List your tasks, newest first, or the tasks of one ARRAY.

    \b
    Example:
      gputide ls --active
    """
    tasks = connect().tasks(active=active, array=array)
    terminal.print_list(
        list(islice(tasks, limit)),
        headings=("ID", "STATE", "HOST", "START", "END", "TASK"),
        to_row=_task_row,
        if_empty="You have no such tasks. `gputide run` books one.",
        as_json=as_json,
    )
    has_more = next(tasks, None) is not None
    if has_more:
        say("There are more. --limit shows them.")


def _task_row(task: Task) -> tuple[str, ...]:
    start = task["started_at"] or task["planned_start"]
    end = task["ended_at"] or task["reserved_until"]
    state = task["state"]
    progress = task["progress"]
    if task["state"] == "running" and end and progress:
        state += f" {progress['done'] / progress['total']:.0%}"
        if task["expected_end"]:
            end = min(end, task["expected_end"], key=datetime.fromisoformat)
    if task["state"] == "pending" or task["reason"] in _NOTABLE_REASONS:
        state += f" ({task['reason']})"
    end_text = when(end)
    if end and not task["final"] and not task["expected_end"] and runs_in_pieces(task):
        end_text += " (this piece)"
    title = _array_prefix(task) + _title(task)
    return task["id"], state, task["host_name"] or "-", when(start), end_text, title[:_MAX_TITLE_CHARACTERS]


def _title(task: Task) -> str:
    if task["name"]:
        return task["name"]
    if task["template"]:
        return task["template"]
    return shlex.join(task["command"]) or "(hold)"


def _array_prefix(task: Task) -> str:
    if array := task["array"]:
        return f"[{array['counts'].get('completed', 0)} of {array['size']} completed] "
    if task["parent"]:
        return f"[{task['array_index']}] "
    return ""


@click.command()
@optional_task_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the task ends.")
@click.option("-n", "--tail", type=click.IntRange(0, 10**9), metavar="N", help="Begin with the last N lines.")
@terminal.quiet_option
def logs(task_id: str | None, follow: bool, tail: int | None) -> None:
    """Print a task's log. With no ID, that of your latest task.

    \b
    Example:
      gputide logs -f --tail 20 7kq2m9xw4t
    """
    client = connect()
    task = find_readable_task(client, id_or_latest(client, task_id))
    if task["files_deleted_at"]:
        raise GputideError(f"Its log was {describe_file_retention(task)}.")
    if follow:
        task_watching.follow(client, task["id"], log=sys.stdout.buffer, tail=tail)
    else:
        sys.stdout.buffer.write(task_watching.text_to_show(client.read_log(task["id"]).data, tail=tail))


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "cancel_all", is_flag=True, help="Every task and hold of yours that has not ended.")
@terminal.yes_option
@json_option
def cancel(ids: tuple[str, ...], cancel_all: bool, yes: bool, as_json: bool) -> None:
    """Cancel tasks, arrays or holds.

    The log and the files of a cancelled task still come back.

    \b
    Example:
      gputide cancel 7kq2m9xw4t
    """
    if bool(ids) == cancel_all:
        raise click.UsageError("Give ids or --all.")
    client = connect()
    if len(ids) == 1:
        _cancel_one(client, ids[0], as_json=as_json)
        return
    if cancel_all:
        terminal.confirm("Cancel all of your tasks and holds?", yes=yes)
        cancelled = client.post("tasks/cancel/", {"all": True})["results"]
    else:
        cancelled = client.cancel(*ids)
    if as_json:
        terminal.print_json(cancelled)
    else:
        say(f"Cancelled {counted(len(cancelled), 'task')}.")


def _cancel_one(client: Client, task_id: str, *, as_json: bool) -> None:
    task = find_task(client, task_id)
    cancelled = client.post(f"tasks/{task['id']}/cancel/")
    if as_json:
        terminal.print_json(cancelled)
    else:
        say(cancelled["message"])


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
    client = connect()
    task = client.extend(find_task(client, task_id), seconds)
    extended = f"Extended by {describe_duration(seconds)}"
    limit_seconds = task["time_seconds"] or task["max_time_seconds"]
    if as_json:
        terminal.print_json(task)
    elif limit_seconds and runs_in_pieces(task):
        say(f"{extended}, to {describe_duration(limit_seconds)} for all its pieces.")
    elif task["reserved_until"]:
        say(f"{extended}, until {when(task['reserved_until'])}.")
    else:
        say(f"{extended}.")
