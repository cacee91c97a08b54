"""`gputide share` and `gputide unshare`, which let others read a task's log and results."""

import click

from gputide.cli import terminal
from gputide.cli.borrowers.task_lookup import find_task
from gputide.cli.connection import connect
from gputide.cli.terminal import json_option, say, when
from gputide.client import Client, Json, Task
from gputide.core.errors import GputideError, shown

_users_argument = click.argument("users", metavar="[USER]...", nargs=-1)


@click.command()
@click.argument("task_id", metavar="[ID]", required=False)
@_users_argument
@click.option("--team", "teams", multiple=True, help="One of your teams.")
@json_option
def share(task_id: str | None, users: tuple[str, ...], teams: tuple[str, ...], as_json: bool) -> None:
    """Let colleagues or a team read a task's log and results.

    They see neither its command, its inputs, its variables nor its secrets. With only an ID, this lists who may read
    that task. With no ID, it lists the tasks that others have shared with you.

    \b
    Example:
      gputide share 7kq2m9xw4t ada --team vision
    """
    client = connect()
    if task_id is None:
        if teams:
            raise click.UsageError("Give the ID of the task to share.")
        _list_shared_tasks(client, as_json=as_json)
        return
    task = find_task(client, task_id)
    readers = [{"user": user} for user in users] + [{"team": team} for team in teams]
    for reader in readers:
        say(f"Shared with {_describe_reader(client.post(_shares_route(task), reader))}.")
    if readers:
        say(f"They get no notice, so send them this link: {client.url}/tasks/{task['id']}/")
        say(f"They can also use `gputide logs` and `gputide download`. `gputide unshare {task['id']}` withdraws that.")
    if as_json or not readers:
        terminal.print_list(
            list(client.each(_shares_route(task))),
            headings=("SHARED WITH", "SINCE"),
            to_row=lambda share: (_describe_reader(share), when(share["created_at"])),
            if_empty="Only you can read it.",
            as_json=as_json,
        )


@click.command()
@click.argument("task_id", metavar="ID")
@_users_argument
@click.option("--team", "teams", multiple=True, help="A team that it is shared with.")
def unshare(task_id: str, users: tuple[str, ...], teams: tuple[str, ...]) -> None:
    """Withdraw the sharing of a task, from those who are named or else from everyone.

    \b
    Example:
      gputide unshare 7kq2m9xw4t ada
    """
    client = connect()
    task = find_task(client, task_id)
    shares = list(client.each(_shares_route(task)))
    chosen = [_find_share(shares, "user", name) for name in dict.fromkeys(users)]
    chosen += [_find_share(shares, "team", name) for name in dict.fromkeys(teams)]
    for old_share in chosen or shares:
        client.delete(f"{_shares_route(task)}{old_share['id']}/")
        say(f"No longer shared with {_describe_reader(old_share)}.")
    if not shares:
        say("It was not shared.")


def _find_share(shares: list[Json], kind: str, name: str) -> Json:
    for candidate in shares:
        if (candidate[kind] or "").lower() == name.lower():
            return candidate
    readers = ", ".join(_describe_reader(candidate) for candidate in shares) or "nobody"
    raise GputideError(f"It is not shared with the {kind} {shown(name)}. It is shared with {readers}.")


def _list_shared_tasks(client: Client, *, as_json: bool) -> None:
    terminal.print_list(
        list(client.each("tasks/shared/")),
        headings=("ID", "STATE", "OF", "BOOKED", "NAME"),
        to_row=lambda task: (
            task["id"],
            task["state"],
            task["shared_by"],
            when(task["created_at"]),
            task["name"] or "-",
        ),
        if_empty="Nobody has shared a task with you. `gputide share ID USER` shares one of yours.",
        as_json=as_json,
    )


def _shares_route(task: Task) -> str:
    return f"tasks/{task['id']}/shares/"


def _describe_reader(share: Json) -> str:
    return f"the team {share['team']}" if share["team"] else str(share["user"])
