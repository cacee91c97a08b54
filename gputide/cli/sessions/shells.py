"""`gputide exec` and `gputide shell`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from gputide.cli.borrowers.task_lookup import find_task, optional_task_argument, task_argument
from gputide.cli.connection import connect
from gputide.cli.sessions import interactive_tasks, remote_commands
from gputide.cli.sessions.connecting import ConnectionLost
from gputide.cli.terminal import say, when
from gputide.core.errors import GputideError
from gputide.core.http import Rejected
from gputide.core.limits import MAX_RUN_SECONDS

_WAITING_COMMAND = ["sleep", str(2 * MAX_RUN_SECONDS)]


@click.command("exec", context_settings={"allow_interspersed_args": False})
@task_argument
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
@click.option("-t", "--tty", is_flag=True, help="Give it a terminal, for a program such as top.")
def exec_command(task_id: str, command: tuple[str, ...], tty: bool) -> None:
    """Run a command inside a running task.

    It gets this command's input and output, and its exit code is passed on.

    \b
    Example:
      gputide exec 7kq2m9xw4t -- nvidia-smi
    """
    if command[:1] == ("--",):
        command = command[1:]
    if not command or command[0].startswith("-"):
        raise click.UsageError("Write any option first, then the ID, and then the command.")
    with _explaining_a_lost_connection(task_id):
        sys.exit(remote_commands.run(task_id, shlex.join(command), with_terminal=tty))


@click.command()
@optional_task_argument
@interactive_tasks.booking_options
@click.pass_context
def shell(ctx: click.Context, /, task_id: str | None, **options: Any) -> None:
    """Open a terminal in a running task, or book a task for one.

    With no ID, this books an hour on the current folder, in the project's environment. When you leave the shell, the
    task ends and its changed files come home. A task that you name by its ID goes on.

    \b
    Example:
      gputide shell --gpu-memory 24G --time 2h
      gputide shell 7kq2m9xw4t
    """
    if task_id is None:
        sys.exit(_book_and_enter(options))
    if any(ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in options):
        raise click.UsageError("Those options book a new task. Give them or an ID, not both.")
    with _explaining_a_lost_connection(task_id):
        exit_code = _enter_once_running(task_id)
    task = connect().task(task_id)
    if task["interactive"] and task["state"] == "running":
        say(interactive_tasks.describe_going_on(task_id))
    sys.exit(exit_code)


@contextmanager
def _explaining_a_lost_connection(task_id: str) -> Iterator[None]:
    try:
        yield
    except ConnectionLost as error:
        explanation = interactive_tasks.describe_after_lost_connection(connect(), task_id)
        raise GputideError(f"{error} {explanation}") from None


def _book_and_enter(options: dict[str, Any]) -> int:
    body = interactive_tasks.build_body("shell", options) | {"command": _WAITING_COMMAND}
    client = connect()
    with interactive_tasks.booked(client, body, options) as task:
        say(f"You are on {task['host_name']} until {when(task['reserved_until'])}. Leaving the shell ends the task.")
        return _enter(task["id"])


def _enter_once_running(task_id: str) -> int:
    try:
        return _enter(task_id)
    except Rejected as refusal:
        if refusal.code != "not_running":
            raise
    client = connect()
    task = interactive_tasks.wait_until_running(client, find_task(client, task_id)["id"])
    return _enter(task["id"])


def _enter(task_id: str) -> int:
    return remote_commands.run(task_id, None, with_terminal=sys.stdin.isatty())
