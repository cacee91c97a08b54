"""Asking for the files of a running task as they are now."""

from collections.abc import Callable

from gputide.client._api import LONG_POLL_SECONDS, Api
from gputide.core.http import Rejected, path_segment


def choose_route(api: Api, task_id: str, on_note: Callable[[str], None]) -> str:
    """Return the route under which a task's newest files are: that of a new live copy, or else the task's own."""
    task_route = f"tasks/{path_segment(task_id)}/"
    task = api.get(task_route)
    if task["state"] != "running" or task["array"] or task["hold"]:
        return task_route
    try:
        copy = api.post(f"{task_route}live-copies/")
        copy_route = f"{task_route}live-copies/{copy['id']}/"
        while not copy["taken_at"]:
            copy = api.get(copy_route, wait=LONG_POLL_SECONDS)
    except Rejected as error:
        if error.code != "no_live_copy":
            raise
        on_note(f"{error} These are the files that it has returned so far.")
        return task_route
    for note in copy["notes"]:
        on_note(f"{note}.")
    return copy_route
