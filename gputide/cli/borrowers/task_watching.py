"""Watching a task until it is final."""

import math
import sys
import time
from datetime import datetime
from typing import IO

from gputide.cli import terminal
from gputide.client import Client, Task
from gputide.core.http import Unreachable
from gputide.core.units import describe_duration, describe_mib

_RETRY_SECONDS = 1
_MEMORY_HEADROOM = 1.25
_QUIET_STATES = ("starting", "finishing")


def follow(client: Client, task_id: str, log: IO[bytes] | None = None) -> Task:
    """Copy the log as it grows, say when the task moves on, and sit out the server's outages."""
    log = log or sys.stdout.buffer
    last, connected = None, True
    while True:
        try:
            part = client.log(task_id, last.next_offset if last else 0, wait_in=last)
            is_news = (
                not last
                or part.state != last.state
                or (part.state in ("pending", "running") and part.reason != last.reason)
            )
            changed = is_news and part.state not in _QUIET_STATES
            task = client.task(task_id) if changed else None
        except Unreachable as error:
            if connected:
                terminal.say(f"{error} The task is not affected. Trying again.")
            connected = False
            time.sleep(_RETRY_SECONDS)
            continue
        if task and not task["final"] and task["state"] == part.state and task["reason"] != "submitted":
            terminal.say(progress(task))
        log.write(part.data)
        log.flush()
        last, connected = part, True
        if task and part.final:
            terminal.say(progress(task))
            return task


def progress(task: Task) -> str:
    if task["standby"] and task["state"] in ("scheduled", "running"):
        return task["message"]
    if task["state"] == "scheduled":
        planned, promised = terminal.when(task["planned_start"]), terminal.when(task["promised_start"])
        return f"{task['message']} It starts {planned}, and by {promised} at the latest."
    if task["state"] == "running" and task["reserved_until"]:
        return f"{task['message']} Reserved until {terminal.when(task['reserved_until'])}."
    return " ".join(filter(None, [f"Task {task['id']}: {task['state']}.", task["message"], took(task), memory(task)]))


def took(task: Task) -> str:
    if not (task["started_at"] and task["ended_at"] and task["prediction"]):
        return ""
    seconds = (datetime.fromisoformat(task["ended_at"]) - datetime.fromisoformat(task["started_at"])).total_seconds()
    if task["saved_seconds"]:
        return f"It ran for {describe_duration(task['saved_seconds'] + seconds)} in {task['attempt']} pieces."
    expected = task["prediction"]["expected_seconds"]
    return (
        f"It ran for {describe_duration(seconds)}{f' (predicted: {describe_duration(expected)})' if expected else ''}."
    )


def memory(task: Task) -> str:
    peak, had = task["peak_memory_mib"], task["reserved_memory_mib"]
    if not (peak and had and task["state"] == "completed"):
        return ""
    enough_gib = math.ceil(peak * _MEMORY_HEADROOM / 1024)
    advice = f", so --mem {enough_gib}G would do" if 2 * enough_gib * 1024 <= had else ""
    return f"Its memory peaked at {describe_mib(peak)} of {describe_mib(had)}{advice}."


def exit_code(task: Task) -> int:
    """Never 0 for a task that was stopped, even if its program exited with 0 when told to."""
    return 0 if task["state"] == "completed" else task["exit_code"] or 1
