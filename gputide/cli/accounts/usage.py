"""The accounts of use, and the audit trail."""

import sys
from datetime import datetime, timedelta
from itertools import islice

import click

from gputide.cli import session, terminal
from gputide.cli.owners.hosts import find_host
from gputide.cli.terminal import INSTANT, json_option, say, when
from gputide.client import Json

_HOURS = ("offered", "reserved", "used", "refunded")


@click.command()
@click.option("--by", default="host", show_default=True, help="Any of host, team and user, with commas.")
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="[default: this one]")
@click.option("--from", "start", type=INSTANT, help="Such as 2027-01-01.")
@click.option("--to", "end", type=INSTANT, help="[default: now]")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def usage(by: str, month: datetime | None, start: str | None, end: str | None, as_csv: bool, as_json: bool) -> None:
    """GPU-hours offered, reserved and used, and energy: yours, your hosts' and your teams'.

    \b
    Example:
      gputide usage --month 2027-03 --by team --csv > march.csv
    """
    if (month and (start or end)) or (end and not start):
        raise click.UsageError("Give --month, or --from with an optional --to.")
    if not start:
        first = (month or terminal.now()).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        first = first.replace(tzinfo=terminal.local_zone())
        start, end = first.isoformat(), (first + timedelta(days=32)).replace(day=1).isoformat()
    client, query = session.connect(), {"by": by, "from": start} | ({"to": end} if end else {})
    if as_csv:
        sys.stdout.buffer.writelines(client.get_bytes("usage.csv", **query))
        return
    rows, groups = list(client.each("usage/", **query)), list(dict.fromkeys(by.split(",")))

    def cells(row: Json) -> tuple[str, ...]:
        figures = [*(row[f"{name}_gpu_hours"] for name in _HOURS), row["energy_kwh"]]
        notes = ["simulated"] * row["simulated"] + ["energy is partly unknown"] * bool(row["unmetered_gpu_hours"])
        return (
            *(row[name] or "-" for name in groups),
            *("-" if f is None else f"{f:,.2f}" for f in figures),
            ", ".join(notes),
        )

    say(f"GPU-hours from {when(start)} to {when(end) if end else 'now'}.")
    headings = [name.upper() for name in (*groups, *_HOURS)]
    terminal.print_list(rows, (*headings, "KWH", ""), cells, "Nothing ran in that time.", as_json=as_json)


@click.command()
@click.option("--user", "actor", help="Only what they have done.")
@click.option("--host", help="Only what was done to this host.")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, show_default=True, help="The newest this many.")
@json_option
def audit(actor: str | None, host: str | None, limit: int, as_json: bool) -> None:
    """Who did what: your own deeds and those on your hosts, or for an admin all.

    \b
    Example:
      gputide audit --host lab-1
    """
    client = session.connect()
    query = ({"actor": actor} if actor else {}) | ({"host": find_host(client, host)["id"]} if host else {})
    terminal.print_list(
        list(islice(client.each("audit/", **query), limit)),
        ("WHEN", "WHO", "TO", "WHAT"),
        lambda row: (when(row["at"]), row["actor"], row["host_name"] or row["task"] or "-", row["message"]),
        "Nothing is on record.",
        as_json=as_json,
    )
