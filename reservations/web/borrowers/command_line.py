"""A booking as one would type it in a terminal."""

import shlex
from collections.abc import Callable
from typing import Any

from gputide.core.units import spell_duration, spell_size
from reservations.models import Task
from reservations.web.borrowers.booking_forms import BookingForm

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
    "deadline": ("--deadline", str),
    "workload": ("--workload", str),
    "work_units": ("--work-units", lambda units: str(units).removesuffix(".0")),
    "image": ("--image", str),
    "setup": ("--setup", str),
    "team": ("--team", str),
}


def of(form: BookingForm, task: Task) -> str:
    """Empty where `gputide rerun` has no way to say it: with other files, or with something taken away."""
    if form.earlier and any(name == "inputs" or not form.cleaned_data[name] for name in form.changed_data):
        return ""
    body: dict[str, Any] = form.body() | {"host": task.resources.only_host and task.resources.only_host.name}
    words = ["gputide", "hold" if task.is_hold else "run"]
    if form.earlier and not task.is_hold:
        words, body["template"] = ["gputide", "rerun", form.earlier.pk], None
    if body["gpu_model"] or body["gpus"] > 1 or (form.earlier and "gpus" in form.changed_data):
        words += ["--gpus", ":".join(filter(None, [body["gpu_model"], str(body["gpus"])]))]
    for name, (option, spell) in _OPTIONS.items():
        words += [option, spell(body[name])] if body.get(name) else []
    for name, value in body.get("params", {}).items():
        spelled = str(value).lower() if isinstance(value, bool) else value
        words += [] if value is None else ["--param", f"{name}={spelled}"]
    words += [word for name in body.get("datasets") or () for word in ("--data", name)]
    words += [f"--{name}" for name in ("network", "resumable", "standby") if body.get(name)]
    if "right_size" in form.changed_data:
        words.append("--right-size" if body["right_size"] else "--no-right-size")
    if body.get("command"):
        words += [*["--no-install"] * (bool(body["inputs"]) and not body["install"]), "--", *body["command"]]
    elif body.get("template"):
        words += [str(item.get("name", "")) for item in form.cleaned_data["inputs"]]
    return shlex.join(words)
