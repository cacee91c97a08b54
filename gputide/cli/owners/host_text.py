"""What several of an owner's commands say about a host."""

from gputide.cli import terminal
from gputide.cli.terminal import say, when
from gputide.client import Client, Json
from gputide.core.units import counted

_MAX_LISTED_STRETCHES = 7
_MAX_LISTED_TASKS = 10


def describe_gpu_indices(host: Json, uuids: list[str] | None) -> str:
    """Return the indices of these GPUs, such as `0,1`, or `all` if none is named."""
    uuids = uuids or []
    indices = [str(gpu["index"]) for gpu in host["gpus"] if gpu["uuid"] in uuids]
    return ",".join(indices) or "all"


def print_lent_stretches(client: Client, host: Json) -> None:
    """Print the next stretches of time in which the host is lent."""
    stretches = list(client.each(f"hosts/{host['id']}/availability/"))
    if not stretches:
        say(f"{host['name']} has no lent time as far ahead as starts are promised.")
        return
    rows = [
        (when(stretch["start"]), when(stretch["end"]), describe_gpu_indices(host, stretch["gpu_uuids"]))
        for stretch in stretches[:_MAX_LISTED_STRETCHES]
    ]
    terminal.print_table(("LENT FROM", "TO", "GPUS"), rows)


def confirm_affected_tasks(task_ids: list[str], *, yes: bool) -> None:
    """Ask the owner before a change that moves or stops these tasks. If there are none, ask nothing."""
    if not task_ids:
        return
    unique_ids = sorted(set(task_ids))
    listed = ", ".join(unique_ids[:_MAX_LISTED_TASKS])
    terminal.confirm(f"That moves or stops {counted(len(unique_ids), 'task')} ({listed}). Go on?", yes=yes)
