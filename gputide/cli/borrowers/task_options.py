"""The options that describe a task, and the API body that is built from them."""

import math
import os
import shlex
from collections.abc import Callable
from datetime import datetime

import click
from click.core import ParameterSource

from gputide.cli import terminal
from gputide.cli.borrowers.project_text import environment_options
from gputide.cli.terminal import DURATION, INSTANT, SIZE, Parsed
from gputide.client import Json
from gputide.core.array_indices import parse_array
from gputide.core.errors import InputError, shown
from gputide.core.gpus import parse_gpus
from gputide.core.instants import parse_end
from gputide.core.signals import parse_signal
from gputide.core.units import parse_duration, parse_size

_MIN_GPU_SHARE_MIB = 100
# A secret that is shorter than this is likely to occur in the log by chance.
_MIN_DISTINCT_SECRET_CHARACTERS = 6
_DEPENDENCY_CONDITIONS = ("completed", "failed", "final", "started")
# Each entry has two options that exclude each other, and their flags for the error message.
_CONFLICTING_OPTIONS = (
    ("time_seconds", "max_time_seconds", "--time or --max-time"),
    ("time_seconds", "risk", "--time or --risk"),
    ("time_seconds", "end_at", "--time or --until"),
    ("start_at", "not_before", "--at or --begin"),
)
_EMPTY_VALUES: tuple[object, ...] = (None, "", {}, ())


def _parse_variable(text: str) -> tuple[str, str]:
    """Read NAME=VALUE, or a NAME whose value comes from the environment."""
    name, has_value, value = text.partition("=")
    if has_value:
        return name, value
    if name not in os.environ:
        raise InputError(f"{shown(name)} is not set here. Write it as NAME=VALUE.")
    return name, os.environ[name]


def _parse_secret(text: str) -> tuple[str, str]:
    try:
        name, value = _parse_variable(text)
    except InputError:
        # This does not quote the text, since `--secret $KEY` puts the secret where its name should be.
        raise InputError("No variable of that name is set here. Give its name, without a $.") from None
    if 0 < len(value) < _MIN_DISTINCT_SECRET_CHARACTERS:
        terminal.say(f"The secret {name} is short, so much else in the log may be masked with it.")
    return name, value


def _parse_param(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise InputError(f"{shown(text)} has no value. Write it as NAME=VALUE.")
    return name, value


def _parse_number_or_label(text: str) -> float | str:
    try:
        return _parse_number(text)
    except InputError:
        return text


def _parse_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{shown(text)} is not a number.")
    return number


def _parse_gpu_share(text: str) -> int:
    share_mib = parse_size(text)
    if share_mib < _MIN_GPU_SHARE_MIB:
        raise InputError(f"{shown(text)} means {share_mib} MiB of GPU memory, in which nothing runs. Write it like 6G.")
    return share_mib


def _parse_arguments(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError(f"{shown(text)} has a quotation mark that is not closed.") from None


def _parse_signal(text: str) -> Json:
    name, lead_seconds = parse_signal(text)
    return {"name": name, "lead_seconds": lead_seconds}


def _parse_grace(text: str) -> int:
    """Read a duration that, unlike all others, may be zero."""
    return 0 if text.strip() in ("0", "0s") else parse_duration(text)


def _parse_array(text: str) -> Json:
    indices, max_running = parse_array(text)
    return {"indices": indices, "max_running": max_running}


def _parse_dependency(text: str) -> Json:
    task_id, _, condition = text.partition(":")
    condition = condition or "completed"
    if not task_id or condition not in _DEPENDENCY_CONDITIONS:
        raise InputError(f"Write it as ID or ID:WHEN, where WHEN is one of {', '.join(_DEPENDENCY_CONDITIONS)}.")
    return {"task": task_id, "on": condition}


SECRET = Parsed("name[=value]", _parse_secret)
GPUS = Parsed("[model:]n", parse_gpus)

data_option = click.option(
    "--data",
    "datasets",
    metavar="NAME[:PATH]",
    multiple=True,
    help="A data set, read-only in /data/NAME, and at PATH in the folder.",
)
include_option = click.option(
    "--include", multiple=True, metavar="PATTERN", help="Send this although ignore rules leave it out."
)
until_option = click.option(
    "--until", "end_at", metavar="TIME", help="With --at, in place of --time: when its GPUs are free again."
)
pause_option = click.option(
    "--pause/--no-pause", default=None, help="Where a host can, pause it in place of a stop. [default: pause]"
)
detach_option = click.option("-d", "--detach", is_flag=True, help="Book it, print its id, and return.")

_TASK_OPTIONS: list[Callable[[Callable[..., None]], Callable[..., None]]] = [
    click.option("-J", "--name", help="A name for the task."),
    click.option("-G", "--gpus", type=GPUS, default="1", help="Such as 2 or A100:2. With 0, it gets only CPUs."),
    click.option("--gpu-memory", "min_gpu_memory_mib", type=SIZE, help="Only cards with at least this much."),
    click.option(
        "--gpu-share",
        "gpu_share_mib",
        type=Parsed("size", _parse_gpu_share),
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
    click.option("--workload", help="Runs of one workload predict each other. [default: this folder and script]"),
    click.option("--variant", help="Which model or version of the workload."),
    click.option("--work-units", type=Parsed("number", _parse_number), help="What run time grows with: steps, frames."),
    click.option(
        "--param",
        "params",
        type=Parsed("name=value", _parse_param),
        multiple=True,
        help="A template's, or one that affects run time.",
    ),
    click.option("--begin", "not_before", type=INSTANT, help="Not before this time, such as 7pm or tomorrow 08:00."),
    click.option("--at", "start_at", type=INSTANT, help="Exactly at this time."),
    until_option,
    click.option("--deadline", type=INSTANT, help="Done by this time."),
    click.option("--standby", is_flag=True, help="Run only in idle time, with no promise and no quota, and give way."),
    click.option(
        "--grace", "grace_seconds", type=Parsed("duration", _parse_grace), help="SIGTERM to SIGKILL. [default: 30s]"
    ),
    click.option("--network", is_flag=True, help="The task needs a network."),
    environment_options,
    click.option("--setup", metavar="COMMAND", help="A shell command to run on the host, before the reservation."),
    click.option("--image", help="Run in this container image, named with its registry."),
    click.option("-e", "--env", type=Parsed("name[=value]", _parse_variable), multiple=True, help="Set a variable."),
    click.option(
        "--secret", "secrets", type=SECRET, multiple=True, help="The same, but never shown, and masked in the log."
    ),
    data_option,
    click.option(
        "--after",
        type=Parsed("id[:when]", _parse_dependency),
        multiple=True,
        help="Once that task has completed (or failed, final, started), with its files.",
    ),
    click.option("--team", help="Whose quota it counts in. [default: your first]"),
]
_UNATTENDED_OPTIONS = [
    click.option("--requeue/--no-requeue", default=True, help="Start again if it is interrupted. [default: requeue]"),
    pause_option,
    click.option("--resumable", is_flag=True, help="It goes on from its own saved files, so it may run in pieces."),
    click.option(
        "--resume-args", type=Parsed("arguments", _parse_arguments), help="Added to the command when it is resumed."
    ),
    click.option(
        "--signal", type=Parsed("name[@lead]", _parse_signal), help="A warning before each stop, such as USR1@120."
    ),
    click.option("--check", is_flag=True, help="Only try it: for one minute, now. That also measures its run time."),
    click.option("--check-time", "check_seconds", type=DURATION, help="A check of another length, such as 5m."),
    click.option(
        "--array",
        type=Parsed("indices", _parse_array),
        help="A task for each index, such as 0-9, or 0-99%4 for 4 at once.",
    ),
]


def task_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add all the options that describe a task to a command."""
    for option in reversed(_UNATTENDED_OPTIONS):
        command = option(command)
    return interactive_task_options(command)


def interactive_task_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add only those that make sense for a task that someone works in."""
    for option in reversed(_TASK_OPTIONS):
        command = option(command)
    return command


def body_of(options: Json, *, only_given: bool = False, is_template: bool = False) -> Json:
    """Build a task's body for the API from the values of its options.

    With `only_given`, options that the person did not type are left out. They are also left out for a template, which
    has its own defaults.
    """
    for first, second, flags in _CONFLICTING_OPTIONS:
        if options[first] is not None and options[second] is not None:
            raise click.UsageError(f"Give {flags}, not both.")

    gpu_model, gpu_count = options["gpus"]
    body = dict(options)
    body["gpus"] = gpu_count
    body["end_at"] = read_end(options)
    body["env"] = dict(options["env"])
    body["secrets"] = dict(options["secrets"])
    if is_template:
        # A template knows the types of its parameters, so they are sent as text.
        body["params"] = dict(options["params"])
    else:
        body["params"] = {name: _parse_number_or_label(text) for name, text in options["params"]}
    if only_given or is_template:
        body = {name: value for name, value in body.items() if _was_given(name)}
    body["gpu_model"] = gpu_model
    if options.get("check_seconds"):
        body["check"] = True
    return {name: value for name, value in body.items() if value not in _EMPTY_VALUES}


def read_end(options: Json) -> str | None:
    """Read --until, in which a time of day means the first one after --at."""
    if options["end_at"] is None:
        return None
    if options["start_at"] is None:
        raise click.UsageError("--until goes with --at. Otherwise give --time, or --deadline.")
    return parse_end(options["end_at"], datetime.fromisoformat(options["start_at"]), terminal.now()).isoformat()


def _was_given(option_name: str) -> bool:
    return click.get_current_context().get_parameter_source(option_name) is not ParameterSource.DEFAULT
