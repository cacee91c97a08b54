"""`gputide quota`."""

from collections.abc import Callable, Iterator
from typing import Any

import click

from gputide.cli import session, terminal
from gputide.cli.terminal import Parsed, json_option, say, when
from gputide.client import Json
from gputide.client._api import segment
from gputide.core.units import HOUR, describe_bytes, describe_duration, parse_duration, parse_size

_NONE = "none"


def _hours(gpu_seconds: float) -> str:
    return f"{round(gpu_seconds / HOUR, 2):,g}"


_RULES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "weekly_gpu_seconds": ("GPU-hours a week", _hours),
    "gpus": ("GPUs at once", "{:g}".format),
    "longest_seconds": ("longest task", describe_duration),
    "advance_gpu_seconds": ("GPU-hours in advance", _hours),
    "storage_bytes": ("storage", describe_bytes),
}


@click.group(invoke_without_command=True)
@json_option
def quota(as_json: bool) -> None:
    """Show your quotas and what is left of them. Admins set them.

    \b
    Example:
      gputide quota
    """
    if click.get_current_context().invoked_subcommand:
        return
    standings = list(session.connect().each("me/quotas/"))
    if as_json:
        terminal.print_json(standings)
    elif rows := [row for standing in standings for row in _standing_rows(standing)]:
        terminal.print_table(("OF", "RULE", "LIMIT", "TAKEN", "LEFT"), rows)
        say(f"Booked time counts as taken. The week ends {when(standings[0]['week_ends_at'])}.")
    else:
        say("No quota limits you.")


def _standing_rows(standing: Json) -> Iterator[tuple[str, ...]]:
    limits = standing["quota"]
    for name, (rule, spell) in _RULES.items():
        if limits[name] is not None:
            taken = standing.get(name)
            use = ("-", "-") if taken is None else (spell(taken), spell(max(0, limits[name] - taken)))
            yield f"team {limits['team']}" if limits["team"] else "you", rule, _limit(limits, name), *use


def _limit(limits: Json, name: str) -> str:
    if limits[name] is None:
        return "-"
    return _RULES[name][1](limits[name]) + ", and idle ones" * (name == "gpus" and limits["idle_gpus_exempt"])


def hours_left(standings: list[Json]) -> str | None:
    limited = [row for row in standings if row["quota"]["weekly_gpu_seconds"] is not None]
    left = [max(0, row["quota"]["weekly_gpu_seconds"] - row["weekly_gpu_seconds"]) for row in limited]
    return f"You have {_hours(min(left))} GPU-hours left until {when(limited[0]['week_ends_at'])}." if left else None


def _print(quotas: list[Json], *, as_json: bool) -> None:
    def row(limits: Json) -> tuple[str, ...]:
        whose = f"team {limits['team']}" if limits["team"] else limits["user"] or "everyone"
        return whose, *(_limit(limits, name) for name in _RULES)

    headings = "OF", *(rule.upper() for rule, _ in _RULES.values())
    terminal.print_list(quotas, headings, row, "No quota is set.", as_json=as_json)


@quota.command()
@json_option
def ls(as_json: bool) -> None:
    """For admins: every quota.

    \b
    Example:
      gputide quota ls
    """
    _print(list(session.connect().each("quotas/")), as_json=as_json)


def _or_none(name: str, parse: Callable[[str], float]) -> Parsed:
    return Parsed(f"{name}|{_NONE}", lambda text: _NONE if text.lower() == _NONE else round(parse(text)))


def _route(user: str | None, team: str | None) -> str:
    if user and team:
        raise click.UsageError("Give --user or --team, not both.")
    return f"quotas/{f'users/{segment(user)}' if user else f'teams/{segment(team)}' if team else 'everyone'}/"


_COUNT = terminal.number(0, 1e9)
_HOURS = _or_none("hours", lambda text: HOUR * _COUNT.parse(text.removesuffix("h")))
user_option = click.option("--user", help="Their own, in place of everyone's.")
team_option = click.option("--team", help="For all its members together, on top of each one's own.")


@quota.command("set")
@user_option
@team_option
@click.option("--weekly", "weekly_gpu_seconds", type=_HOURS, help="GPU-hours from Monday to Monday.")
@click.option("--gpus", type=_or_none("n", _COUNT.parse), help="At once.")
@click.option("--idle/--no-idle", "idle_gpus_exempt", default=None, help="A task that starts now may go past --gpus.")
@click.option("--longest", "longest_seconds", type=_or_none("duration", parse_duration), help="Of one task.")
@click.option("--advance", "advance_gpu_seconds", type=_HOURS, help="GPU-hours that are booked and not yet due.")
@click.option("--storage", "storage_bytes", type=_or_none("size", lambda text: parse_size(text) * 2**20))
@json_option
def set_(user: str | None, team: str | None, as_json: bool, **limits: Any) -> None:
    """For admins: set limits. With no --user or --team, they are for each user who has none of their own.

    \b
    Example:
      gputide quota set --weekly 40 --gpus 2 --idle --storage 200G
      gputide quota set --team vision --weekly 300
    """
    if not (given := {name: None if value == _NONE else value for name, value in limits.items() if value is not None}):
        raise click.UsageError("Give a limit, such as --weekly 40.")
    changed = session.connect().patch(_route(user, team), given)
    terminal.print_json(changed) if as_json else _print([changed], as_json=False)


@quota.command()
@user_option
@team_option
def rm(user: str | None, team: str | None) -> None:
    """For admins: remove a quota. With no --user or --team, everyone's.

    \b
    Example:
      gputide quota rm --user ada
    """
    session.connect().delete(_route(user, team))
    say("Removed.")
