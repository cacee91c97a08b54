"""The rules on which fields of a request go together. Each check raises `Invalid` for the first field at fault."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from reservations.models import Dependency, Task
from reservations.services.base.errors import Invalid
from reservations.services.planning import scheduler_requests

EXCLUSIVE_FIELDS = (
    ("time_seconds", "max_time_seconds"),
    ("time_seconds", "risk"),
    ("time_seconds", "end_at"),
    ("end_at", "max_time_seconds"),
    ("end_at", "risk"),
    ("start_at", "not_before"),
    ("start_at", "latest_start"),
    ("memory_mib", "all_memory"),
)
"""A request may give only one field of each pair."""

_FIELDS_OF_A_HOLD = {
    "is_hold",
    "asked",
    "project_name",
    "name",
    "team",
    "notify",
    "gpus",
    "gpu_model",
    "min_gpu_memory_mib",
    "cpus",
    "memory_mib",
    "only_host",
    "time_seconds",
    "start_at",
    "end_at",
    "not_before",
    "latest_start",
    "deadline",
}
# Borrowers know these fields by other names.
_NAMES_IN_REQUESTS = {
    "is_check": "check",
    "is_interactive": "interactive",
    "indices": "array",
    "signal_name": "signal",
    "hub_models": "models",
}
# Each part of an array stores its own copy of the command and the variables.
_MAX_ARRAY_BYTES = 64 * 2**20

_SHELL = re.compile(r"(.*/)?(ba|da|z)?sh")
_SHELL_LINE_OPTION = re.compile(r"-\w*c")
_USE_OF_ARGUMENTS = re.compile(r"\$\{?[@*#\d]")


def check_hold(fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if value and name not in _FIELDS_OF_A_HOLD:
            name_in_request = _NAMES_IN_REQUESTS.get(name, name)
            raise Invalid(name_in_request, "A hold runs nothing by itself, so it does not take this.")
    if fields.get("gpus") == 0:
        raise Invalid("gpus", "A hold is for at least one GPU.")
    if not fields.get("time_seconds") and not fields.get("end_at"):
        raise Invalid("time_seconds", "Say how long the hold is.")


def check_combinations(task: Task, fields: Mapping[str, Any]) -> None:
    for first, second in EXCLUSIVE_FIELDS:
        if fields.get(first) and fields.get(second):
            raise Invalid(second, f"Give {first} or {second}, not both.")
    if task.resources.only_host and task.resources.only_host.is_withdrawn:
        raise Invalid("host", f"{task.resources.only_host} is withdrawn, because the account of its owner is closed.")
    if task.timing.end_at and not task.timing.start_at:
        raise Invalid("end_at", "It goes with an exact start. Otherwise give a time, or a deadline.")
    if task.standby and _has_fixed_start(task):
        raise Invalid("standby", "A standby task gets no promise, so it has no exact or latest start, and is no check.")
    if task.is_interactive and (task.array_size or task.is_check or task.timing.resumable):
        raise Invalid("interactive", "An interactive task cannot be an array, a check or resumable.")
    if task.program.image and task.program.install:
        raise Invalid("install", "An image brings its own packages. Give image or install, not both.")
    if task.program.image and task.program.hub_models:
        raise Invalid("models", "A host fetches no model for a task in a container. Download it in the set-up command.")
    if (task.program.install_from or task.program.python) and not task.program.install:
        field = "install_from" if task.program.install_from else "python"
        raise Invalid(field, "It chooses what is installed, and this task installs nothing.")
    if not task.resources.gpus and (task.resources.gpu_model or task.resources.min_gpu_memory_mib):
        raise Invalid("gpus", "A task with no GPU asks for no model of GPU, and for no GPU memory.")
    if task.resources.gpu_share_mib and task.resources.gpus != 1:
        raise Invalid("gpu_share_mib", "A share is part of one GPU.")


def check_times(task: Task, now: datetime) -> None:
    timing = task.timing
    if timing.start_at and timing.start_at < now - scheduler_requests.EXACT_TOLERANCE:
        raise Invalid("start_at", "That time has passed.")
    earliest_start = timing.start_at or timing.not_before or now
    limits = {"latest_start": timing.latest_start, "deadline": timing.deadline, "end_at": timing.end_at}
    for name, limit in limits.items():
        if limit is None:
            continue
        if limit <= now:
            raise Invalid(name, "That time has passed.")
        if limit <= earliest_start:
            raise Invalid(name, "It must come after the earliest start.")


def check_secrets(task: Task, secrets: Mapping[str, str]) -> None:
    for name, value in secrets.items():
        if name in task.program.env:
            raise Invalid("secrets", f"{name} is in env too.")
        if task.program.image and re.search(r"[\r\n]", value):
            raise Invalid("secrets", f"{name} has several lines, which a container engine takes only in the open.")


def check_stopping_and_resuming(task: Task) -> None:
    timing = task.timing
    if timing.resumable and timing.start_at:
        raise Invalid("start_at", "A resumable task runs in pieces, so it has no exact time. Give an earliest start.")
    if task.program.resume_args and not timing.resumable:
        raise Invalid("resume_args", "Only a resumable task is resumed.")
    if task.program.resume_args and _drops_added_arguments(task.program.command):
        raise Invalid("resume_args", "That shell line would drop them. Write it as: sh -c 'python train.py \"$@\"' sh")
    if timing.limit_seconds and timing.warning_seconds >= timing.limit_seconds:
        raise Invalid("signal", "Its lead must be shorter than the task's time, or it would come before the start.")


def check_waiting(task: Task, after: Sequence[Dependency]) -> None:
    """Check an array, or a task that comes after others. The planner gets neither of them at once."""
    if task.is_check and not after:
        raise Invalid("array", "A check is a single task. Check the command without the array.")
    if _has_fixed_start(task):
        field = "after" if after else "array"
        message = "It waits for other tasks, so it takes no exact time or latest start, and is no check."
        raise Invalid(field, message)
    program = task.program
    bytes_per_part = len(json.dumps([program.command, program.env, program.resume_args, program.setup]))
    if task.array_size * bytes_per_part > _MAX_ARRAY_BYTES:
        raise Invalid("array", "Its command and variables are too long for so many tasks. Put them in a file.")


def _has_fixed_start(task: Task) -> bool:
    """Whether the task must start at a certain time, by a certain time, or at once."""
    return bool(task.timing.start_at or task.timing.latest_start or task.is_check)


def _drops_added_arguments(command: Sequence[str]) -> bool:
    """Whether the command is like `sh -c LINE`, with a line that never uses `$@`, `$1` or the like."""
    if len(command) < 3:
        return False
    program, option, line = command[:3]
    is_shell_line = bool(_SHELL.fullmatch(program) and _SHELL_LINE_OPTION.fullmatch(option))
    return is_shell_line and not _USE_OF_ARGUMENTS.search(line)
