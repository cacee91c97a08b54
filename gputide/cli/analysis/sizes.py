"""`gputide sizes`. It needs no server."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gputide.cli import terminal
from gputide.cli.analysis import history
from gputide.core.errors import InputError
from gputide.core.units import describe_mib

if TYPE_CHECKING:
    from predictor.sizing.review import Error, Review


@click.command()
@click.argument("file", type=terminal.FILE)
@terminal.json_option
def sizes(file: Path, as_json: bool) -> None:
    """Show which workloads in a history file ask for more CPUs or memory than they need.

    "Matters" is permutation importance, and above 5% a resource is never trimmed. The errors are the MAE and WMAPE of
    run time in each workload's last fifth of runs.

    \b
    Example:
      gputide sizes history.csv
    """
    terminal.needs_predictor()
    from predictor.sizing import MIN_RUNS
    from predictor.sizing.review import review

    if not (found := sorted(review(history.read(file).runs), key=lambda one: -one.runs)):
        raise InputError(f"{file.name} names no workload that has {MIN_RUNS} completed runs.")
    if as_json:
        terminal.print_json({"results": list(map(asdict, found))})
    else:
        headings = "Workload", "Runs", "CPUs", "Matters", "Memory", "Matters", "LightGBM", "Random forest"
        terminal.print_table(headings, map(_row, found))


def _row(one: "Review") -> list[str]:
    asked, enough = one.asked, one.enough
    memory = [size.memory_mib and describe_mib(size.memory_mib) for size in (asked, enough)]
    return [
        " ".join([one.workload, one.variant]).strip(),
        f"{one.runs:,}",
        _change(asked.cpus, enough.cpus),
        f"{max(0, one.importance['cpus']):.0%}",
        _change(*memory),
        f"{max(0, one.importance['memory_mib']):.0%}",
        *map(_error, (one.lightgbm, one.random_forest)),
    ]


def _change(asked: object, enough: object) -> str:
    return str(asked or "-") if asked == enough else f"{asked} to {enough}"


def _error(error: "Error") -> str:
    return f"{error.mae_seconds:,.0f} s" + ("" if error.wmape is None else f", {error.wmape:.0%}")
