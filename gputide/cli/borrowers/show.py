"""`gputide show`, which prints everything about one task."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import click

from gputide.cli import terminal
from gputide.cli.borrowers.task_lookup import find_task, id_or_latest, optional_task_argument
from gputide.cli.borrowers.task_text import (
    describe_file_retention,
    describe_resources_used,
    login_instructions,
    runs_in_pieces,
)
from gputide.cli.connection import connect
from gputide.cli.terminal import TIMES_SIGN, json_option, when
from gputide.client import Client, Json, Task
from gputide.client._types import Prediction, Size
from gputide.core.http import Rejected
from gputide.core.reason_codes import Reason
from gputide.core.units import counted, describe_duration, describe_mib, describe_progress

_Row = tuple[str, object]


@click.command()
@optional_task_argument
@json_option
def show(task_id: str | None, as_json: bool) -> None:
    """Show a task, and what has happened to it. With no ID, your latest task.

    \b
    Example:
      gputide show 7kq2m9xw4t
    """
    client = connect()
    task = find_task(client, id_or_latest(client, task_id))
    if as_json:
        terminal.print_json(task)
        return
    rows = [
        *_identity_rows(task),
        *_status_rows(task),
        *_waiting_rows(client, task),
        *_booking_rows(task),
        *_time_rows(task),
        *_outcome_rows(task),
        *login_instructions(task).items(),
    ]
    terminal.print_table(None, rows)
    click.echo()
    events_newest_first = list(client.each(f"tasks/{task['id']}/events/"))
    terminal.print_table(None, list(_event_rows(reversed(events_newest_first))))


def _event_rows(events: Iterable[Json]) -> Iterator[_Row]:
    """Events that repeat, as the opening of sessions does, share a row."""
    for message, group in groupby(events, key=lambda event: event["message"]):
        first, *repeats = group
        yield when(first["at"]), f"{message} ({len(repeats) + 1} times)" if repeats else message


def _identity_rows(task: Task) -> Iterator[_Row]:
    yield "id", task["id"]
    if task["name"]:
        yield "name", task["name"]
    if task["command"]:
        yield "command", shlex.join(task["command"])
    if task["parent"]:
        yield "array", f"index {task['array_index']} of {task['parent']}"
    if task["team"]:
        yield "team", task["team"]


def _status_rows(task: Task) -> Iterator[_Row]:
    yield "state", f"{task['state']}: {task['message']}"
    if task["progress"]:
        yield "progress", describe_progress(task["progress"]["done"], task["progress"]["total"])
    if task["exit_code"] is not None and task["reason"] != Reason.SESSION_OVER:
        yield "exit code", task["exit_code"]
    if task["attempt"]:
        yield "attempt", task["attempt"]


def _waiting_rows(client: Client, task: Task) -> Iterator[_Row]:
    if task["state"] != "scheduled":
        return
    with suppress(Rejected):  # An older server does not have this route.
        if cause := client.get(f"tasks/{task['id']}/ahead/")["message"]:
            yield "why then", cause


def _booking_rows(task: Task) -> Iterator[_Row]:
    if limit_seconds := task["time_seconds"] or task["max_time_seconds"]:
        yield "time limit", describe_duration(limit_seconds)
    if task["saved_seconds"]:
        yield "earlier pieces", describe_duration(task["saved_seconds"])
    if task["gpu_share_mib"]:
        yield "share", f"{describe_mib(task['gpu_share_mib'])}, cooperative"
    if task["standby"]:
        yield "standby", "no promise, and no quota"
    if task["untrimmed"]:
        yield "right-sized", f"to {_describe_size(task)}, from {_describe_size(task['untrimmed'])}"
    if task["host"]:
        gpu_count = f"{task['gpus']} {TIMES_SIGN} " if task["gpus"] else ""
        yield "where", f"{gpu_count}{task['gpu_kind']} on {task['host_name']}"


def _time_rows(task: Task) -> Iterator[_Row]:
    instants = {
        "promised start": task["promised_start"],
        "planned start": task["planned_start"],
        "started at": task["started_at"],
        "expected end": task["expected_end"],
        "reserved until": task["reserved_until"],
        "ended at": task["ended_at"],
    }
    for label, instant in instants.items():
        if instant:
            yield label, when(instant)


def _outcome_rows(task: Task) -> Iterator[_Row]:
    """Yield what was predicted of the task, and what came of it."""
    if workload_names := [name for name in (task["workload"], task["variant"]) if name]:
        yield "workload", ", ".join(workload_names)
    if task["prediction"]:
        yield "prediction", _describe_prediction(task["prediction"], is_a_piece=runs_in_pieces(task))
    if resources_used := describe_resources_used(task):
        yield "result", resources_used
    if retention := describe_file_retention(task):
        yield "files", retention


def _describe_size(size: Size) -> str:
    cpus = counted(size["cpus"], "CPU")
    if size["memory_mib"]:
        return f"{cpus} and {describe_mib(size['memory_mib'])}"
    return cpus


def _describe_prediction(prediction: Prediction, *, is_a_piece: bool) -> str:
    reserved = f"reserved {describe_duration(prediction['reserved_seconds'])}"
    if is_a_piece:
        reserved += " for this piece"
    # What a borrower states is the time of all pieces together.
    if not (is_a_piece and prediction["basis"] == "stated"):
        reserved += f" ({prediction['basis']})"
    if expected_seconds := prediction["expected_seconds"]:
        source = f" from {counted(prediction['runs'], 'run')}" if prediction["runs"] else ""
        return f"likely {describe_duration(expected_seconds)}{source}, {reserved}"
    return reserved
