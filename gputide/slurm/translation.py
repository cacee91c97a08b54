"""Turning a batch script and sbatch's command line into the body of a task."""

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
from gputide.slurm.job_options import JobOptions
from gputide.slurm.options import Option
from gputide.slurm.resources import resource_fields
from gputide.slurm.script import Script

_CONDITION_BY_DEPENDENCY_TYPE = {
    "afterok": "completed",
    "afternotok": "failed",
    "afterany": "final",
    "after": "started",
}
_NOTICE_KINDS_BY_MAIL_TYPE = {
    "NONE": [],
    "BEGIN": ["started"],
    "END": ["finished", "failed"],
    "FAIL": ["failed"],
    "INVALID_DEPEND": ["failed"],
    "REQUEUE": ["moved"],
    "ALL": ["started", "finished", "failed", "moved"],
    "STAGE_OUT": [],
    "ARRAY_TASKS": [],
    "TIME_LIMIT": ["stopping"],
    "TIME_LIMIT_90": ["stopping"],
    "TIME_LIMIT_80": ["stopping"],
    "TIME_LIMIT_50": ["stopping"],
}
_ADVICE_BY_IGNORED_OPTION = {
    "partition": "choose GPUs with --gres=gpu:MODEL:N",
    "constraint": "choose GPUs with --gres=gpu:MODEL:N",
    "error": "errors go to the same log as output",
    "mail-user": "mail goes to your account's address",
    "time-min": "a task that saves its work can fill short gaps with --resumable",
}

# Slurm takes zero for no limit, and any negative number for thousands of years.
_NO_TIME_LIMIT = re.compile(r"unlimited|infinite|-[0-9]+|0+(-0*)?(:0+){0,2}", re.IGNORECASE)
# Slurm also reads a date as MMDD[YY] or MM.DD[.YY], with or without a time of day after it.
_COMPACT_DATE = re.compile(r"(?P<month>\d\d)\.?(?P<day>\d\d)(?:\.?(?P<year>\d\d))?(?P<time>(?:[T-]\d\d?:.*)?)")
_TASK_ID = re.compile(r"[a-z0-9]+(_[0-9]+)?")


@dataclass(frozen=True)
class Job:
    body: dict[str, Any]
    """The task's body for the API. It lacks only its inputs, which are the folder and the script."""
    script_path: str | None
    """Where in the task's folder the command expects the script. It is None for --wrap, which needs no file."""
    notes: list[str]
    """Sentences that tell the user where their job is treated differently than in Slurm."""
    account: str | None
    folder: str | None
    flags: set[str]
    """The given options that change only what sbatch itself does: parsable, quiet, test-only and wait."""


def translate(script: Script, command_line_options: Sequence[Option], arguments: Sequence[str], now: datetime) -> Job:
    """Translate a script, with the options and arguments of the command line, which override the script's own."""
    options = JobOptions([*script.directives, *command_line_options])
    if options.has("hold"):
        raise options.make_error("hold", "Tasks cannot be held back here. Use --begin or --dependency.")

    file_name = PurePosixPath(script.name).name
    if wrapped_command := options.get("wrap", str):
        script_path = None
        command = ["/bin/sh", "-c", wrapped_command]
    else:
        script_path = f".gputide/{file_name}"
        command = [*script.interpreter, script_path, *arguments]

    resources = resource_fields(options)
    log_file = options.get("output", partial(_parse_output, notes=options.notes)) or {}
    fields = {
        "command": command,
        "name": options.get("job-name", str) or file_name,
        **resources,
        "time_seconds": options.get("time", partial(_parse_time_limit, notes=options.notes)),
        "not_before": options.get("begin", partial(_parse_begin, now=now)),
        "deadline": options.get("deadline", partial(_parse_deadline, now=now)),
        "signal": options.get("signal", _parse_signal),
        "requeue": _should_requeue(options),
        "array": options.get("array", _parse_array),
        "after": options.get("dependency", _parse_dependencies),
        "env": options.get("export", partial(_parse_exports, notes=options.notes)),
        "notify": options.get("mail-type", _parse_mail_types),
        "slurm": resources["slurm"] | log_file,
    }
    account = options.get("account", str)
    folder = options.get("chdir", str)
    flags = {option.name for option in options.given_among("parsable", "quiet", "test-only", "wait")}
    # Every option that has a meaning here has been read by now.
    ignored_option_notes = [_describe_ignored_option(option) for option in options.unread()]
    return Job(
        body={name: value for name, value in fields.items() if value is not None},
        script_path=script_path,
        notes=[*script.notes, *options.notes, *ignored_option_notes],
        account=account,
        folder=folder,
        flags=flags,
    )


def _describe_ignored_option(option: Option) -> str:
    if advice := _ADVICE_BY_IGNORED_OPTION.get(option.name):
        return f"{option} has no meaning here: {advice}."
    return f"{option} has no meaning here."


def _should_requeue(options: JobOptions) -> bool | None:
    given = options.given_among("requeue", "no-requeue")
    if not given:
        return None
    return given[-1].name == "requeue"


def _parse_time_limit(text: str, notes: list[str]) -> int | None:
    if _NO_TIME_LIMIT.fullmatch(text):
        notes.append("Lent time always ends, so in place of no time limit, its time is predicted (auto).")
        return None
    return parse_duration(text)


def _parse_slurm_instant(text: str, now: datetime) -> datetime:
    if match := _COMPACT_DATE.fullmatch(text):
        date_parts = [part for part in match.group("month", "day", "year") if part]
        text = "/".join(date_parts) + match["time"]
    return parse_instant(text, now)


def _parse_begin(text: str, now: datetime) -> str:
    return _parse_slurm_instant(text, now).isoformat()


def _parse_deadline(text: str, now: datetime) -> str:
    deadline = _parse_slurm_instant(text, now)
    if deadline <= now:
        raise InputError("That time has passed.")
    return deadline.isoformat()


def _parse_signal(text: str) -> dict[str, Any]:
    name, lead_seconds = parse_signal(text)
    if lead_seconds > MAX_LEAD_SECONDS:
        raise InputError(f"Its lead may be at most {MAX_LEAD_SECONDS:,} seconds.")
    return {"name": name, "lead_seconds": lead_seconds}


def _parse_array(text: str) -> dict[str, Any]:
    indices, max_running = parse_array(text)
    return {"indices": indices, "max_running": max_running}


def _parse_dependencies(text: str) -> list[dict[str, str]] | None:
    """Read a list such as `afterok:1:2,afterany:3`."""
    dependencies = []
    for item in text.split(","):
        if item:
            dependencies += _parse_dependency(item)
    return dependencies or None


def _parse_dependency(item: str) -> list[dict[str, str]]:
    if ":" in item or item == "singleton":
        dependency_type, *task_ids = item.split(":")
    else:
        dependency_type = "afterany"
        task_ids = [item]
    condition = _CONDITION_BY_DEPENDENCY_TYPE.get(dependency_type)
    # A dependency that cannot be kept is refused rather than ignored, since the job would otherwise run out of turn.
    if condition is None or not all(_TASK_ID.fullmatch(task_id) for task_id in task_ids):
        known_types = ", ".join(_CONDITION_BY_DEPENDENCY_TYPE)
        raise InputError(f"{shown(item)} cannot be kept here. Write it like afterok:ID, with {known_types}.")
    return [{"task": task_id, "on": condition} for task_id in task_ids]


def _parse_exports(text: str, notes: list[str]) -> dict[str, str] | None:
    variables = {}
    for item in text.split(","):
        name, has_value, value = item.partition("=")
        if has_value:
            variables[name] = value
        elif name in os.environ:
            variables[name] = os.environ[name]
        elif name.upper() == "ALL":
            notes.append("--export=ALL: your environment is not sent to other people's machines. Name what is needed.")
        elif name.upper() not in ("NONE", "NIL", ""):
            notes.append(f"--export: {name} is not set here.")
    return variables or None


def _parse_mail_types(text: str) -> list[str]:
    """Return the kinds of notice that match a list such as `BEGIN,END`."""
    notice_kinds: set[str] = set()
    for mail_type in text.upper().split(","):
        if mail_type in _NOTICE_KINDS_BY_MAIL_TYPE:
            notice_kinds.update(_NOTICE_KINDS_BY_MAIL_TYPE[mail_type])
        elif mail_type:
            raise InputError(f"{shown(mail_type)} is not a kind of mail. Write it like BEGIN,END,FAIL.")
    return sorted(notice_kinds)


def _parse_output(pattern: str, notes: list[str]) -> dict[str, str]:
    """Return the body's `slurm` field, which names the file in which the log comes back."""
    if pattern in ("/dev/null", "none", ""):
        return {"output": ""}
    try:
        return {"output": clean_path(pattern)}
    except InputError:
        file_name = clean_path(PurePosixPath(pattern).name)
        notes.append(f"--output={pattern} is outside the task's folder, so the log comes back as {file_name}.")
        return {"output": file_name}
