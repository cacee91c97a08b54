"""`gputide history`."""

import io
import sys
from collections.abc import Sequence
from datetime import UTC, tzinfo
from pathlib import Path

import click

from gputide.cli import session, terminal
from gputide.cli.owners.hosts import find_host
from gputide.cli.terminal import FILE, Parsed, say
from gputide.core.errors import shown
from gputide.core.history import loading
from gputide.core.history.csv_format import history_lines
from gputide.core.instants import parse_zone
from gputide.core.limits import MAX_HISTORY_RUNS
from gputide.core.tables.reading import Source
from gputide.core.units import counted

_LISTED = 10
_zone_option = click.option(
    "--tz", "zone", type=Parsed("zone", parse_zone), default="UTC", show_default=True, help="Of times with no offset."
)


def read(path: Path, zone: tzinfo = UTC) -> loading.History:
    found = loading.read(Source.open(path, zone))
    for problem in found.problems:
        say(f"Skipped: {problem}")
    if found.unfinished:
        say(f"Left out {counted(found.unfinished, 'job')} that had not ended or never ran.")
    remark_on(path, found.unknown_columns)
    return found


def remark_on(path: Path, unknown_columns: Sequence[str]) -> None:
    if unknown_columns:
        names = ", ".join(map(shown, unknown_columns[:_LISTED]))
        say(f"Columns of {path.name} that are not used: {names}. Name an input work_units or param.NAME.")


@click.group()
def history() -> None:
    """Past runs: bring them in from Slurm, and take them out as history CSV.

    \b
    Example:
      gputide history import sacct.psv
    """


@history.command("import")
@click.argument("file", type=FILE)
@_zone_option
@terminal.json_option
def import_(file: Path, zone: tzinfo, as_json: bool) -> None:
    """Teach the server's predictor from `sacct --parsable2` output, SWF or history CSV. For admins.

    Runs that the server has already are not added again.

    \b
    Example:
      TZ=UTC sacct -a -P -S now-365days \\
        -o JobID,User,Submit,Start,End,Elapsed,Timelimit,State,AllocTRES,JobName > sacct.psv
      gputide history import sacct.psv
    """
    client, found = session.connect(), read(file, zone)
    if len(runs := found.runs) > MAX_HISTORY_RUNS:
        say(f"Only the latest {MAX_HISTORY_RUNS:,} of {len(runs):,} runs are sent: the predictor uses no more.")
        runs = sorted(runs, key=lambda run: run.ended_at or 0)[-MAX_HISTORY_RUNS:]
    reply = client.post_file("history/imports/", io.BytesIO("".join(history_lines(runs)).encode()))
    problems = found.problems + reply["problems"]
    if as_json:
        terminal.print_json(reply | {"problems": problems, "unfinished": found.unfinished})
    else:
        skipped = f" Skipped {counted(len(problems), 'bad row')}." if problems else ""
        click.echo(f"Added {counted(reply['added'], 'run')}. The server had {reply['known']:,} already.{skipped}")


@history.command()
@click.argument("file", type=FILE)
@_zone_option
def convert(file: Path, zone: tzinfo) -> None:
    """Print `sacct --parsable2` output, SWF or a spreadsheet's CSV as history CSV. It needs no server.

    \b
    Example:
      gputide history convert --tz Europe/Berlin sacct.psv > history.csv
    """
    sys.stdout.buffer.writelines(line.encode() for line in history_lines(read(file, zone).runs))


@history.command()
@click.option("--host", help="Only the runs on this host.")
def export(host: str | None) -> None:
    """Print your runs, and those on your hosts.

    \b
    Example:
      gputide history export --host lab-1 > history.csv
    """
    client = session.connect()
    query = f"?host={find_host(client, host)['id']}" if host else ""
    sys.stdout.buffer.writelines(client.get_bytes(f"history.csv{query}"))
