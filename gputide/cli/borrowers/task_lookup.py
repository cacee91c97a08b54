"""Finding the task that a command names."""

import click

from gputide.cli.terminal import say
from gputide.client import Client, Rejected, Task
from gputide.core.errors import GputideError, shown

task_argument = click.argument("task_id", metavar="ID")
optional_task_argument = click.argument("task_id", metavar="[ID]", required=False)


def id_or_latest(client: Client, task_id: str | None) -> str:
    """With no id, a command means the task that the user has booked last."""
    if task_id is not None:
        return task_id
    latest = next(client.tasks(), None)
    if latest is None:
        raise GputideError("You have no task yet. `gputide run` books one.")
    say(f"Your latest task is {latest['id']}.")
    return latest["id"]


def find_task(client: Client, task_id: str) -> Task:
    """Return one of the user's own tasks."""
    task = find_readable_task(client, task_id)
    if task.get("shared_by"):
        raise GputideError(f"That task is {task['shared_by']}'s. You may use `gputide logs` and `gputide download`.")
    return task


def find_readable_task(client: Client, task_id: str) -> Task:
    """Return one of the user's tasks, or one that is shared with them."""
    try:
        return client.task(task_id)
    except Rejected as error:
        if error.code == "not_found":
            raise GputideError(f"You have no task {shown(task_id)}. `gputide ls` lists yours.") from None
        raise
