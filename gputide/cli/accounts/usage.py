"""`gputide usage`, which reports GPU-hours and energy."""

import sys
from datetime import datetime, timedelta
from functools import partial

import click

from gputide.cli import terminal
from gputide.cli.connection import connect
from gputide.cli.terminal import INSTANT, json_option, say, when
from gputide.client import Json

_FIELD_BY_HEADING = {
    "OFFERED": "offered_gpu_hours",
    "RESERVED": "reserved_gpu_hours",
    "USED": "used_gpu_hours",
    "REFUNDED": "refunded_gpu_hours",
    "KWH": "energy_kwh",
}
_LONGER_THAN_ANY_MONTH = timedelta(days=32)


@click.command()
@click.option("--by", default="host", show_default=True, help="Any of host, team and user, with commas.")
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="[default: this one]")
@click.option("--from", "start", type=INSTANT, help="Such as 2027-01-01.")
@click.option("--to", "end", type=INSTANT, help="[default: now]")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def usage(by: str, month: datetime | None, start: str | None, end: str | None, as_csv: bool, as_json: bool) -> None:
    """Show the GPU-hours that were offered, reserved and used, and the energy.

    The figures cover your own tasks, your hosts and your teams.

    \b
    Example:
      gputide usage --month 2027-03 --by team --csv > march.csv
    """
    if (month and start) or (end and not start):
        raise click.UsageError("Give --month, or --from with an optional --to.")
    if not start:
        start, end = _month_bounds(month or terminal.now())
    query = terminal.without_none({"by": by, "from": start, "to": end})
    client = connect()
    if as_csv:
        sys.stdout.buffer.writelines(client.get_bytes("usage.csv", **query))
        return

    entries = list(client.each("usage/", **query))
    say(f"GPU-hours from {when(start)} to {when(end) if end else 'now'}.")
    group_fields = list(dict.fromkeys(by.split(",")))
    group_headings = [field.upper() for field in group_fields]
    terminal.print_list(
        entries,
        headings=[*group_headings, *_FIELD_BY_HEADING, ""],
        to_row=partial(_usage_row, group_fields=group_fields),
        if_empty="Nothing ran in that time.",
        as_json=as_json,
    )


def _month_bounds(day: datetime) -> tuple[str, str]:
    """Return the start of the month that a day is in and the start of the next, in local time."""
    month_start = datetime(day.year, day.month, 1, tzinfo=terminal.local_zone())
    next_month_start = (month_start + _LONGER_THAN_ANY_MONTH).replace(day=1)
    return month_start.isoformat(), next_month_start.isoformat()


def _usage_row(entry: Json, group_fields: list[str]) -> list[str]:
    groups = [entry[field] or "-" for field in group_fields]
    figures = [_describe_figure(entry[field]) for field in _FIELD_BY_HEADING.values()]
    remarks = []
    if entry["simulated"]:
        remarks.append("simulated")
    if entry["unmetered_gpu_hours"]:
        remarks.append("energy is partly unknown")
    return [*groups, *figures, ", ".join(remarks)]


def _describe_figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}"
