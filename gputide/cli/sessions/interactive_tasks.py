"""Booking a task to work in, and ending it so that its changed files come home."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import click

from gputide.cli import terminal
from gputide.cli.borrowers.results import download_results
from gputide.cli.borrowers.run import quote_folder
from gputide.cli.borrowers.task_options import body_of, include_option, interactive_task_options
from gputide.cli.borrowers.task_text import describe_status
from gputide.cli.terminal import say
from gputide.client import Client, Json, Rejected, Task, Unreachable, _folder
from gputide.client._api import LONG_POLL_SECONDS
from gputide.core.errors import GputideError
from gputide.core.reason_codes import Reason
from gputide.core.units import HOUR

_USUAL_SECONDS = HOUR
_WAIT_FOR_REPORT_SECONDS = 2
_OPTIONS_FOR_TIME = ("time_seconds", "max_time_seconds", "risk", "end_at")


def booking_options(command: Callable[..., None]) -> Callable[..., None]:
    return interactive_task_options(include_option(terminal.yes_option(command)))


def build_body(name: str, options: dict[str, Any]) -> Json:
    body = body_of({option: value for option, value in options.items() if option not in ("include", "yes")})
    body.setdefault("name", name)
    if body.keys().isdisjoint(_OPTIONS_FOR_TIME):
        body["time_seconds"] = _USUAL_SECONDS
    return body | {"interactive": True, "requeue": False}


@contextmanager
def booked(client: Client, body: Json, options: dict[str, Any]) -> Iterator[Task]:
    """Yield the task once it runs. Afterwards it is ended, unless only the connection to it was lost."""
    selection = _folder.select_project(Path.cwd(), options["include"], datasets=body.get("datasets") or ())
    quote_folder(client, selection, body, yes=options["yes"])
    task = client.submit(folder=selection, **body)
    say(f"Submitted as task {task['id']}.")
    try:
        yield wait_until_running(client, task["id"])
    except Unreachable as error:
        if _find_if_ending(client, task["id"]) is None:
            raise GputideError(f"{error} {describe_going_on(task['id'])}") from None
        _download_once_ended(client, task)
        raise click.exceptions.Exit(1) from None
    except BaseException:
        _end_and_download(client, task)
        raise
    _end_and_download(client, task)


def describe_going_on(task_id: str) -> str:
    return (
        f"Task {task_id} goes on. Return to it with `gputide shell {task_id}`, or end it with "
        f"`gputide cancel {task_id}` and get its files with `gputide download {task_id}`."
    )


def describe_after_lost_connection(client: Client, task_id: str) -> str:
    task = _find_if_ending(client, task_id)
    if task is None:
        return describe_going_on(task_id)
    return describe_status(task) if task["final"] else f"Task {task_id} has stopped. `gputide show {task_id}` says why."


def _find_if_ending(client: Client, task_id: str) -> Task | None:
    """Return None if the task runs on. With the server away, it is taken to do so."""
    try:
        # The connection breaks a moment before the host reports the task's end.
        task = cast(Task, client.get(f"tasks/{task_id}/", wait=_WAIT_FOR_REPORT_SECONDS, state="running"))
    except Unreachable:
        return None
    is_being_stopped = task["reason"] in (Reason.CANCELLING, Reason.IDLE)
    has_time_left = datetime.fromisoformat(task["reserved_until"] or task["created_at"]) > terminal.now()
    runs_on = task["state"] == "running" and has_time_left and not is_being_stopped
    return None if runs_on else task


def wait_until_running(client: Client, task_id: str) -> Task:
    """Raise if the task ends without a start. Its log is then shown, which has the output of a failed installation."""
    task = client.task(task_id)
    while task["state"] in ("pending", "scheduled", "starting") and not task["array"]:
        if task["state"] != "starting" and task["reason"] != Reason.SUBMITTED:
            say(f"Waiting for it to start. {describe_status(task)}")
        known_state = task["state"]
        while task["state"] == known_state:
            task = cast(Task, client.get(f"tasks/{task['id']}/", wait=LONG_POLL_SECONDS, state=known_state))
    if task["final"] and not task["attempt"]:
        click.echo(client.read_log(task["id"]).data, err=True, nl=False)
        raise GputideError(task["message"])
    return task


def _end_and_download(client: Client, task: Task) -> None:
    with suppress(Rejected):  # It has ended already.
        client.post(f"tasks/{task['id']}/cancel/")
    _download_once_ended(client, task)


def _download_once_ended(client: Client, task: Task) -> None:
    task = client.wait(task)
    say(describe_status(task))
    if task["attempt"]:
        download_results(client, task, Path.cwd())
