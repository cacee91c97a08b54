"""`gputide rerun`, which books an earlier task again."""

from typing import Any

import click

from gputide.cli.borrowers.run import follow_or_detach
from gputide.cli.borrowers.task_lookup import find_task, task_argument
from gputide.cli.borrowers.task_options import body_of, detach_option, task_options
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, quiet_option, say
from gputide.client import Client, Json, Task
from gputide.core.errors import GputideError


@click.command()
@task_argument
@click.argument("command", nargs=-1)
@task_options
@click.option("--failed", is_flag=True, help="Of an array, only the tasks that did not complete.")
@click.option("--resume", is_flag=True, help="Begin from the files that it left, also after a crash.")
@detach_option
@quiet_option
@json_option
def rerun(task_id: str, failed: bool, resume: bool, detach: bool, as_json: bool, **options: Any) -> None:
    """Run a task again with the same files.

    Only the options that you give are changed.

    \b
    Example:
      gputide rerun 7kq2m9xw4t --param threshold=0.5
      gputide rerun 7kq2m9xw4t --mem 64G -- python train.py --lr 0.001
    """
    client = connect()
    task = find_task(client, task_id)
    changes = body_of(options, only_given=True, is_template=bool(task["template"]))
    if failed:
        changes["array"] = _array_of_failed_indices(client, task)
    new_task = client.rerun(task, resume=resume, **changes)
    if resume:
        say(
            f"It begins from the files that {task['id']} left, with that task's own inputs. To resume with your edits "
            f"since, use `gputide run --after {task['id']}:final -- COMMAND`."
        )
    # A hold has no log to follow.
    follow_or_detach(client, new_task, detach=detach or new_task["hold"], as_json=as_json)


def _array_of_failed_indices(client: Client, task: Task) -> Json:
    """Return the body's `array` field for the tasks of an array that did not complete."""
    if not task["array"]:
        raise GputideError("--failed is only for an array.")
    if not task["final"]:
        raise GputideError("The array has not ended yet.")
    indices = [member["array_index"] for member in client.tasks(array=task) if member["state"] != "completed"]
    if not indices:
        raise GputideError("All of its tasks have completed.")
    return {"indices": indices, "max_running": task["array"]["max_running"]}
