"""Reading options and printing. Data goes to standard output, and what gputide has to say to standard error."""

import functools
import importlib.util
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any

import click
from tzlocal import get_localzone

from gputide.core.errors import GputideError, InputError, shown
from gputide.core.http import server_address
from gputide.core.instants import describe_instant, parse_instant
from gputide.core.units import parse_duration, parse_size

TIMES = "\N{MULTIPLICATION SIGN}"


class Parsed(click.ParamType):
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except InputError as error:
            self.fail(str(error), param, ctx)


def local_zone() -> tzinfo:
    try:
        return get_localzone()
    except (KeyError, ValueError, OSError):  # TZ is set, but not to an IANA name
        return datetime.now().astimezone().tzinfo or UTC


def now() -> datetime:
    return datetime.now(local_zone())


def number(least: float, most: float) -> Parsed:
    def parse(text: str) -> float:
        try:
            value = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise InputError(f"{shown(text)} is not a number from {least:g} to {most:g}.")
        return value

    return Parsed("number", parse)


def chosen(wanted: Sequence[str], known: Collection[str], noun: str = "policy") -> list[str]:
    """Letter case and punctuation do not matter, so that a paper's own spelling works."""
    by_letters = {"".join(filter(str.isalnum, name)): name for name in known}
    names = []
    for text in wanted:
        letters = "".join(filter(str.isalnum, text.lower()))
        if letters != "all" and letters not in by_letters:
            raise InputError(f"There is no {noun} {shown(text)} here. There are: {', '.join(known)}.")
        names += list(known) if letters == "all" else [by_letters[letters]]
    return list(dict.fromkeys(names))


def needs_predictor() -> None:
    if not all(map(importlib.util.find_spec, ("numpy", "scipy", "xgboost"))):
        raise GputideError("This needs the predictor's libraries. Install them with: pip install 'gputide[server]'")


RISK = number(1e-6, 0.99)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", parse_size)
INSTANT = Parsed("time", lambda text: parse_instant(text, now()).isoformat())
ADDRESS = Parsed("url", server_address)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


def when(instant: str | None) -> str:
    return describe_instant(datetime.fromisoformat(instant), now()) if instant else "-"


def plain(text: object) -> str:
    """Other people's text must not drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def say(message: str) -> None:
    click.echo(plain(message), err=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """It is told the share that is done."""
    steps, stream = 200, sys.stderr
    with click.progressbar(length=steps, label=plain(label), file=stream, hidden=not stream.isatty()) as bar:

        def advance(share: float) -> None:
            if (more := int(share * steps) - bar.pos) > 0:
                bar.update(more)

        yield advance
        advance(1)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


def print_results(results: Sequence[Any]) -> None:
    """One run's figures stand alone. Those of several are listed under `results`."""
    print_json(results[0] if len(results) == 1 else {"results": results})


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*(headings or ()), box=None, pad_edge=False, show_header=bool(headings))
    for row in rows:
        table.add_row(*(Text(plain(cell), overflow="fold") for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def print_list(
    rows: Sequence[Any], headings: Sequence[str], row: Callable[[Any], Sequence[object]], empty: str, *, as_json: bool
) -> None:
    if as_json:
        print_json(rows)
    elif rows:
        print_table(headings, map(row, rows))
    else:
        say(empty)


def listing(group: Callable[..., None]) -> click.Group:
    """A group that lists its things when it is given no command, and takes `ls` for the same."""

    @functools.wraps(group)
    def unless_commanded(**options: Any) -> None:
        if click.get_current_context().invoked_subcommand is None:
            group(**options)

    made = click.group(invoke_without_command=True)(unless_commanded)
    made.add_command(click.Command("ls", callback=group, params=made.params, help=made.help, hidden=True))
    return made


def confirm(question: str, *, yes: bool, default: bool = False) -> None:
    """Go on only with consent. With nobody to ask, the default answer stands."""
    if yes:
        return
    if not sys.stdin.isatty():
        if not default:
            raise click.ClickException(f"Nothing was done. {question} Pass --yes if so.")
    elif not click.confirm(question, default=default, err=True):
        raise click.ClickException("Nothing was done.")
