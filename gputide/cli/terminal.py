"""What all commands share for talking to a person: parsing options, printing, and asking for consent.

Data goes to standard output. Whatever gputide itself has to say goes to standard error.
"""

import functools
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

import click
from tzlocal import get_localzone

from gputide.core.errors import InputError, shown
from gputide.core.http import server_address
from gputide.core.instants import describe_instant, parse_instant
from gputide.core.units import parse_duration, parse_size

TIMES_SIGN = "\N{MULTIPLICATION SIGN}"

# A table that goes into a pipe gets this many columns, so that no row is wrapped.
_PIPED_TABLE_WIDTH = 1000
# With --quiet, click's `Context.meta` has the messages that were not printed under this key.
_UNSAID_KEY = "gputide.unsaid"


# Local time


def local_zone() -> tzinfo:
    try:
        return get_localzone()
    except (KeyError, ValueError, OSError):
        # TZ is set, but not to an IANA name.
        return datetime.now().astimezone().tzinfo or UTC


def now() -> datetime:
    return datetime.now(local_zone())


def when(instant: str | None) -> str:
    """Describe an ISO 8601 time in the local zone, or return a dash if there is none."""
    if not instant:
        return "-"
    return describe_instant(datetime.fromisoformat(instant), now())


# Options


class Parsed(click.ParamType):
    """An option's type that is defined by a function, which raises InputError for bad text."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self.parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return self.parse(value)
        except InputError as error:
            self.fail(str(error), param, ctx)


def number_between(least: float, most: float) -> Parsed:
    """Return the type of an option that takes a number in this range, which may be written as a percentage."""

    def parse(text: str) -> float:
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            value = math.nan
        if text.endswith("%"):
            value /= 100
        if not least <= value <= most:
            raise InputError(f"{shown(text)} is not a number from {least:g} to {most:g}.")
        return value

    return Parsed("number", parse)


RISK = number_between(1e-6, 0.99)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", parse_size)
INSTANT = Parsed("time", lambda text: parse_instant(text, now()).isoformat())
ADDRESS = Parsed("url", server_address)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
quiet_option = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=lambda context, option, is_given: be_quiet() if is_given else None,
    help="Print only the task's output, and what went wrong.",
)


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that were given, since click passes None for the others."""
    return {name: value for name, value in options.items() if value is not None}


def listing_group(list_items: Callable[..., None]) -> click.Group:
    """Make a group that calls the decorated function when it is given no subcommand, or the subcommand `ls`."""

    @functools.wraps(list_items)
    def list_unless_subcommand_follows(**options: Any) -> None:
        if click.get_current_context().invoked_subcommand is None:
            list_items(**options)

    group = click.group(invoke_without_command=True)(list_unless_subcommand_follows)
    group.add_command(click.Command("ls", callback=list_items, params=group.params, help=group.help, hidden=True))
    return group


# Printing


def printable(text: object) -> str:
    """Replace control characters by spaces, so that text from other people cannot control the terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def say(message: str) -> None:
    """Print a line for the person to read, on standard error. With --quiet, it is shown only before a question."""
    if is_quiet():
        click.get_current_context().meta[_UNSAID_KEY].append(message)
    else:
        warn(message)


def warn(message: str) -> None:
    """Print a line that the person must see even with --quiet."""
    click.echo(printable(message), err=True)


def be_quiet() -> None:
    click.get_current_context().meta[_UNSAID_KEY] = []


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return context is not None and _UNSAID_KEY in context.meta


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    headings = headings or []
    table = Table(*headings, box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        cells = [Text(printable(cell), overflow="fold") for cell in row]
        table.add_row(*cells)
    width = None if sys.stdout.isatty() else _PIPED_TABLE_WIDTH
    Console(width=width).print(table)


def print_list(
    items: Sequence[Any],
    *,
    headings: Sequence[str],
    to_row: Callable[[Any], Sequence[object]],
    if_empty: str = "",
    as_json: bool,
) -> None:
    """Print items as JSON or as a table. In place of a table with no rows, say `if_empty`."""
    if as_json:
        print_json(items)
    elif items:
        print_table(headings, [to_row(item) for item in items])
    else:
        say(if_empty)


# Asking


def confirm(question: str, *, yes: bool, default: bool = False) -> None:
    """Return only if the person agrees, or has passed --yes. If there is no terminal to ask at, `default` decides."""
    if yes:
        return
    if sys.stdin.isatty():
        for message in click.get_current_context().meta.get(_UNSAID_KEY, []):
            warn(message)
        if not click.confirm(question, default=default, err=True):
            raise click.ClickException("Nothing was done.")
    elif not default:
        raise click.ClickException(f"Nothing was done. {question} Pass --yes if so.")
