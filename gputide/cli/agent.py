"""The `gputide agent` commands. Each imports the agent only when it runs, since the agent needs a Unix."""

import logging
import os
import signal
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from gputide.cli import terminal
from gputide.cli.host_options import find_service_state_dir, host_options, require_state_dir, state_dir_option
from gputide.cli.paused_tasks import paused
from gputide.cli.terminal import DURATION, INSTANT, say, when
from gputide.core.agent_version import agent_version
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.protocol import Finding
from gputide.core.units import counted

_DEFAULT_NOTICE_SECONDS = 300
_OUTCOME_BY_RECLAIM_MODE = {"now": "stopped", "notice": "to be stopped", "drain": "left to finish"}


@click.group()
def agent() -> None:
    """Serve a host: run its tasks and report its GPUs.

    \b
    Example:
      gputide agent run --server https://gpus.example.org --token JOIN_TOKEN
    """


agent.add_command(paused)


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
    agent_options = startup.Options(**options)
    startup.run(agent_options, diagnose=lambda: diagnostics.run(agent_options))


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
        _print_findings(findings)
    has_passed = all(finding.ok for finding in findings)
    sys.exit(0 if has_passed else 1)


def _names_on_command_line(ctx: click.Context, options: dict[str, Any]) -> set[str]:
    return {name for name in options if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE}


def _with_service_options(ctx: click.Context, options: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Fill in the installed service's options, if this is its state folder.

    Also return the names of the options that are set, here or for the service.
    """
    from gputide.agent.setup import unit_file

    given = _names_on_command_line(ctx, options)
    if os.geteuid() != 0 or unit_file.read_option("--state-dir") != str(options["state_dir"]):
        return options, given
    os.environ.update(unit_file.read_variables())
    service_ctx = run.make_context("run", unit_file.read_arguments())
    overrides = {name: options[name] for name in given}
    set_names = given | _names_on_command_line(service_ctx, options)
    return service_ctx.params | overrides, set_names


def _print_findings(findings: list[Finding]) -> None:
    rows = [(_describe_verdict(finding), finding.subject, finding.detail) for finding in findings]
    terminal.print_table(None, rows)


def _describe_verdict(finding: Finding) -> str:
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
    given = _names_on_command_line(ctx, options)
    if "state_dir" in given:
        options["state_dir"] = options["state_dir"].expanduser().resolve()
    else:
        options["state_dir"] = find_service_state_dir()
    if keep_options:
        options, given = _with_service_options(ctx, options)
    if "task_user" not in given:
        options["task_user"] = sandbox_setup.TASK_USER
    agent_options = startup.Options(**options)

    startup.require_valid_options(agent_options)
    if not agent_options.unconfined:
        sandbox_setup.require_prerequisites(agent_options.task_user)
    with closing(diagnostics.Diagnosis(agent_options)) as diagnosis:
        _print_and_require_a_pass(list(diagnosis.check_host()))
        changes = "; ".join(systemd.describe_installation(agent_options))
        terminal.confirm(f"This will {changes}. Go on?", yes=yes)
        with systemd.prepared_sandbox(agent_options):
            _print_and_require_a_pass(list(diagnosis.check_tasks()))
            startup.join(agent_options)

    arguments = _service_arguments(ctx, options, given)
    is_running = systemd.install_and_start(agent_options, arguments)
    if is_running:
        say("The agent is running. `journalctl -u gputide-agent` has its log.")
    else:
        say(f"systemd is not running here, so the agent was not started. Its command is in {unit_file.PATH}.")


def _print_and_require_a_pass(findings: list[Finding]) -> None:
    from gputide.agent.setup import diagnostics

    _print_findings(findings)
    if any(diagnostics.stops_an_installation(finding) for finding in findings):
        raise GputideError("The self-test failed, so the service was not set up. Mend that, and run this again.")


def _service_arguments(ctx: click.Context, options: dict[str, Any], given: set[str]) -> list[str]:
    """Return the options for the service's command line."""
    # The token is spent, and the index's address may contain a password, so neither goes on that line.
    names = given - {"token", "package_index"}
    names |= {"state_dir", "task_user"}
    arguments = []
    # Click lists its parameters in one fixed order, so the same options always give the same unit.
    for param in ctx.command.params:
        if param.name in names:
            arguments += _format_option(param, options[str(param.name)])
    return arguments


def _format_option(param: click.Parameter, value: Any) -> list[str]:
    """Return the words that give an option this value on a command line."""
    if isinstance(value, bool):
        flags = param.opts if value else param.secondary_opts
        return [flags[-1]]
    unit = "s" if param.type is DURATION else ""
    values = value if param.multiple else [value]
    return [f"{param.opts[-1]}={item}{unit}" for item in values]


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

    upgrade = Upgrade(require_state_dir(state_dir))
    if upgrade.served.version == agent_version():
        say(f"This is the server's agent already, {agent_version()}.")
        return
    upgrade.run()
    next_step = "" if upgrade.is_for_the_service else " Restart the agent to use it, which stops no task."
    say(f"Upgraded from {agent_version()} to {upgrade.served.version}.{next_step}")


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

    results = CudaResults(require_state_dir(state_dir))
    with closing(Sampler()) as sampler:
        reports = sampler.read(patient=True)
    matches = [report for report in reports if gpu in (str(report.index), report.uuid)]
    if not matches:
        raise InputError(f"This host has no GPU {shown(gpu)}. `nvidia-smi -L` lists its cards.")
    report = matches[0]
    if undo:
        results.undo_overruling(report)
        say(f"The CUDA test decides again whether GPU {report.index} is lent.")
    else:
        results.overrule(report)
        say(f"GPU {report.index} is lent whatever the CUDA test says, until --undo.")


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
    from gputide.agent.environment.task_variables import TOKEN_VARIABLE
    from gputide.agent.state import owner_policy
    from gputide.agent.supervisor import watchdog

    state_dir = require_state_dir(state_dir)
    if undo:
        owner_policy.lend_again(state_dir)
        say("The host is lent again, as its windows say.")
        return
    if notice_seconds:
        mode = "notice"
    end_time = datetime.fromisoformat(until).timestamp() if until else None
    attempts = owner_policy.take_back(state_dir, mode, notice_seconds or _DEFAULT_NOTICE_SECONDS, end_time)
    if mode == "now":
        watchdog.watch_until_stopped(attempts, is_stopped=lambda attempt: not attempt.is_running())
        for attempt in attempts:
            if not attempt.is_paused():
                watchdog.Watchdog(attempt).kill_leftovers(TOKEN_VARIABLE)
    end_text = when(until) if until else "--undo"
    say(f"{counted(len(attempts), 'task')} {_OUTCOME_BY_RECLAIM_MODE[mode]}. None starts until {end_text}.")
