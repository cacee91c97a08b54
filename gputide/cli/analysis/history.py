"""`gputide history`, which imports, converts and exports past runs."""

import io
import sys
from datetime import tzinfo
from pathlib import Path

import click

from gputide.cli import terminal
from gputide.cli.analysis.common import read_history
from gputide.cli.connection import connect
from gputide.cli.owners.host_lookup import find_host
from gputide.cli.terminal import FILE, Parsed, say
from gputide.core.history.csv_format import history_lines
from gputide.core.instants import parse_zone
from gputide.core.limits import MAX_HISTORY_RUNS
from gputide.core.units import counted

_zone_option = click.option(
    "--tz", "zone", type=Parsed("zone", parse_zone), default="UTC", show_default=True, help="Of times with no offset."
)


@click.group()
def history() -> None:
    """Import past runs from Slurm, or export them as history CSV.

    \b
    Example:
      gputide history import sacct.psv
    """


@history.command("import")
@click.argument("file", type=FILE)
@_zone_option
@terminal.json_option
def import_history(file: Path, zone: tzinfo, as_json: bool) -> None:
    """Send past runs to the server, for its predictor to learn from. Only admins may.

    FILE is the output of `sacct --parsable2`, an SWF file or a history CSV. Runs that the server has already are not
    added again.

    \b
    Example:
      TZ=UTC sacct -a -P -S now-365days \\
        -o JobID,User,Submit,Start,End,Elapsed,Timelimit,State,AllocTRES,JobName > sacct.psv
      gputide history import sacct.psv
    """
    client = connect()
    local_history = read_history(file, zone)
    runs = local_history.runs
    if len(runs) > MAX_HISTORY_RUNS:
        say(f"Only the latest {MAX_HISTORY_RUNS:,} of {len(runs):,} runs are sent: the predictor uses no more.")
        oldest_first = sorted(runs, key=lambda run: run.ended_at or 0)
        runs = oldest_first[-MAX_HISTORY_RUNS:]
    csv_text = "".join(history_lines(runs))
    reply = client.post_file("history/imports/", io.BytesIO(csv_text.encode()))
    problems = local_history.problems + reply["problems"]
    if as_json:
        terminal.print_json(reply | {"problems": problems, "unfinished": local_history.unfinished})
    else:
        skipped = f" Skipped {counted(len(problems), 'bad row')}." if problems else ""
        click.echo(f"Added {counted(reply['added'], 'run')}. The server had {reply['known']:,} already.{skipped}")


@history.command()
@click.argument("file", type=FILE)
@_zone_option
def convert(file: Path, zone: tzinfo) -> None:
    """Print a file of past runs as history CSV. This needs no server.

    FILE is the output of `sacct --parsable2`, an SWF file or a spreadsheet's CSV.

    \b
    Example:
      gputide history convert --tz Europe/Berlin sacct.psv > history.csv
    """
    runs = read_history(file, zone).runs
    sys.stdout.buffer.writelines(line.encode() for line in history_lines(runs))


@history.command()
@click.option("--host", help="Only the runs on this host.")
def export(host: str | None) -> None:
    """Print your runs, and those on your hosts, as history CSV.

    \b
    Example:
      gputide history export --host lab-1 > history.csv
    """
    client = connect()
    query = {"host": find_host(client, host)["id"]} if host else {}
    sys.stdout.buffer.writelines(client.get_bytes("history.csv", **query))
