"""From a batch script and a command line to the body of a task."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from gputide.core.array_indices import parse_array
from gputide.core.errors import InputError, shown
from gputide.core.instants import parse_instant
from gputide.core.paths import clean_path
from gputide.core.signals import MAX_LEAD_SECONDS, parse_signal
from gputide.core.units import parse_duration
from gputide.slurm.options import Option
from gputide.slurm.resources import resources
from gputide.slurm.script import Script
from gputide.slurm.wishes import Wishes

_CONDITIONS = {"afterok": "completed", "afternotok": "failed", "afterany": "final", "after": "started"}
_MAIL = {
    "NONE": [],
    "BEGIN": ["started"],
    "END": ["finished", "failed"],
    "FAIL": ["failed"],
    "INVALID_DEPEND": ["failed"],
    "REQUEUE": ["moved"],
    "ALL": ["started", "finished", "failed", "moved"],
    "STAGE_OUT": [],
    "ARRAY_TASKS": [],
    **{f"TIME_LIMIT{share}": ["stopping"] for share in ("", "_90", "_80", "_50")},
}
_INSTEAD = {
    "partition": "choose GPUs with --gres=gpu:MODEL:N",
    "constraint": "choose GPUs with --gres=gpu:MODEL:N",
    "error": "errors go to the same log as output",
    "mail-user": "mail goes to your account's address",
    "time-min": "a task that saves its work can fill short gaps with --resumable",
}


@dataclass(frozen=True)
class Job:
    body: dict[str, Any]
    """It lacks only the inputs: the folder, and the script at `script_path`."""
    script_path: str | None
    notes: list[str]
    account: str | None
    folder: str | None
    flags: set[str]
    """Of those that change only what sbatch itself does: parsable, test-only and wait."""


def translate(script: Script, given: Sequence[Option], arguments: Sequence[str], now: datetime) -> Job:
    """The command line's options come after the script's, and so override them."""
    wishes, path = Wishes([*script.directives, *given]), f".gputide/{PurePosixPath(script.name).name}"
    if wishes.has("hold"):
        raise wishes.refusal("hold", "Tasks cannot be held back here. Use --begin or --dependency.")
    requeue = wishes.among("requeue", "no-requeue")
    wrapped = wishes.get("wrap", str)
    body = {
        "command": ["/bin/sh", "-c", wrapped] if wrapped else [*script.interpreter, path, *arguments],
        "name": wishes.get("job-name", str) or PurePosixPath(script.name).name,
        **resources(wishes),
        "time_seconds": wishes.get("time", partial(_time, wishes=wishes)),
        "not_before": wishes.get("begin", lambda text: _instant(text, now).isoformat()),
        "deadline": wishes.get("deadline", partial(_deadline, now=now)),
        "signal": wishes.get("signal", _signal),
        "requeue": requeue[-1].name == "requeue" if requeue else None,
        "array": wishes.get("array", _array),
        "after": wishes.get("dependency", _dependencies),
        "env": wishes.get("export", partial(_exports, wishes=wishes)),
        "notify": wishes.get("mail-type", _mail),
        "slurm": wishes.get("output", partial(_output, wishes=wishes)) or {},
    }
    account, folder = wishes.get("account", str), wishes.get("chdir", str)
    flags = {option.name for option in wishes.among("parsable", "test-only", "wait")}
    for option in wishes.unasked():
        instead = f": {_INSTEAD[option.name]}" if option.name in _INSTEAD else ""
        wishes.notes.append(f"{option} has no meaning here{instead}.")
    body = {name: value for name, value in body.items() if value is not None}
    return Job(body, None if wrapped else path, [*script.notes, *wishes.notes], account, folder, flags)


def _time(text: str, wishes: Wishes) -> int | None:
    # Slurm takes any number below 0 for thousands of years.
    if re.fullmatch(r"(?i)unlimited|infinite|-[0-9]+|0+(-0*)?(:0+){0,2}", text):
        wishes.notes.append("Lent time always ends, so in place of no time limit, its time is predicted (auto).")
        return None
    return parse_duration(text)


def _instant(text: str, now: datetime) -> datetime:
    if date := re.fullmatch(r"(\d\d)\.?(\d\d)(?:\.?(\d\d))?((?:[T-]\d\d?:.*)?)", text):  # MMDD[YY] and MM.DD[.YY]
        text = "/".join(filter(None, date.groups()[:3])) + date[4]
    return parse_instant(text, now)


def _deadline(text: str, now: datetime) -> str:
    if (deadline := _instant(text, now)) <= now:
        raise InputError("That time has passed.")
    return deadline.isoformat()


def _signal(text: str) -> dict[str, Any]:
    name, lead_seconds = parse_signal(text)
    if lead_seconds > MAX_LEAD_SECONDS:
        raise InputError(f"Its lead may be at most {MAX_LEAD_SECONDS:,} seconds.")
    return {"name": name, "lead_seconds": lead_seconds}


def _array(text: str) -> dict[str, Any]:
    indices, max_running = parse_array(text)
    return {"indices": indices, "max_running": max_running}


def _dependencies(text: str) -> list[dict[str, str]] | None:
    """One that cannot be kept is refused, since the job would otherwise run out of turn."""
    after = []
    for item in filter(None, text.split(",")):
        kind, *ids = item.split(":") if ":" in item or item == "singleton" else ("afterany", item)
        if kind not in _CONDITIONS or not all(re.fullmatch(r"[a-z0-9]+(_[0-9]+)?", task_id) for task_id in ids):
            raise InputError(
                f"{shown(item)} cannot be kept here. Write it like afterok:ID, with {', '.join(_CONDITIONS)}."
            )
        after += [{"task": task_id, "on": _CONDITIONS[kind]} for task_id in ids]
    return after or None


def _exports(text: str, wishes: Wishes) -> dict[str, str] | None:
    env = {}
    for name, has_value, value in (item.partition("=") for item in text.split(",")):
        if has_value or name in os.environ:
            env[name] = value if has_value else os.environ[name]
        elif name.upper() == "ALL":
            wishes.notes.append(
                "--export=ALL: your environment is not sent to other people's machines. Name what is needed."
            )
        elif name.upper() not in ("NONE", "NIL", ""):
            wishes.notes.append(f"--export: {name} is not set here.")
    return env or None


def _mail(text: str) -> list[str]:
    if unknown := next((kind for kind in text.upper().split(",") if kind not in _MAIL), None):
        raise InputError(f"{shown(unknown)} is not a kind of mail. Write it like BEGIN,END,FAIL.")
    return sorted({notice for kind in text.upper().split(",") for notice in _MAIL.get(kind, ())})


def _output(pattern: str, wishes: Wishes) -> dict[str, str]:
    if pattern in ("/dev/null", "none", ""):
        return {"output": ""}
    try:
        return {"output": clean_path(pattern)}
    except InputError:
        name = clean_path(PurePosixPath(pattern).name)
        wishes.notes.append(f"--output={pattern} is outside the task's folder, so the log comes back as {name}.")
        return {"output": name}
