"""`gputide predict` and `gputide backtest`, which run the predictor on files. They need no server."""

import csv
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gputide.cli import terminal
from gputide.cli.analysis.common import read_history, report_unused_columns, require_predictor
from gputide.cli.terminal import FILE
from gputide.core.history.csv_format import PREDICTED_COLUMNS, read_jobs, unknown_columns
from gputide.core.history.runs import Job, Run
from gputide.core.tables.reading import Source
from scheduler import Rules

if TYPE_CHECKING:
    from predictor import Prediction
    from predictor.methods import Method

# A backtest shows how many runs would not have finished if every estimate had been multiplied by each of these.
_COEFFICIENTS = (1, 1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3, 4, 6, 10)

_risk_option = click.option(
    "--risk", type=terminal.RISK, default="0.01", show_default=True, help="Of outlasting the reservation."
)
_method_option = click.option(
    "--method",
    default="default",
    metavar="NAME",
    help="The paper's are uslgb and usxgb, with one coefficient uslgb-common and usxgb-common, and with none lgb and "
    "xgb. [default: default]",
)


def _load_method(typed_name: str) -> "Method":
    """Return the function that trains the named method's model."""
    require_predictor()
    from predictor.methods import METHODS

    # The option itself cannot be a Choice, since listing the methods needs the predictor's libraries.
    choice = click.Choice(list(METHODS), case_sensitive=False)
    name = choice.convert(typed_name, param=None, ctx=None)
    return METHODS[name]


@click.command()
@click.argument("tasks", type=FILE)
@click.option("--history", type=FILE, required=True, help="History CSV, sacct's output or SWF.")
@_risk_option
@_method_option
@terminal.json_option
def predict(tasks: Path, history: Path, risk: float, method: str, as_json: bool) -> None:
    """Predict the run times of the tasks in a CSV file, and print a row for each.

    If the history records what its runs used, each row also has the CPUs and memory that would be enough.

    \b
    Example:
      gputide predict --risk 0.05 --history history.csv tasks.csv
    """
    train = _load_method(method)
    source = Source.open(tasks)
    jobs = read_jobs(source)
    report_unused_columns(tasks, unknown_columns(source))
    runs = read_history(history).runs

    columns = list(PREDICTED_COLUMNS)
    if model := train(runs):
        predictions = model.predict(jobs)
        rows = [_predicted_row(job, prediction, risk) for job, prediction in zip(jobs, predictions, strict=True)]
    else:
        terminal.say("There are too few completed runs to predict from, so every task gets its limit or the default.")
        rows = [_row_without_history(job) for job in jobs]
    if any(run.peak_memory_mib is not None or run.cpus_used is not None for run in runs):
        columns += ["cpus", "memory_mib"]
        _add_sufficient_sizes(rows, jobs, runs)

    if as_json:
        terminal.print_json(rows)
    else:
        writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _predicted_row(job: Job, prediction: "Prediction", risk: float) -> dict[str, Any]:
    reserved_seconds = prediction.bound(risk)
    if prediction.is_guess:
        reserved_seconds = max(reserved_seconds, Rules.default_run_seconds)
    reserved_seconds = job.within_limit(_round_up_to_millisecond(reserved_seconds))
    expected_seconds = min(_round_up_to_millisecond(prediction.expected_seconds), reserved_seconds)
    return {
        "expected_seconds": expected_seconds,
        "reserved_seconds": reserved_seconds,
        "basis": prediction.basis,
        "runs": prediction.runs,
    }


def _row_without_history(job: Job) -> dict[str, Any]:
    seconds = job.limit_seconds or Rules.default_run_seconds
    return {"expected_seconds": seconds, "reserved_seconds": seconds, "basis": "no_history", "runs": 0}


def _round_up_to_millisecond(seconds: float) -> float:
    return math.ceil(seconds * 1000) / 1000


def _add_sufficient_sizes(rows: list[dict[str, Any]], jobs: Sequence[Job], runs: Sequence[Run]) -> None:
    """Add to each job's row the CPUs and memory that would be enough for it."""
    from predictor.sizing import Sizers

    sizers = Sizers(runs)
    for row, job in zip(rows, jobs, strict=True):
        row.update(asdict(sizers.trim(job)))


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--split",
    type=click.Choice(["later", "new-variant", "new-gpu"]),
    default="later",
    show_default=True,
    help="Which runs are hidden from the model.",
)
@_risk_option
@_method_option
@terminal.json_option
def backtest(file: Path, split: str, risk: float, method: str, as_json: bool) -> None:
    """Show how well a method would have predicted the runs in a history file.

    \b
    Example:
      gputide backtest --method uslgb --split new-variant history.csv
    """
    train = _load_method(method)
    from predictor.backtest import Backtest

    result = Backtest.of(read_history(file).runs, train, split)
    figures = result.figures(risk)
    unfinished_by_coefficient = {coefficient: result.unfinished(coefficient) for coefficient in _COEFFICIENTS}
    if as_json:
        curve = [
            {"coefficient": coefficient, "unfinished": share}
            for coefficient, share in unfinished_by_coefficient.items()
        ]
        inputs = [{"name": name, "mape": mape} for name, mape in result.selection]
        terminal.print_json(figures | {"curve": curve, "inputs": inputs})
        return

    _print_figures(figures, risk)
    if result.selection:
        click.echo()
        input_rows = [(name, f"{mape:.1%}") for name, mape in result.selection]
        terminal.print_table(("Input chosen", "MAPE with it"), input_rows)
    click.echo()
    curve_rows = [(f"{coefficient:g}", f"{share:.2%}") for coefficient, share in unfinished_by_coefficient.items()]
    terminal.print_table(("If every estimate were multiplied by", "Unfinished"), curve_rows)


def _print_figures(figures: Mapping[str, Any], risk: float) -> None:
    rows = [
        ("Runs tested", f"{figures['runs']:,}"),
        ("Finished in their reservation", f"{figures['finished']:.2%}, for a risk of {risk * 100:g}%"),
        ("Ran past their own limit, and so fit in none", f"{figures['past_limit']:.2%}"),
        ("Utilisation of reserved time", f"{figures['utilisation']:.1%}"),
        ("MAPE of the estimate", f"{figures['mape']:.1%}"),
        ("MAPE of the reservation", f"{figures['reserved_mape']:.1%}"),
        ("Median error of the estimate", f"{figures['median_error']:.1%}"),
    ]
    terminal.print_table(None, rows)
