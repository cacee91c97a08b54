"""`gputide sizes`, which finds workloads that ask for more than they need. It needs no server."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gputide.cli import terminal
from gputide.cli.analysis.common import read_history, require_predictor
from gputide.core.errors import InputError
from gputide.core.units import describe_mib

if TYPE_CHECKING:
    from predictor.sizing.review import Error, Review


@click.command()
@click.argument("file", type=terminal.FILE)
@terminal.json_option
def sizes(file: Path, as_json: bool) -> None:
    """Show which workloads ask for more CPUs or memory than they need.

    FILE is a history file. The column "Matters" is a resource's permutation importance for run time, and a resource
    that is above 5% is never trimmed. The last two columns are each model's MAE and WMAPE of run time, measured on the
    last fifth of the workload's runs.

    \b
    Example:
      gputide sizes history.csv
    """
    require_predictor()
    from predictor.sizing import MIN_RUNS
    from predictor.sizing.review import review

    runs = read_history(file).runs
    reviews = sorted(review(runs), key=lambda workload: workload.runs, reverse=True)
    if not reviews:
        raise InputError(f"{file.name} names no workload that has {MIN_RUNS} completed runs.")
    if as_json:
        terminal.print_json({"results": [asdict(workload) for workload in reviews]})
    else:
        headings = ("Workload", "Runs", "CPUs", "Matters", "Memory", "Matters", "LightGBM", "Random forest")
        terminal.print_table(headings, [_review_row(workload) for workload in reviews])


def _review_row(review: "Review") -> list[str]:
    asked_memory = _describe_memory(review.asked.memory_mib)
    enough_memory = _describe_memory(review.enough.memory_mib)
    return [
        f"{review.workload} {review.variant}".strip(),
        f"{review.runs:,}",
        _describe_change(review.asked.cpus, review.enough.cpus),
        _describe_importance(review.importance["cpus"]),
        _describe_change(asked_memory, enough_memory),
        _describe_importance(review.importance["memory_mib"]),
        _describe_error(review.lightgbm),
        _describe_error(review.random_forest),
    ]


def _describe_memory(memory_mib: int | None) -> str | None:
    return describe_mib(memory_mib) if memory_mib else None


def _describe_change(asked: object, enough: object) -> str:
    if asked != enough:
        return f"{asked} to {enough}"
    return str(asked or "-")


def _describe_importance(importance: float) -> str:
    # The importance of a resource that does not matter can come out below zero by chance.
    return f"{max(0, importance):.0%}"


def _describe_error(error: "Error") -> str:
    mae = f"{error.mae_seconds:,.0f} s"
    return mae if error.wmape is None else f"{mae}, {error.wmape:.0%}"
