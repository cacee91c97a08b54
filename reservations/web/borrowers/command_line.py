"""Writing a booking form as the command that would book the same in a terminal."""

import shlex
from collections.abc import Callable
from typing import Any

from gputide.core.units import spell_duration, spell_size
from gputide.templates.parameters import spell_value
from reservations.models import Task
from reservations.web.borrowers.booking_forms import BookingForm

# For each field of the body, this gives its option and the function that writes its value.
_OPTIONS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "template": ("--template", str),
    "name": ("--name", str),
    "min_gpu_memory_mib": ("--gpu-memory", spell_size),
    "gpu_share_mib": ("--gpu-share", spell_size),
    "cpus": ("--cpus", str),
    "memory_mib": ("--mem", spell_size),
    "host": ("--host", str),
    "time_seconds": ("--time", spell_duration),
    "not_before": ("--begin", str),
    "start_at": ("--at", str),
    "end_at": ("--until", str),
    "deadline": ("--deadline", str),
    "workload": ("--workload", str),
    "work_units": ("--work-units", spell_value),
    "image": ("--image", str),
    "setup": ("--setup", str),
    "team": ("--team", str),
}
_FLAGS = ("check", "network", "resume", "resumable", "standby")


def write_command(form: BookingForm, task: Task) -> str:
    """Return the command, or an empty string if no command books the same."""
    if form.earlier_task and not _can_write_rerun(form):
        return ""
    body = form.api_body()
    only_host = task.resources.only_host
    body["host"] = only_host.name if only_host else None
    if task.is_hold:
        words = ["gputide", "hold"]
    elif form.earlier_task:
        words = ["gputide", "rerun", form.earlier_task.pk]
        body["template"] = None  # A rerun keeps the earlier task's template.
    else:
        words = ["gputide", "run"]
    words += _gpu_option(form, body)
    words += _value_options(body)
    words += _flags(form, body)
    words += _arguments(form, body)
    return shlex.join(words)


def _can_write_rerun(form: BookingForm) -> bool:
    """`gputide rerun` cannot give a task other files, nor take a value away."""
    if "inputs" in form.changed_data or form.has_left_its_template:
        return False
    return all(form.cleaned_data[name] for name in form.changed_data)


def _gpu_option(form: BookingForm, body: dict[str, Any]) -> list[str]:
    if body["gpu_model"]:
        return ["--gpus", f"{body['gpu_model']}:{body['gpus']}"]
    differs_from_earlier = form.earlier_task is not None and "gpus" in form.changed_data
    if body["gpus"] != 1 or differs_from_earlier:
        return ["--gpus", str(body["gpus"])]
    return []


def _value_options(body: dict[str, Any]) -> list[str]:
    words = []
    for name, (option, spell) in _OPTIONS.items():
        if body.get(name):
            words += [option, spell(body[name])]
    for name, value in body.get("params", {}).items():
        if value is not None:
            words += ["--param", f"{name}={spell_value(value)}"]
    for name in body.get("datasets") or []:
        words += ["--data", name]
    return words


def _flags(form: BookingForm, body: dict[str, Any]) -> list[str]:
    flags = [f"--{name}" for name in _FLAGS if body.get(name)]
    if "right_size" in form.changed_data:
        flags.append("--right-size" if body["right_size"] else "--no-right-size")
    if body.get("pause") is False:
        flags.append("--no-pause")
    if body.get("command") and body["inputs"] and not body["install"]:
        flags.append("--no-install")
    return flags


def _arguments(form: BookingForm, body: dict[str, Any]) -> list[str]:
    """Return the task's command, or the names of a template's files."""
    if body.get("command"):
        return ["--", *body["command"]]
    if body.get("template"):
        return [str(file.get("name", "")) for file in form.cleaned_data["inputs"]]
    return []
