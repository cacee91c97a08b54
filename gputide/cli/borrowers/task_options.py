"""The options that describe a task, and the API's body that they make."""

import math
import os
import shlex
from collections.abc import Callable

import click
from click.core import ParameterSource

from gputide.cli import terminal
from gputide.cli.terminal import DURATION, INSTANT, SIZE, Parsed
from gputide.client import Json
from gputide.core.array_indices import parse_array
from gputide.core.errors import InputError, shown
from gputide.core.gpus import parse_gpus
from gputide.core.signals import parse_signal
from gputide.core.units import parse_duration, parse_size

_LEAST_SHARE_MIB = 100
_SHORT_SECRET = 6
_CONDITIONS = ("completed", "failed", "final", "started")


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise InputError(f"{shown(name)} is not set here. Write it as NAME=VALUE.")
    return name, value if has_value else os.environ[name]


def _secret(text: str) -> tuple[str, str]:
    """Its errors do not quote it, since a slip puts the value where the name should be."""
    try:
        name, value = _variable(text)
    except InputError:
        raise InputError("No variable of that name is set here. Give its name, without a $.") from None
    if 0 < len(value) < _SHORT_SECRET:
        terminal.say(f"The secret {name} is short, so much else in the log may be masked with it.")
    return name, value


def _param(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise InputError(f"{shown(text)} has no value. Write it as NAME=VALUE.")
    return name, value


def _number_or_label(text: str) -> float | str:
    try:
        return _number(text)
    except InputError:
        return text


def _number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise InputError(f"{shown(text)} is not a number.")


def _share(text: str) -> int:
    if (mib := parse_size(text)) < _LEAST_SHARE_MIB:
        raise InputError(f"{shown(text)} means {mib} MiB of GPU memory, in which nothing runs. Write it like 6G.")
    return mib


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError(f"{shown(text)} has a quotation mark that is not closed.") from None


def _signal(text: str) -> Json:
    name, lead_seconds = parse_signal(text)
    return {"name": name, "lead_seconds": lead_seconds}


def _grace(text: str) -> int:
    return 0 if text.strip() in ("0", "0s") else parse_duration(text)


def _array(text: str) -> Json:
    indices, max_running = parse_array(text)
    return {"indices": indices, "max_running": max_running}


def _after(text: str) -> Json:
    task, _, condition = text.partition(":")
    if not task or (condition and condition not in _CONDITIONS):
        raise InputError(f"Write it as ID or ID:WHEN, where WHEN is one of {', '.join(_CONDITIONS)}.")
    return {"task": task, "on": condition or "completed"}


SECRET = Parsed("name[=value]", _secret)
GPUS = Parsed("[model:]n", parse_gpus)
_OPTIONS = [
    click.option("-J", "--name", help="A name for the task."),
    click.option("-G", "--gpus", type=GPUS, default="1", help="Such as 2 or A100:2."),
    click.option("--gpu-memory", "min_gpu_memory_mib", type=SIZE, help="Only cards with at least this much."),
    click.option(
        "--gpu-share",
        "gpu_share_mib",
        type=Parsed("size", _share),
        help="Only this much of one card, shared with others.",
    ),
    click.option("-c", "--cpus", type=int, help="[default: 1]"),
    click.option("--mem", "memory_mib", type=SIZE, help="Memory. [default: the GPUs' share of the host's]"),
    click.option(
        "--right-size/--no-right-size", default=None, help="Take fewer CPUs or less memory, where that is as fast."
    ),
    click.option("--host", help="Only this host."),
    click.option("-t", "--time", "time_seconds", type=DURATION, help="Book exactly this long, such as 2h30m or 90."),
    click.option(
        "--max-time", "max_time_seconds", type=DURATION, help="Book the predicted time, but no more than this."
    ),
    click.option("--risk", type=terminal.RISK, help="Of outlasting the predicted time. [default: 0.01]"),
    click.option("--workload", help="Runs of one workload predict each other. [default: this program and script]"),
    click.option("--variant", help="Which model or version of the workload."),
    click.option("--work-units", type=Parsed("number", _number), help="What run time grows with: steps, frames."),
    click.option(
        "--param",
        "params",
        type=Parsed("name=value", _param),
        multiple=True,
        help="A template's, or one that affects run time.",
    ),
    click.option("--begin", "not_before", type=INSTANT, help="Not before this time, such as 7pm or tomorrow 08:00."),
    click.option("--at", "start_at", type=INSTANT, help="Exactly at this time."),
    click.option("--deadline", type=INSTANT, help="Done by this time."),
    click.option("--standby", is_flag=True, help="Run only in idle time, with no promise and no quota, and give way."),
    click.option(
        "--grace", "grace_seconds", type=Parsed("duration", _grace), help="SIGTERM to SIGKILL. [default: 30s]"
    ),
    click.option("--requeue/--no-requeue", default=True, help="Start again if it is interrupted. [default: requeue]"),
    click.option("--resumable", is_flag=True, help="It goes on from its own saved files, so it may run in pieces."),
    click.option("--resume-args", type=Parsed("arguments", _words), help="Added to the command when it is resumed."),
    click.option("--signal", type=Parsed("name[@lead]", _signal), help="A warning before each stop, such as USR1@120."),
    click.option("--network", is_flag=True, help="The task needs a network."),
    click.option(
        "--install/--no-install", default=True, help="Its requirements.txt or pyproject.toml. [default: install]"
    ),
    click.option("--setup", metavar="COMMAND", help="A shell command to run on the host, before the reservation."),
    click.option("--image", help="Run in this container image, named with its registry."),
    click.option("--check", is_flag=True, help="Only try it: for one minute, now, on whatever is free."),
    click.option("-e", "--env", type=Parsed("name[=value]", _variable), multiple=True, help="Set a variable."),
    click.option(
        "--secret", "secrets", type=SECRET, multiple=True, help="The same, but never shown, and masked in the log."
    ),
    click.option("--data", "datasets", metavar="NAME", multiple=True, help="A data set, read-only in /data/NAME."),
    click.option(
        "--array", type=Parsed("indices", _array), help="A task for each index, such as 0-9, or 0-99%4 for 4 at once."
    ),
    click.option(
        "--after",
        type=Parsed("id[:when]", _after),
        multiple=True,
        help="Once that task has completed (or failed, final, started), with its files.",
    ),
    click.option("--team", help="Whose quota it counts in. [default: your first]"),
]


def task_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def body_of(options: Json, *, only_given: bool = False, of_template: bool = False) -> Json:
    """A template has its own defaults, and knows the types of its parameters."""
    for first, second, flags in (
        ("time_seconds", "max_time_seconds", "--time or --max-time"),
        ("time_seconds", "risk", "--time or --risk"),
        ("start_at", "not_before", "--at or --begin"),
    ):
        if options[first] is not None and options[second] is not None:
            raise click.UsageError(f"Give {flags}, not both.")
    model, count = options["gpus"]
    params = {name: text if of_template else _number_or_label(text) for name, text in options["params"]}
    body = options | {"gpus": count, "env": dict(options["env"]), "secrets": dict(options["secrets"]), "params": params}
    if only_given or of_template:
        source = click.get_current_context().get_parameter_source
        body = {name: value for name, value in body.items() if source(name) is not ParameterSource.DEFAULT}
    return {name: value for name, value in (body | {"gpu_model": model}).items() if value not in (None, "", {}, ())}
