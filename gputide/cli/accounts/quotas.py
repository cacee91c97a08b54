"""`gputide quota`, which shows a user's quotas and lets an admin set them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import Parsed, json_option, say, when
from gputide.client import Json
from gputide.core.http import path_segment
from gputide.core.units import HOUR, describe_bytes, describe_duration, parse_duration, parse_size

# This word removes a limit. An option keeps it as its value, since None means that the option was not given.
_NO_LIMIT = "none"
_BYTES_PER_MIB = 2**20


class _Rule(NamedTuple):
    """One of the limits that a quota may have."""

    field: str
    title: str
    describe: Callable[[Any], str]


def _describe_gpu_hours(gpu_seconds: float) -> str:
    return f"{round(gpu_seconds / HOUR, 2):,g}"


_RULES = (
    _Rule("weekly_gpu_seconds", "GPU-hours a week", _describe_gpu_hours),
    _Rule("gpus", "GPUs at once", "{:g}".format),
    _Rule("longest_seconds", "longest task", describe_duration),
    _Rule("advance_gpu_seconds", "GPU-hours in advance", _describe_gpu_hours),
    _Rule("storage_bytes", "storage", describe_bytes),
)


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
    # A standing is one quota that applies to the user, with how much of each of its limits is taken.
    standings = list(connect().each("me/quotas/"))
    if as_json:
        terminal.print_json(standings)
        return
    rows: list[tuple[str, ...]] = []
    for standing in standings:
        rows += _standing_rows(standing)
    if rows:
        terminal.print_table(("OF", "RULE", "LIMIT", "TAKEN", "LEFT"), rows)
        say(f"Booked time counts as taken. The week ends {when(standings[0]['week_ends_at'])}.")
    else:
        say("No quota limits you.")


def _standing_rows(standing: Json) -> Iterator[tuple[str, ...]]:
    limits = standing["quota"]
    subject = f"team {limits['team']}" if limits["team"] else "you"
    for rule in _RULES:
        limit = limits[rule.field]
        if limit is None:
            continue
        taken = standing.get(rule.field)
        if taken is None:
            yield subject, rule.title, _describe_limit(limits, rule), "-", "-"
        else:
            left = max(0, limit - taken)
            yield subject, rule.title, _describe_limit(limits, rule), rule.describe(taken), rule.describe(left)


def _describe_limit(limits: Json, rule: _Rule) -> str:
    limit = limits[rule.field]
    if limit is None:
        return "-"
    if rule.field == "gpus" and limits["idle_gpus_exempt"]:
        return f"{rule.describe(limit)}, and idle ones"
    return rule.describe(limit)


def describe_hours_left(standings: list[Json]) -> str | None:
    """Say how many GPU-hours the tightest weekly limit leaves, or return None if there is no such limit."""
    weekly_standings = [standing for standing in standings if standing["quota"]["weekly_gpu_seconds"] is not None]
    if not weekly_standings:
        return None
    gpu_seconds_left = min(_weekly_gpu_seconds_left(standing) for standing in weekly_standings)
    week_end = when(weekly_standings[0]["week_ends_at"])
    return f"You have {_describe_gpu_hours(gpu_seconds_left)} GPU-hours left until {week_end}."


def _weekly_gpu_seconds_left(standing: Json) -> float:
    limit: float = standing["quota"]["weekly_gpu_seconds"]
    taken: float = standing["weekly_gpu_seconds"]
    return max(0, limit - taken)


@quota.command("ls")
@json_option
def list_quotas(as_json: bool) -> None:
    """List every quota. Only admins may.

    \b
    Example:
      gputide quota ls
    """
    _print_quotas(list(connect().each("quotas/")), as_json=as_json)


def _print_quotas(quotas: list[Json], *, as_json: bool) -> None:
    rule_headings = [rule.title.upper() for rule in _RULES]
    terminal.print_list(
        quotas, headings=["OF", *rule_headings], to_row=_quota_row, if_empty="No quota is set.", as_json=as_json
    )


def _quota_row(limits: Json) -> list[str]:
    if limits["team"]:
        subject = f"team {limits['team']}"
    elif limits["user"]:
        subject = limits["user"]
    else:
        subject = "everyone"
    described_limits = [_describe_limit(limits, rule) for rule in _RULES]
    return [subject, *described_limits]


def _limit_type(name: str, parse_amount: Callable[[str], float]) -> Parsed:
    """Return the type of an option that takes an amount, or the word that removes the limit."""

    def parse(text: str) -> int | str:
        if text.lower() == _NO_LIMIT:
            return _NO_LIMIT
        return round(parse_amount(text))

    return Parsed(f"{name}|{_NO_LIMIT}", parse)


_parse_amount = terminal.number_between(0, 1e9).parse
_HOURS_LIMIT = _limit_type("hours", lambda text: _parse_amount(text.removesuffix("h")) * HOUR)
_COUNT_LIMIT = _limit_type("n", _parse_amount)
_DURATION_LIMIT = _limit_type("duration", parse_duration)
_SIZE_LIMIT = _limit_type("size", lambda text: parse_size(text) * _BYTES_PER_MIB)

_user_option = click.option("--user", help="Their own, in place of everyone's.")
_team_option = click.option("--team", help="For all its members together, on top of each one's own.")


@quota.command("set")
@_user_option
@_team_option
@click.option("--weekly", "weekly_gpu_seconds", type=_HOURS_LIMIT, help="GPU-hours from Monday to Monday.")
@click.option("--gpus", type=_COUNT_LIMIT, help="At once.")
@click.option("--idle/--no-idle", "idle_gpus_exempt", default=None, help="A task that starts now may go past --gpus.")
@click.option("--longest", "longest_seconds", type=_DURATION_LIMIT, help="Of one task.")
@click.option("--advance", "advance_gpu_seconds", type=_HOURS_LIMIT, help="GPU-hours that are booked and not yet due.")
@click.option("--storage", "storage_bytes", type=_SIZE_LIMIT)
@json_option
def set_quota(user: str | None, team: str | None, as_json: bool, **limits: Any) -> None:
    """Set the limits of a quota. Only admins may.

    With no --user or --team, the limits apply to each user who has no quota of their own.

    \b
    Example:
      gputide quota set --weekly 40 --gpus 2 --idle --storage 200G
      gputide quota set --team vision --weekly 300
    """
    given_limits = terminal.without_none(limits)
    if not given_limits:
        raise click.UsageError("Give a limit, such as --weekly 40.")
    changes = {field: None if limit == _NO_LIMIT else limit for field, limit in given_limits.items()}
    changed_quota = connect().patch(_quota_route(user, team), changes)
    if as_json:
        terminal.print_json(changed_quota)
    else:
        _print_quotas([changed_quota], as_json=False)


@quota.command("rm")
@_user_option
@_team_option
def remove_quota(user: str | None, team: str | None) -> None:
    """Remove a quota. Only admins may.

    With no --user or --team, this removes the quota that applies to everyone.

    \b
    Example:
      gputide quota rm --user ada
    """
    connect().delete(_quota_route(user, team))
    say("Removed.")


def _quota_route(user: str | None, team: str | None) -> str:
    if user and team:
        raise click.UsageError("Give --user or --team, not both.")
    if user:
        return f"quotas/users/{path_segment(user)}/"
    if team:
        return f"quotas/teams/{path_segment(team)}/"
    return "quotas/everyone/"
