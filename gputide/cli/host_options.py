"""The options with which an owner sets up a host, which several `gputide agent` commands take."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import click
from platformdirs import user_state_path

from gputide.cli.terminal import ADDRESS, DURATION, SIZE, Parsed
from gputide.core import host_patterns
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.instants import parse_zone

_EXISTING_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
_DEFAULT_SERVICE_STATE_DIR = Path("/var/lib/gputide-agent")


def find_service_state_dir() -> Path:
    from gputide.agent.setup import unit_file

    return Path(unit_file.read_option("--state-dir") or _DEFAULT_SERVICE_STATE_DIR)


def _default_state_dir() -> Path:
    service_state_dir = find_service_state_dir()
    if service_state_dir.exists() and os.geteuid() == 0:
        return service_state_dir
    return user_state_path("gputide") / "agent"


def _parse_torch_build(text: str) -> str:
    if not re.fullmatch(r"auto|index|cpu|cu\d{2,3}", text):
        raise InputError(f"{shown(text)} is not a build of PyTorch. Write auto, index, or one such as cu126.")
    return text


def _parse_hosts(text: str) -> str:
    patterns = host_patterns.parse_list(text)
    if not patterns:
        raise InputError("Name at least one host.")
    return ",".join(patterns)


def _parse_channels(text: str) -> str:
    names = text.replace(",", " ").split()
    for name in names:
        if not re.fullmatch(r"\w[\w-]{0,99}", name, re.ASCII):
            raise InputError(f"{shown(name)} is not the name of a channel, such as conda-forge.")
    return ",".join(names)


state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=_default_state_dir,
    help="Holds the host's secret, its tasks' folders and its caches.",
)
_HOST_OPTIONS = [
    click.option("--server", type=ADDRESS, help="The server's address. Needed to join."),
    click.option("--token", envvar="GPUTIDE_JOIN_TOKEN", help="The host's join token. Needed once."),
    state_dir_option,
    click.option("--simulate-gpus", metavar="CARDS", help="Fake the cards, such as '2xRTX 4090'. Tasks are real."),
    click.option("--gpus", metavar="LIST", help="Never lend other cards than these, by index or UUID."),
    click.option("--hours", metavar="HOURS", help="Never lend outside these, such as 'Mon-Fri 19:00-08:00; Sat-Sun'."),
    click.option("--tz", "zone", type=Parsed("zone", parse_zone), help="Of --hours. [default: this machine's]"),
    click.option(
        "--yield-after", "yield_after_seconds", type=DURATION, help="Stop a task this long after you use its GPU."
    ),
    click.option(
        "--share", "shared_folders", type=_EXISTING_FOLDER, multiple=True, help="Every task may read this folder."
    ),
    click.option("--allow-network", is_flag=True, help="Tasks that ask get a network, which includes your LAN."),
    click.option(
        "--allow-hosts",
        type=Parsed("list", _parse_hosts),
        multiple=True,
        help="Tasks reach only these, such as 'git.example.org,*.example.com'.",
    ),
    click.option("--packages/--no-packages", default=True, help="Install tasks' dependencies. [default: packages]"),
    click.option(
        "--package-index",
        metavar="URL",
        envvar="GPUTIDE_PACKAGE_INDEX",
        help="Install them from here. [default: uv's own]",
    ),
    click.option(
        "--torch-build",
        type=Parsed("build", _parse_torch_build),
        default="auto",
        help="What a plain `torch` gets: auto suits the cards, index is the index's own, or name one: cu126, cpu.",
    ),
    click.option(
        "--conda-channels",
        type=Parsed("list", _parse_channels),
        help="Conda packages may come from these. [default: conda-forge,pytorch,nvidia,bioconda]",
    ),
    click.option(
        "--cache", "cache_mib", type=SIZE, default="50G", help="For environments, models and files. [default: 50G]"
    ),
    click.option("--task-disk", "task_disk_mib", type=SIZE, help="Stop a task whose files grow past this."),
    click.option(
        "--keep-paused",
        "keep_paused_mib",
        type=SIZE,
        help="Memory in which tasks wait, paused, for their next lent time.",
    ),
    click.option("--containers", type=click.Choice(["podman", "docker"]), help="Run tasks' images with this."),
    click.option("--registry", "registries", metavar="HOST", multiple=True, help="Images may come from here."),
    click.option("--allow-checks", is_flag=True, help="Run one-minute trials with no GPU, outside lent time too."),
    click.option("--end-holds", is_flag=True, help="When a hold is over, end its holder's processes on its GPUs."),
    click.option(
        "--sessions/--no-sessions", default=True, help="Borrowers may get into their tasks. [default: sessions]"
    ),
    click.option("--task-user", default="nobody", show_default=True, help="Whom tasks run as, if the agent is root."),
    click.option("--unconfined", is_flag=True, help="No sandbox: tasks can read and reach whatever this user can."),
]


def host_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_HOST_OPTIONS):
        command = option(command)
    return command


def require_state_dir(state_dir: Path) -> Path:
    """Return the full path of a state folder, or raise if no agent has used it."""
    from gputide.agent.state import state_files

    state_dir = state_dir.expanduser().resolve()
    if (state_dir / state_files.IDENTITY_FILE_NAME).exists():
        return state_dir
    if os.geteuid() != 0 and find_service_state_dir().exists():
        raise GputideError("The installed agent is root's, so run this with sudo.")
    raise GputideError(f"{state_dir} is not an agent's state folder. Name it with --state-dir.")
