"""`gputide agent paused`, which shows and ends the paused tasks on this host."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from gputide.cli import terminal
from gputide.cli.host_options import require_state_dir, state_dir_option
from gputide.cli.terminal import say, when
from gputide.core.errors import InputError, shown
from gputide.core.units import counted, describe_mib


@click.command()
@state_dir_option
@click.option("--end", "ending", metavar="TASK", help="End this one, or `all`. Its work so far is lost.")
@terminal.json_option
def paused(state_dir: Path, ending: str | None, as_json: bool) -> None:
    """List the tasks that are paused here, or end one. It needs no server, and no running agent.

    \b
    Example:
      sudo gputide agent paused --end 7kq2m9xw4t
    """
    state_dir = require_state_dir(state_dir)
    if ending is None:
        _list(state_dir, as_json=as_json)
    else:
        _end(state_dir, ending)


def _list(state_dir: Path, *, as_json: bool) -> None:
    from gputide.agent.state import pause_room

    tasks: list[dict[str, Any]] = [
        {
            "task": task.task_id,
            "gpu_uuid": task.gpu_uuid,
            "memory_mib": task.memory_mib,
            "paused_at": datetime.fromtimestamp(task.paused_at, UTC).isoformat(),
        }
        for task in pause_room.list_paused(state_dir)
    ]
    if as_json:
        terminal.print_json(tasks)
        return
    room_mib = pause_room.PauseRoom(state_dir).size_mib
    if not tasks:
        note = f"{describe_mib(room_mib)} is set aside for them." if room_mib else "--keep-paused turns that on."
        say(f"No tasks are paused here. {note}")
        return
    rows = [(one["task"], describe_mib(one["memory_mib"]), when(one["paused_at"]), one["gpu_uuid"]) for one in tasks]
    terminal.print_table(("TASK", "MEMORY", "SINCE", "GPU"), rows)
    say(f"They hold {describe_mib(sum(one['memory_mib'] for one in tasks))} of {describe_mib(room_mib)}.")


def _end(state_dir: Path, ending: str) -> None:
    from gputide.agent.state import pause_room
    from gputide.agent.supervisor import watchdog

    tasks = [task for task in pause_room.list_paused(state_dir) if ending in ("all", task.task_id)]
    if not tasks and ending != "all":
        raise InputError(f"No task {shown(ending)} is paused here. `gputide agent paused` lists those that are.")
    if not tasks:
        say("No tasks are paused here.")
        return
    for task in tasks:
        task.folder.abort()
    watchdog.watch_until_stopped([task.folder for task in tasks], is_stopped=lambda folder: not folder.is_supervised())
    freed = describe_mib(sum(task.memory_mib for task in tasks))
    say(f"{counted(len(tasks), 'paused task')} ended, which frees {freed}.")
