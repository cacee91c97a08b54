"""Checking what a borrower asks for. Nothing is booked or stored here."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

import scheduler
from gputide.core.units import counted
from reservations.models import Dependency, Input, Task, User
from reservations.services.base import encryption, permissions
from reservations.services.base.errors import Invalid
from reservations.services.files import datasets
from reservations.services.files import inputs as folders
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import right_sizing, scheduler_requests
from reservations.services.prediction import command_features
from reservations.services.quotas import quota_rules
from reservations.services.tasks import pipelines, templates, trial_runs

EXCLUSIVE = (
    ("time_seconds", "max_time_seconds"),
    ("time_seconds", "risk"),
    ("start_at", "not_before"),
    ("start_at", "latest_start"),
    ("memory_mib", "all_memory"),
)
_FOR_A_HOLD = {
    *("is_hold", "asked", "name", "team", "notify", "gpus", "gpu_model", "min_gpu_memory_mib", "cpus", "memory_mib"),
    *("only_host", "time_seconds", "start_at", "not_before", "latest_start", "deadline"),
}
_MAX_ARRAY_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Draft:
    """A checked task that has not been saved. It can be quoted or submitted."""

    task: Task
    inputs: Sequence[Input]
    after: Sequence[Dependency] = ()
    indices: Sequence[int] = ()
    notes: Sequence[str] = ()
    """What its borrower should know, such as what a template has found in the inputs."""


def draft(user: User, **fields: Any) -> Draft:
    if fields.get("is_hold"):
        fields = _of_a_hold(fields)
    inputs, after, indices = fields.pop("inputs", ()), fields.pop("after", ()), fields.pop("indices", ())
    mounted, secrets = datasets.as_inputs(user, fields.pop("datasets", ())), fields.pop("secrets", {})
    input_bytes, right_size = folders.check(user, inputs), fields.pop("right_size", None)
    notes: list[str] = []
    if fields.get("template"):
        fields, inputs, found = templates.fill(user, inputs, fields)
        notes += found
    elif not (fields.get("command") or fields.get("is_hold")):
        raise Invalid("command", "Give a command or a template, or ask for a hold.")
    task = Task.build(user=user, input_bytes=input_bytes, array_size=len(indices), **fields)
    task.program.dataset_bytes = {item.upload_id: item.upload.unpacked_bytes for item in mounted}
    _check_fields(task, fields)
    _check_times(task, timezone.now())
    _choose_team(task)
    _seal(task, secrets)
    if task.program.command:
        _check_stopping(task)
    if task.program.command and not task.program.template:
        command_features.from_command(task)
    if task.is_check:
        trial_runs.cut_down(task, timezone.now())
    elif not task.timing.time_seconds and (quota := quota_rules.longest(task)):
        task.timing.max_time_seconds = min(filter(None, [task.timing.max_time_seconds, quota.longest_seconds]))
    if (right_sizing.is_automatic(user) if right_size is None else right_size) and right_sizing.trim(task):
        notes.append(right_sizing.note(task))
    if after or indices:
        pipelines.check(after)
        notes += _check_waiting(task, after)
    return Draft(task, [*inputs, *mounted], after, indices, notes)


def _of_a_hold(fields: dict[str, Any]) -> dict[str, Any]:
    if extra := next((name for name, value in fields.items() if value and name not in _FOR_A_HOLD), None):
        name = {"is_check": "check", "indices": "array", "signal_name": "signal"}.get(extra, extra)
        raise Invalid(name, "A hold runs nothing by itself, so it does not take this.")
    if not fields.get("time_seconds"):
        raise Invalid("time_seconds", "Say how long the hold is.")
    # The host cannot hold a person to CPUs or memory, so none are kept from tasks unless they are asked for.
    return {"memory_mib": 1} | fields | {"grace_seconds": 0, "requeue": False}


def _check_fields(task: Task, fields: Mapping[str, Any]) -> None:
    for first, second in EXCLUSIVE:
        if fields.get(first) and fields.get(second):
            raise Invalid(second, f"Give {first} or {second}, not both.")
    if task.standby and (task.timing.start_at or task.timing.latest_start or task.is_check):
        raise Invalid("standby", "A standby task gets no promise, so it has no exact or latest start, and is no check.")
    if task.program.image and task.program.install:
        raise Invalid("install", "An image brings its own packages. Give image or install, not both.")
    if task.resources.gpu_share_mib and task.resources.gpus != 1:
        raise Invalid("gpu_share_mib", "A share is part of one GPU.")


def _seal(task: Task, secrets: Mapping[str, str]) -> None:
    for name, value in secrets.items():
        if name in task.program.env:
            raise Invalid("secrets", f"{name} is in env too.")
        if task.program.image and re.search(r"[\r\n]", value):
            raise Invalid("secrets", f"{name} has several lines, which a container engine takes only in the open.")
    task.program.sealed_secrets = encryption.seal(json.dumps(secrets)) if secrets else ""


def _check_waiting(task: Task, after: Sequence[Dependency]) -> list[str]:
    field = "after" if after else "array"
    if task.timing.start_at or task.timing.latest_start or task.is_check:
        raise Invalid(
            field, "It waits for other tasks, so it takes no exact time (--at) or latest start, and is no check."
        )
    if (
        task.array_size
        * len(json.dumps([task.program.command, task.program.env, task.program.resume_args, task.program.setup]))
        > _MAX_ARRAY_BYTES
    ):
        raise Invalid("array", "Its command and variables are too long for so many tasks. Put them in a file.")
    waits = ["It is booked once the tasks before it allow. A quote is as if that were now."] if after else []
    array = [f"An array of {counted(task.array_size, 'task')}. A quote is for the first."]
    return waits + (array if task.array_size else [])


def _check_stopping(task: Task) -> None:
    if task.timing.resumable and task.timing.start_at:
        raise Invalid("start_at", "A resumable task runs in pieces, so it has no exact time. Give an earliest start.")
    if task.program.resume_args and not task.timing.resumable:
        raise Invalid("resume_args", "Only a resumable task is resumed.")
    program, *arguments = task.program.command
    is_shell_line = (
        re.fullmatch(r"(.*/)?(ba|da|z)?sh", program) and len(arguments) > 1 and re.fullmatch(r"-\w*c", arguments[0])
    )
    if task.program.resume_args and is_shell_line and not re.search(r"\$\{?[@*#\d]", arguments[1]):
        raise Invalid("resume_args", "That shell line would drop them. Write it as: sh -c 'python train.py \"$@\"' sh")
    if task.timing.limit_seconds and task.timing.warning_seconds >= task.timing.limit_seconds:
        raise Invalid("signal", "Its lead must be shorter than the task's time, or it would come before the start.")


def _check_times(task: Task, now: datetime) -> None:
    if task.timing.start_at and task.timing.start_at < now - scheduler_requests.EXACT_TOLERANCE:
        raise Invalid("start_at", "That time has passed.")
    earliest = max(now, task.timing.start_at or task.timing.not_before or now)
    for name in ("latest_start", "deadline"):
        if (limit := getattr(task.timing, name)) and limit <= earliest:
            raise Invalid(name, "That time has passed." if limit <= now else "It must come after the earliest start.")


def _choose_team(draft: Task) -> None:
    """By default, to its user's first team for which there is a host that could run it."""
    if draft.team:
        permissions.check_member(draft.user, draft.team)
        return
    own, now = draft.user.own_teams, timezone.now()
    for team in own if len(own) > 1 else ():
        draft.team = team
        if scheduler.never_fits(scheduler_requests.request(draft, {}, now), fleet_cache.offered(now)) is None:
            return
    draft.team = next(iter(own), None)
