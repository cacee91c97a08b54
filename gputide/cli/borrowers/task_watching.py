"""Following a task until it is final."""

import io
import re
import time
from collections import deque
from pathlib import Path
from typing import IO

import click

from gputide.cli import INTERRUPTED_EXIT_CODE, terminal
from gputide.cli.borrowers.results import download_results
from gputide.cli.borrowers.task_text import describe_status
from gputide.cli.terminal import say, warn
from gputide.client import Client, Task, Unreachable
from gputide.client._api import LogPart
from gputide.core.reason_codes import Reason

_RETRY_SECONDS = 1
_OWN_LINE = re.compile(rb"^\[gputide: .*\]\n", re.MULTILINE)
_UNANNOUNCED_STATES = ("starting", "finishing")
_STATES_WITH_ANNOUNCED_REASONS = ("pending", "running")


def follow_and_download(client: Client, task_id: str, *, folder: Path, log: IO[bytes], as_json: bool) -> int:
    """Follow a task that was just submitted, download its results into `folder`, and return the code to exit with."""
    try:
        say(f"Submitted as task {task_id}. Ctrl-C leaves it running.")
        task = follow(client, task_id, log=log)
        if not task["check"]:
            download_results(client, task, folder)
    except KeyboardInterrupt:
        click.echo(
            f"\nDetached. Task {task_id} goes on.\n"
            f"  follow:  gputide logs -f {task_id}\n"
            f"  files:   gputide download {task_id}\n"
            f"  cancel:  gputide cancel {task_id}",
            err=True,
        )
        return INTERRUPTED_EXIT_CODE
    if as_json:
        terminal.print_json(task)
    return _exit_code(task)


def follow(client: Client, task_id: str, *, log: IO[bytes], tail: int | None = None) -> Task:
    """Copy a task's log to `log` as it grows, announce each change of status, and return the final task.

    With `tail`, only so many of the lines so far are copied. If the server cannot be reached, this keeps trying.
    """
    previous_part = None
    is_connected = True
    is_line_unfinished = False
    while True:
        try:
            part = client.read_log(task_id, after=previous_part)
            task = client.task(task_id) if _has_new_status(part, previous_part) else None
        except Unreachable as error:
            if is_connected:
                say(f"{error} The task is not affected. Trying again.")
            is_connected = False
            time.sleep(_RETRY_SECONDS)
            continue
        is_connected = True

        if task and _should_announce_before_log(task, part):
            say(describe_status(task))
        log.write(text_to_show(part.data, tail=None if previous_part else tail))
        log.flush()
        if part.data:
            is_line_unfinished = not part.data.endswith(b"\n")
        if task and part.final:
            if is_line_unfinished:  # A task that is stopped leaves its progress bar like that.
                say("")
            announce = say if task["state"] == "completed" else warn
            announce(describe_status(task))
            return task
        previous_part = part


def text_to_show(data: bytes, *, tail: int | None) -> bytes:
    if terminal.is_quiet():
        data = _OWN_LINE.sub(b"", data)
    if tail is None:
        return data
    # A progress bar redraws its line after a carriage return, so only a line feed ends a line.
    return b"".join(deque(io.BytesIO(data), maxlen=tail))


def _has_new_status(part: LogPart, previous_part: LogPart | None) -> bool:
    if part.state in _UNANNOUNCED_STATES:
        return False
    if previous_part is None or part.state != previous_part.state:
        return True
    return part.state in _STATES_WITH_ANNOUNCED_REASONS and part.reason != previous_part.reason


def _should_announce_before_log(task: Task, part: LogPart) -> bool:
    # The end is announced after the log. A task that has moved on since this part was read is announced next time.
    if task["final"] or task["state"] != part.state:
        return False
    # There is nothing to say about a task that the planner has not seen yet.
    return task["reason"] != Reason.SUBMITTED


def _exit_code(task: Task) -> int:
    if task["state"] == "completed":
        return 0
    # A task that was stopped never gives 0, even if its program exited with 0 when it was told to stop.
    return task["exit_code"] or 1
