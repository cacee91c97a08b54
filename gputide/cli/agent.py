"""`gputide agent`. Each command imports the agent only when it runs, since that needs a Unix."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource
from platformdirs import user_state_path

from gputide.cli import terminal
from gputide.cli.terminal import ADDRESS, DURATION, INSTANT, SIZE, Parsed, say, when
from gputide.core.errors import GputideError
from gputide.core.instants import parse_zone
from gputide.core.units import counted

_FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
SERVICE_STATE_DIR = Path("/var/lib/gputide-agent")


def _default_state_dir() -> Path:
    from gputide.agent import service

    installed = service.installed_state_dir() or (SERVICE_STATE_DIR if SERVICE_STATE_DIR.exists() else None)
    return installed if installed and os.geteuid() == 0 else user_state_path("gputide") / "agent"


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
    from gputide.agent import check, startup

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("gputide").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    given = startup.Options(**options)
    startup.run(given, lambda: check.run(given))


@agent.command()
@host_options
@terminal.json_option
def check(as_json: bool, **options: Any) -> None:
    """Test this host with the options that `run` would get. It exits with 1 if something is wrong.

    \b
    Example:
      gputide agent check --allow-network
    """
    from gputide.agent import check, startup

    findings = list(check.run(startup.Options(**options)))
    if as_json:
        terminal.print_json(msgspec.to_builtins(findings))
    else:
        _print(findings)
    sys.exit(not all(finding.ok for finding in findings))


def _print(findings: list[Any]) -> None:
    terminal.print_table(None, [("ok" if row.ok else "FAILED", row.subject, row.detail) for row in findings])


@agent.command()
@host_options
@terminal.yes_option
@click.pass_context
def install(ctx: click.Context, /, yes: bool, **options: Any) -> None:
    """Test this host, join, and run the agent as a systemd service with these options.

    Run it again to change them.

    \b
    Example:
      sudo gputide agent install --server https://gpus.example.org --token JOIN_TOKEN --allow-network
    """
    from gputide.agent import check, service, startup

    service.require_root()
    given = {name for name in options if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    options["state_dir"] = (
        options["state_dir"].expanduser().resolve()
        if "state_dir" in given
        else service.installed_state_dir() or SERVICE_STATE_DIR
    )
    options["task_user"] = options["task_user"] if "task_user" in given else service.TASK_USER
    terminal.confirm(f"This will {'; '.join(service.plan(options['state_dir']))}. Go on?", yes=yes)
    service.prepare_sandbox()
    _print(findings := list(check.run(startup.Options(**options))))
    # One card that is withheld is no reason not to lend the others.
    if any(not finding.ok and not finding.subject.startswith("GPU") for finding in findings):
        raise GputideError("The self-test failed, so the host has not joined. Mend that, and run this again.")
    startup.join(startup.Options(**options))
    kept = [
        param
        for param in ctx.command.params
        if param.name in given - {"token", "package_index"} | {"state_dir", "task_user"}
    ]
    if service.start(
        [word for param in kept for word in _spelled(param, options[str(param.name)])], options["package_index"]
    ):
        say("The agent is running. `journalctl -u gputide-agent` has its log.")
    else:
        say(f"systemd is not running here, so the agent was not started. Its command is in {service.UNIT}.")


def _spelled(param: click.Parameter, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [(param.opts if value else param.secondary_opts)[-1]]
    unit = "s" if param.type is DURATION else ""
    return [f"{param.opts[-1]}={item}{unit}" for item in (value if param.multiple else [value])]


@agent.command()
@state_dir_option
@terminal.yes_option
def uninstall(state_dir: Path, yes: bool) -> None:
    """End this host's tasks, and remove the service, its user, its state and the installed agent.

    \b
    Example:
      sudo /opt/gputide-agent/bin/gputide agent uninstall
    """
    from gputide.agent import service

    service.require_root()
    terminal.confirm(f"End all tasks, and delete the agent with {state_dir}?", yes=yes)
    service.uninstall(state_dir.expanduser().resolve())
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
    from gputide.agent import policy

    state_dir, mode = state_dir.expanduser(), "notice" if notice_seconds else mode
    if not (state_dir / "identity.json").exists():
        raise GputideError(f"{state_dir} is not an agent's state folder. Name it with --state-dir.")
    if undo:
        policy.lend_again(state_dir)
        say("The host is lent again, as its windows say.")
        return
    end = datetime.fromisoformat(until).timestamp() if until else None
    running = policy.take_back(state_dir, mode, notice_seconds or 300, end)
    while mode == "now" and any(folder.is_supervised() for folder in running):
        time.sleep(0.02)
    fates = {"now": "stopped", "notice": "to be stopped", "drain": "left to finish"}
    say(f"{counted(len(running), 'task')} {fates[mode]}. None starts until {when(until) if until else '--undo'}.")
