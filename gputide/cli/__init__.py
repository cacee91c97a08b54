"""The `gputide` command: finding the subcommand to run, and reporting each error in one line."""

import gc
import importlib
import os
import sys
from types import ModuleType

import click

from gputide import __version__
from gputide.core.errors import GputideError

INTERRUPTED_EXIT_CODE = 130

# Each command's module and function, in the order in which --help lists them. A module is imported only when its
# command is needed, so a laptop never loads the agent or Django.
_COMMANDS = {
    "login": ("accounts.login", "login"),
    "logout": ("accounts.login", "logout"),
    "run": ("borrowers.run", "run"),
    "rerun": ("borrowers.rerun", "rerun"),
    "submit": ("borrowers.submit", "submit"),
    "sbatch": ("borrowers.sbatch", "sbatch"),
    "hold": ("borrowers.hold", "hold"),
    "templates": ("borrowers.templates", "templates"),
    "ls": ("borrowers.tasks", "list_tasks"),
    "show": ("borrowers.show", "show"),
    "logs": ("borrowers.tasks", "logs"),
    "shell": ("sessions.shells", "shell"),
    "exec": ("sessions.shells", "exec_command"),
    "forward": ("sessions.forwarding", "forward"),
    "jupyter": ("sessions.forwarding", "jupyter"),
    "ssh-config": ("sessions.openssh", "ssh_config"),
    "ssh-proxy": ("sessions.openssh", "ssh_proxy"),
    "cancel": ("borrowers.tasks", "cancel"),
    "extend": ("borrowers.tasks", "extend"),
    "download": ("borrowers.results", "download"),
    "rm": ("borrowers.results", "delete_files"),
    "share": ("borrowers.sharing", "share"),
    "unshare": ("borrowers.sharing", "unshare"),
    "data": ("borrowers.datasets", "data"),
    "quota": ("accounts.quotas", "quota"),
    "notices": ("accounts.notices", "notices"),
    "calendar": ("accounts.calendars", "calendar"),
    "account": ("accounts.people", "account"),
    "tokens": ("accounts.tokens", "tokens"),
    "teams": ("accounts.teams", "teams"),
    "invite": ("accounts.invitations", "invite"),
    "users": ("accounts.people", "users"),
    "usage": ("accounts.usage", "usage"),
    "audit": ("accounts.audit", "audit"),
    "hosts": ("owners.hosts", "hosts"),
    "add-host": ("owners.registration", "add_host"),
    "offer": ("owners.offer", "offer"),
    "remove-host": ("owners.registration", "remove_host"),
    "lend": ("owners.lending", "lend"),
    "windows": ("owners.lending", "windows"),
    "unlend": ("owners.lending", "unlend"),
    "reclaim": ("owners.reclaim", "reclaim"),
    "history": ("analysis.history", "history"),
    "predict": ("analysis.predict", "predict"),
    "backtest": ("analysis.predict", "backtest"),
    "sizes": ("analysis.sizes", "sizes"),
    "forecast": ("analysis.forecast", "forecast"),
    "simulate": ("analysis.simulate", "simulate"),
    "learn": ("analysis.learn", "learn"),
    "agent": ("agent", "agent"),
    "server": ("operators.server", "server"),
    "worker": ("operators.server", "worker"),
    "admin": ("operators.admin", "admin"),
    "demo": ("operators.demo", "demo"),
}
_COMMAND_BY_FAMILIAR_NAME = {
    "srun": "run",
    "salloc": "hold",
    "squeue": "ls",
    "scancel": "cancel",
    "sinfo": "hosts",
    "sacct": "usage",
    "ssh": "shell",
}
# The server's messages about these fields are clear without the field's name before them.
_SELF_EXPLANATORY_FIELDS = {
    "after",
    "datasets",
    "email",
    "file",
    "ids",
    "path",
    "sha256",
    "team",
    "upload",
    "url",
    "user",
    "username",
}


class _LazyGroup(click.Group):
    """A group that imports each of its commands when it is first needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if equivalent := _COMMAND_BY_FAMILIAR_NAME.get(cmd_name):
            raise click.UsageError(f"Here, {cmd_name} is `gputide {equivalent}`.")
        if cmd_name not in _COMMANDS:
            return None
        module_name, function_name = _COMMANDS[cmd_name]
        module = _import_command_module(module_name)
        command: click.Command = getattr(module, function_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except GputideError as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            raise _reword_field_error(error, command.params if command else []) from None


def _import_command_module(name: str) -> ModuleType:
    """Import a command's module with the garbage collector paused, which shortens the start of every command.

    Importing makes many objects that last as long as the process, and almost no garbage. `gc.freeze` tells the
    collector not to examine those objects later either.
    """
    gc.disable()
    try:
        return importlib.import_module(f"gputide.cli.{name}")
    finally:
        gc.freeze()
        gc.enable()


def _reword_field_error(error: GputideError, params: list[click.Parameter]) -> Exception:
    """If the server rejected a field, return an error that names the option for it. Return any other error as it is."""
    from gputide.core.http import Rejected

    if not isinstance(error, Rejected):
        return error
    messages_by_field: dict[str, list[str]] = {}
    for cause in error.causes:
        messages_by_field.setdefault(cause["field"], []).append(cause["message"])
    for param in params:
        if param.name in messages_by_field:
            return click.BadParameter(" ".join(messages_by_field[param.name]), param=param)
    if len(messages_by_field) == 1:
        [(field, messages)] = messages_by_field.items()
        if field in _SELF_EXPLANATORY_FIELDS:
            return GputideError(" ".join(messages))
    return error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="gputide")
def gputide() -> None:
    """Lend your idle GPUs, and run tasks on other people's.

    \b
    Example:
      gputide run --gpu-memory 24G -- python train.py
    """


def main() -> None:
    try:
        sys.exit(gputide.main(prog_name="gputide", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(INTERRUPTED_EXIT_CODE)
    except GputideError as error:
        _exit_with_error(str(error))
    except BrokenPipeError:
        # A normal exit would try to flush the output into the closed pipe again.
        os._exit(1)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except UnicodeEncodeError:
        _exit_with_error("An argument is not valid UTF-8.")


def _exit_with_error(message: str, exit_code: int = 1) -> None:
    one_line = " ".join(message.split())
    click.echo(f"Error: {one_line}", err=True)
    sys.exit(exit_code)
