"""The `gputide` command."""

import importlib
import os
import re
import sys

import click

from gputide import __version__
from gputide.core.errors import GputideError

# Command -> (module, function). A module is imported only when needed, so a laptop never loads the agent or Django.
_COMMANDS = {
    "login": ("session", "login"),
    "logout": ("session", "logout"),
    "run": ("borrowers.run", "run"),
    "rerun": ("borrowers.run", "rerun"),
    "submit": ("borrowers.run", "submit"),
    "sbatch": ("borrowers.sbatch", "sbatch"),
    "hold": ("borrowers.hold", "hold"),
    "templates": ("borrowers.templates", "templates"),
    "ls": ("borrowers.tasks", "ls"),
    "show": ("borrowers.tasks", "show"),
    "logs": ("borrowers.tasks", "logs"),
    "cancel": ("borrowers.tasks", "cancel"),
    "extend": ("borrowers.tasks", "extend"),
    "download": ("borrowers.files", "download"),
    "rm": ("borrowers.files", "rm"),
    "data": ("borrowers.files", "data"),
    "quota": ("accounts.quotas", "quota"),
    "notices": ("accounts.notices", "notices"),
    "calendar": ("accounts.notices", "calendar"),
    "account": ("accounts.people", "account"),
    "tokens": ("session", "tokens"),
    "teams": ("accounts.people", "teams"),
    "invite": ("accounts.people", "invite"),
    "users": ("accounts.people", "users"),
    "usage": ("accounts.usage", "usage"),
    "audit": ("accounts.usage", "audit"),
    "hosts": ("owners.hosts", "hosts"),
    "add-host": ("owners.hosts", "add_host"),
    "offer": ("owners.hosts", "offer"),
    "remove-host": ("owners.hosts", "remove_host"),
    "lend": ("owners.lending", "lend"),
    "windows": ("owners.lending", "windows"),
    "unlend": ("owners.lending", "unlend"),
    "reclaim": ("owners.lending", "reclaim"),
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
_IN_SLURM = {"srun": "run", "salloc": "hold", "squeue": "ls", "scancel": "cancel", "sinfo": "hosts", "sacct": "usage"}
# What the server says of these needs no name before it.
_PLAIN_FIELDS = {"after", "datasets", "email", "file", "ids", "sha256", "team", "upload", "url", "username"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _IN_SLURM:
            raise click.UsageError(f"Here, {cmd_name} is `gputide {_IN_SLURM[cmd_name]}`.")
        if cmd_name not in _COMMANDS:
            return None
        module, function = _COMMANDS[cmd_name]
        command: click.Command = getattr(importlib.import_module(f"gputide.cli.{module}"), function)
        return command

    def invoke(self, ctx: click.Context) -> object:
        """Where the server blames a field, name the option that the person typed."""
        from gputide.core.http import Rejected

        try:
            return super().invoke(ctx)
        except Rejected as error:
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            for param in command.params if command else ():
                if param.name in error.errors:
                    raise click.BadParameter(_joined(error.errors[param.name]), param=param) from None
            if len(error.errors) == 1 and error.errors.keys() <= _PLAIN_FIELDS:
                raise GputideError(_joined(*error.errors.values())) from None
            raise


def _joined(messages: list[str]) -> str:
    """Without their places in the API's body, such as [0][task]."""
    return " ".join(re.sub(r"^(\[\w+\])+ ", "", message) for message in messages)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="gputide")
def gputide() -> None:
    """Lend idle GPUs, and book tasks on other people's.

    \b
    Example:
      gputide run --gpu-memory 24G -- python train.py
    """


def main() -> None:
    # httpx would load its own command line, and Rich and Pygments with it: 45 ms of every start, and 5 MB of an agent.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        sys.exit(gputide.main(prog_name="gputide", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except GputideError as error:
        _fail(str(error))
    except BrokenPipeError:
        os._exit(1)  # a normal exit would try to flush into the closed pipe again
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except UnicodeEncodeError:
        _fail("An argument is not valid UTF-8.")


def _fail(message: str, exit_code: int = 1) -> None:
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    sys.exit(exit_code)
