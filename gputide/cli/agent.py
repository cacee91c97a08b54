"""`gputide agent`. Each command imports the agent only when it runs, since that needs a Unix."""

import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource
from platformdirs import user_state_path

from gputide.cli import terminal
from gputide.cli.terminal import ADDRESS, DURATION, INSTANT, SIZE, Parsed, say, when
from gputide.core.agent_version import agent_version
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.instants import parse_zone
from gputide.core.protocol import Finding
from gputide.core.units import counted

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
SERVICE_STATE_DIR = Path("/var/lib/gputide-agent")


def _service_state_dir() -> Path:
    from gputide.agent.setup import unit_file

    return Path(unit_file.option("--state-dir") or SERVICE_STATE_DIR)


def _default_state_dir() -> Path:
    installed = _service_state_dir()
    return installed if installed.exists() and os.geteuid() == 0 else user_state_path("gputide") / "agent"


def _parse_torch_build(text: str) -> str:
    if not re.fullmatch(r"auto|index|cpu|cu\d{2,3}", text):
        raise InputError(f"{shown(text)} is not a build of PyTorch. Write auto, index, or one such as cu126.")
    return text


state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=_default_state_dir,
    help="Holds the host's secret, its tasks' folders and its caches.",
)
_OPTIONS = [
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
    click.option("--share", "shared_folders", type=_FOLDER, multiple=True, help="Every task may read this folder."),
    click.option("--allow-network", is_flag=True, help="Tasks that ask get a network, which includes your LAN."),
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
        "--cache", "cache_mib", type=SIZE, default="50G", help="For environments, models and data sets. [default: 50G]"
    ),
    click.option("--task-disk", "task_disk_mib", type=SIZE, help="Stop a task whose files grow past this."),
    click.option("--containers", type=click.Choice(["podman", "docker"]), help="Run tasks' images with this."),
    click.option("--registry", "registries", metavar="HOST", multiple=True, help="Images may come from here."),
    click.option("--allow-checks", is_flag=True, help="Run one-minute trials with no GPU, outside lent time too."),
    click.option("--end-holds", is_flag=True, help="When a hold is over, end its holder's processes on its GPUs."),
    click.option("--task-user", default="nobody", show_default=True, help="Whom tasks run as, if the agent is root."),
    click.option("--unconfined", is_flag=True, help="No sandbox: tasks can read and reach whatever this user can."),
]


def host_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.group()
def agent() -> None:
    """Serve a host: run its tasks and report its GPUs.

    \b
    Example:
      gputide agent run --server https://gpus.example.org --token JOIN_TOKEN
    """


@agent.command()
@host_options
def run(**options: Any) -> None:
    """Join a server once, then serve this host.

    Stopping the agent leaves running tasks alone. They still end on time, and the next agent reports them.

    \b
    Example:
      gputide agent run --server https://gpus.example.org --token JOIN_TOKEN --state-dir ~/.gputide-agent
    """
    from gputide.agent.setup import diagnostics, startup

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gputide").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    given = startup.Options(**options)
    startup.run(given, lambda: diagnostics.run(given))


@agent.command()
@host_options
@click.option("--full", is_flag=True, help="Test more, with no server or network, and describe the system too.")
@terminal.json_option
@click.pass_context
def check(ctx: click.Context, /, full: bool, as_json: bool, **options: Any) -> None:
    """Test this host, and CUDA on its idle cards.

    It takes the options that `run` would get. Under sudo, the installed service's options are the defaults.
    It exits with 1 if something is wrong.

    \b
    Example:
      sudo gputide agent check --full
    """
    from gputide.agent.setup import diagnostics, startup

    options, _ = _with_service_options(ctx, options)
    findings = list(diagnostics.run(startup.Options(**options), full=full))
    if as_json:
        terminal.print_json(msgspec.to_builtins(findings))
    else:
        _print(findings)
    sys.exit(not all(finding.ok for finding in findings))


def _given_options(ctx: click.Context, options: dict[str, Any]) -> set[str]:
    return {name for name in options if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}


def _with_service_options(ctx: click.Context, options: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Fill in those of the installed service, if this is its state folder. Also return the names that are set."""
    from gputide.agent.setup import unit_file

    given = _given_options(ctx, options)
    if os.geteuid() != 0 or unit_file.option("--state-dir") != str(options["state_dir"]):
        return options, given
    os.environ.update(unit_file.variables())
    service = run.make_context("run", unit_file.arguments())
    return service.params | {name: options[name] for name in given}, given | _given_options(service, options)


def _print(findings: list[Finding]) -> None:
    terminal.print_table(None, [(_verdict(finding), finding.subject, finding.detail) for finding in findings])


def _verdict(finding: Finding) -> str:
    if finding.unknown:
        return "unknown"
    return "ok" if finding.ok else "FAILED"


@agent.command()
@host_options
@click.option("--keep-options", is_flag=True, help="Keep the installed service's options, where no others are given.")
@terminal.yes_option
@click.pass_context
def install(ctx: click.Context, /, keep_options: bool, yes: bool, **options: Any) -> None:
    """Test this host, join, and run the agent as a systemd service with these options.

    Run it again to change them.

    \b
    Example:
      sudo gputide agent install --server https://gpus.example.org --token JOIN_TOKEN --allow-network
    """
    from gputide.agent.environment import sandbox_setup
    from gputide.agent.setup import diagnostics, startup, systemd, unit_file

    systemd.require_root()
    given = _given_options(ctx, options)
    options["state_dir"] = options["state_dir"].expanduser().resolve() if "state_dir" in given else _service_state_dir()
    if keep_options:
        options, given = _with_service_options(ctx, options)
    if "task_user" not in given:
        options["task_user"] = sandbox_setup.TASK_USER
    chosen = startup.Options(**options)

    startup.require_good_options(chosen)
    if not chosen.unconfined:
        sandbox_setup.require_parts(chosen.task_user)
    _require_a_pass(list(diagnostics.of_the_host(chosen)))
    terminal.confirm(f"This will {'; '.join(systemd.plan(chosen))}. Go on?", yes=yes)
    with systemd.prepared_sandbox(chosen):
        _require_a_pass(list(diagnostics.of_tasks(chosen)))
        startup.join(chosen)

    # The token is spent, and the index's address may hold a password, so neither goes on the unit's command line.
    kept = given - {"token", "package_index"} | {"state_dir", "task_user"}
    params = [param for param in ctx.command.params if param.name in kept]
    # Click lists its parameters in one fixed order, so the same options always give the same unit.
    arguments = [word for param in params for word in _spelled(param, options[str(param.name)])]
    if systemd.start(chosen, arguments):
        say("The agent is running. `journalctl -u gputide-agent` has its log.")
    else:
        say(f"systemd is not running here, so the agent was not started. Its command is in {unit_file.PATH}.")


def _require_a_pass(findings: list[Finding]) -> None:
    from gputide.agent.setup import diagnostics

    _print(findings)
    if any(map(diagnostics.stops_an_installation, findings)):
        raise GputideError("The self-test failed, so the service was not set up. Mend that, and run this again.")


def _spelled(param: click.Parameter, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [(param.opts if value else param.secondary_opts)[-1]]
    unit = "s" if param.type is DURATION else ""
    return [f"{param.opts[-1]}={item}{unit}" for item in (value if param.multiple else [value])]


@agent.command()
@state_dir_option
def upgrade(state_dir: Path) -> None:
    """Take the server's current agent.

    Running tasks go on. A service keeps its options and is restarted. An agent that you run by hand, you restart.

    \b
    Example:
      sudo gputide agent upgrade
    """
    from gputide.agent.setup.upgrade import Upgrade

    upgrade = Upgrade(_joined_state_dir(state_dir))
    if upgrade.served.version == agent_version():
        say(f"This is the server's agent already, {agent_version()}.")
        return
    upgrade.run()
    next_step = "" if upgrade.is_of_the_service else " Restart the agent to use it, which stops no task."
    say(f"Upgraded from {agent_version()} to {upgrade.served.version}.{next_step}")


def _joined_state_dir(state_dir: Path) -> Path:
    state_dir = state_dir.expanduser().resolve()
    if (state_dir / "identity.json").exists():
        return state_dir
    if os.geteuid() != 0 and _service_state_dir().exists():
        raise GputideError("The installed agent is root's, so run this with sudo.")
    raise GputideError(f"{state_dir} is not an agent's state folder. Name it with --state-dir.")


@agent.command()
@click.argument("gpu")
@state_dir_option
@click.option("--undo", is_flag=True, help="Let the test decide again.")
def overrule(gpu: str, state_dir: Path, undo: bool) -> None:
    """Lend a GPU whatever the CUDA test says of it. Name it by its index or its UUID.

    \b
    Example:
      sudo gputide agent overrule 0
    """
    from gputide.agent.gpus.cuda_results import CudaResults
    from gputide.agent.gpus.sampler import Sampler

    results = CudaResults(_joined_state_dir(state_dir))
    with closing(Sampler()) as sampler:
        cards = sampler.read(patient=True)
    card = next((card for card in cards if gpu in (str(card.index), card.uuid)), None)
    if card is None:
        raise InputError(f"This host has no GPU {shown(gpu)}. `nvidia-smi -L` lists its cards.")
    if undo:
        results.undo_overruling(card)
        say(f"The CUDA test decides again whether GPU {card.index} is lent.")
    else:
        results.overrule(card)
        say(f"GPU {card.index} is lent whatever the CUDA test says, until --undo.")


@agent.command()
@state_dir_option
@terminal.yes_option
def uninstall(state_dir: Path, yes: bool) -> None:
    """End this host's tasks, and remove the service, its user, its state and the installed agent.

    \b
    Example:
      sudo gputide agent uninstall
    """
    from gputide.agent.setup import systemd

    systemd.require_root()
    terminal.confirm(f"End all tasks, and delete the agent with {state_dir}?", yes=yes)
    systemd.uninstall(state_dir.expanduser().resolve())
    say("Removed. `gputide remove-host` takes the host off the server too.")


@agent.command()
@state_dir_option
@click.option("--mode", type=click.Choice(["drain", "notice", "now"]), default="now", show_default=True)
@click.option("--notice", "notice_seconds", type=DURATION, help="Stop tasks after this long. [default: 5m]")
@click.option("--until", type=INSTANT, help="[default: until --undo]")
@click.option("--undo", is_flag=True, help="Lend the host again.")
def reclaim(state_dir: Path, mode: str, notice_seconds: int | None, until: str | None, undo: bool) -> None:
    """Take this host back, from the host itself. It needs no server, and no running agent.

    \b
    Example:
      gputide agent reclaim --notice 10m --until "tomorrow 19:00"
    """
    from gputide.agent.state import owner_policy

    state_dir = _joined_state_dir(state_dir)
    mode = "notice" if notice_seconds else mode
    if undo:
        owner_policy.lend_again(state_dir)
        say("The host is lent again, as its windows say.")
        return
    end = datetime.fromisoformat(until).timestamp() if until else None
    running = owner_policy.take_back(state_dir, mode, notice_seconds or 300, end)
    while mode == "now" and any(folder.is_supervised() for folder in running):
        time.sleep(0.02)
    fates = {"now": "stopped", "notice": "to be stopped", "drain": "left to finish"}
    say(f"{counted(len(running), 'task')} {fates[mode]}. None starts until {when(until) if until else '--undo'}.")
