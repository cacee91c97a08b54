"""The rest of a borrower's day."""

import shlex
import sys
from datetime import datetime
from itertools import islice

import click

from gputide.cli import session, terminal
from gputide.cli.borrowers import task_watching
from gputide.cli.terminal import DURATION, TIMES, json_option, say, when
from gputide.client import Client, Task
from gputide.client._types import Prediction, Size
from gputide.core.errors import GputideError, shown
from gputide.core.http import Rejected
from gputide.core.units import counted, describe_duration, describe_mib, describe_progress

task_argument = click.argument("task_id", metavar="ID")


def find(task_id: str) -> tuple[Client, Task]:
    client = session.connect()
    try:
        return client, client.task(task_id)
    except Rejected as error:
        if error.code == "not_found":
            raise GputideError(f"You have no task {shown(task_id)}. `gputide ls` lists yours.") from None
        raise


@click.command()
@click.argument("array", required=False)
@click.option("--active", is_flag=True, help="Only tasks that have not ended.")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True, help="At most this many.")
@json_option
def ls(array: str | None, active: bool, limit: int, as_json: bool) -> None:
    """List your tasks, newest first, or those of one ARRAY.

    \b
    Example:
      gputide ls --active
    """
    listed = session.connect().tasks(active=active, array=array)
    headings, empty = (
        ("ID", "STATE", "HOST", "START", "END", "TASK"),
        "You have no such tasks. `gputide run` books one.",
    )
    terminal.print_list(list(islice(listed, limit)), headings, _row, empty, as_json=as_json)
    if next(listed, None):
        say("There are more. --limit shows them.")


def _row(task: Task) -> tuple[str, ...]:
    start, end = task["started_at"] or task["planned_start"], task["ended_at"] or task["reserved_until"]
    state = task["state"]
    if state == "running" and end and (progress := task["progress"]):
        state += f" {progress['done'] / progress['total']:.0%}"
        end = min(end, task["expected_end"] or end, key=datetime.fromisoformat)
    if task["state"] == "pending" or task["reason"] in ("running_late", "started_over", "gpu_unused"):
        state += f" ({task['reason']})"
    title = task["name"] or task["template"] or shlex.join(task["command"]) or "(hold)"
    if array := task["array"]:
        title = f"[{array['counts'].get('completed', 0)} of {array['size']} completed] {title}"
    elif task["parent"]:
        title = f"[{task['array_index']}] {title}"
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
    client, task = find(task_id)
    if as_json:
        terminal.print_json(task)
        return
    count = task["gpus"]
    times = ("promised_start", "planned_start", "started_at", "expected_end", "reserved_until", "ended_at")
    rows = {
        "id": task["id"],
        "name": task["name"] or None,
        "command": shlex.join(task["command"]) or None,
        "array": task["parent"] and f"index {task['array_index']} of {task['parent']}",
        "team": task["team"],
        "state": f"{task['state']}: {task['message']}",
        "progress": task["progress"] and describe_progress(**task["progress"]),
        "exit code": task["exit_code"],
        "attempt": task["attempt"] or None,
        "time limit": (limit := task["time_seconds"] or task["max_time_seconds"]) and describe_duration(limit),
        "earlier pieces": describe_duration(task["saved_seconds"]) if task["saved_seconds"] else None,
        "share": task["gpu_share_mib"] and f"{describe_mib(task['gpu_share_mib'])}, cooperative",
        "standby": "no promise, and no quota" if task["standby"] else None,
        "right-sized": task["untrimmed"] and f"to {_size(task)}, from {_size(task['untrimmed'])}",
        "where": task["host"] and f"{f'{count} {TIMES} ' if count else ''}{task['gpu_kind']} on {task['host_name']}",
        **{name.replace("_", " "): when(str(moment)) for name in times if (moment := task.get(name))},
        "workload": ", ".join(filter(None, (task["workload"], task["variant"]))) or None,
        "prediction": task["prediction"] and _prediction(task["prediction"]),
        "result": f"{task_watching.took(task)} {task_watching.memory(task)}".strip() or None,
        "files": files_fate(task),
        **way_in(task),
    }
    terminal.print_table(None, [(name, value) for name, value in rows.items() if value is not None])
    click.echo()
    events = reversed(list(client.each(f"tasks/{task['id']}/events/")))
    terminal.print_table(None, [(when(event["at"]), event["message"]) for event in events])


def files_fate(task: Task) -> str | None:
    if task["hold"] or not task["files_kept_until"]:
        return None
    return f"{'deleted' if task['files_deleted_at'] else 'kept on the server until'} {when(task['files_kept_until'])}"


def way_in(task: Task) -> dict[str, str]:
    if not (login := task["login"]):
        return {}
    return {
        "log in": login["ssh"],
        "then run": f"export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={login['cuda_visible_devices']}",
        "for Jupyter": f"{login['jupyter']}, and there: jupyter lab --no-browser --port 8888",
    }


def _prediction(prediction: Prediction) -> str:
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
    client, task = find(task_id)
    if task["files_deleted_at"]:
        raise GputideError(f"Its log was {files_fate(task)}.")
    if follow:
        task_watching.follow(client, task["id"])
    else:
        sys.stdout.buffer.writelines(client.stream(task, follow=False))


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every task and hold of yours that has not ended.")
@terminal.yes_option
@json_option
def cancel(ids: tuple[str, ...], everything: bool, yes: bool, as_json: bool) -> None:
    """Cancel tasks, arrays or holds. Logs and files still come back.

    \b
    Example:
      gputide cancel 7kq2m9xw4t
    """
    if bool(ids) == everything:
        raise click.UsageError("Give ids or --all.")
    if len(ids) == 1:
        client, task = find(ids[0])
        reply = client.post(f"tasks/{task['id']}/cancel/")
        terminal.print_json(reply) if as_json else say(reply["message"])
        return
    client = session.connect()
    if everything:
        terminal.confirm("Cancel all of your tasks and holds?", yes=yes)
    cancelled = client.post("tasks/cancel/", {"all": True})["results"] if everything else client.cancel(*ids)
    terminal.print_json(cancelled) if as_json else say(f"Cancelled {counted(len(cancelled), 'task')}.")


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
    client, task = find(task_id)
    task = client.extend(task, seconds)
    until = f", until {when(task['reserved_until'])}" if task["reserved_until"] else ""
    if task["resumable"] and (limit := task["time_seconds"] or task["max_time_seconds"]):
        until = f", to {describe_duration(limit)} for all its pieces"
    terminal.print_json(task) if as_json else say(f"Extended by {describe_duration(seconds)}{until}.")


def _size(size: Size) -> str:
    return counted(size["cpus"], "CPU") + (f" and {describe_mib(size['memory_mib'])}" if size["memory_mib"] else "")
