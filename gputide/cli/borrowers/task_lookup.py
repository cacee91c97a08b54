"""Finding the task that a command names."""

import click

from gputide.client import Client, Rejected, Task
from gputide.core.errors import GputideError, shown

task_argument = click.argument("task_id", metavar="ID")


def find_task(client: Client, task_id: str) -> Task:
    try:
        return client.task(task_id)
    except Rejected as error:
        if error.code == "not_found":
            raise GputideError(f"You have no task {shown(task_id)}. `gputide ls` lists yours.") from None
        raise
