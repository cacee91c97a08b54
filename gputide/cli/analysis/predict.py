"""`gputide predict` and `gputide backtest`. They need no server."""

import csv
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gputide.cli import terminal
from gputide.cli.analysis import history
from gputide.cli.terminal import FILE
from gputide.core.history.csv_format import PREDICTED_COLUMNS, read_jobs, unknown_columns
from gputide.core.history.runs import Job
from gputide.core.tables.reading import Source
from scheduler import Rules

if TYPE_CHECKING:
    from predictor import Prediction
    from predictor.methods import Method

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


def _method(name: str) -> "Method":
    terminal.needs_predictor()
    from predictor.methods import METHODS

    return METHODS[click.Choice(list(METHODS), case_sensitive=False).convert(name, None, None)]


@click.command()
@click.argument("tasks", type=FILE)
@click.option("--history", "past", type=FILE, required=True, help="History CSV, sacct's output or SWF.")
@_risk_option
@_method_option
@terminal.json_option
def predict(tasks: Path, past: Path, risk: float, method: str, as_json: bool) -> None:
    """Predict the run times of the tasks in a CSV file, and print a row for each.

    Where the history has what its runs used, the row also has the CPUs and memory that would be enough.

    \b
    Example:
      gputide predict --risk 0.05 --history history.csv tasks.csv
    """
    train, jobs = _method(method), read_jobs(source := Source.open(tasks))
    history.remark_on(tasks, unknown_columns(source))
    runs, columns = history.read(past).runs, list(PREDICTED_COLUMNS)
    if model := train(runs):
        rows = [_row(job, prediction, risk) for job, prediction in zip(jobs, model.predict(jobs), strict=True)]
    else:
        terminal.say("There are too few completed runs to predict from, so every task gets its limit or the default.")
        rows = [_row(job, None, risk) for job in jobs]
    if any(run.peak_memory_mib is not None or run.cpus_used is not None for run in runs):
        from predictor.sizing import Sizers

        sizers, columns = Sizers(runs), [*columns, "cpus", "memory_mib"]
        rows = [row | asdict(sizers.trim(job)) for row, job in zip(rows, jobs, strict=True)]
    if as_json:
        terminal.print_json(rows)
    else:
        writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _row(job: Job, prediction: "Prediction | None", risk: float) -> dict[str, Any]:
    if prediction is None:
        seconds = job.limit_seconds or Rules.default_run_seconds
        return {"expected_seconds": seconds, "reserved_seconds": seconds, "basis": "no_history", "runs": 0}
    reserved = max(prediction.bound(risk), Rules.default_run_seconds if prediction.is_guess else 0)
    reserved = job.within_limit(math.ceil(reserved * 1000) / 1000)
    expected = min(math.ceil(prediction.expected_seconds * 1000) / 1000, reserved)
    return {
        "expected_seconds": expected,
        "reserved_seconds": reserved,
        "basis": prediction.basis,
        "runs": prediction.runs,
    }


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
    train = _method(method)
    from predictor.backtest import Backtest

    result = Backtest.of(history.read(file).runs, train, split)
    figures, curve = result.figures(risk), {factor: result.unfinished(factor) for factor in _COEFFICIENTS}
    if as_json:
        points = [{"coefficient": factor, "unfinished": share} for factor, share in curve.items()]
        inputs = [{"name": name, "mape": mape} for name, mape in result.selection]
        terminal.print_json(figures | {"curve": points, "inputs": inputs})
        return
    terminal.print_table(
        None,
        [
            ("Runs tested", f"{figures['runs']:,}"),
            ("Finished in their reservation", f"{figures['finished']:.2%}, for a risk of {risk * 100:g}%"),
            ("Ran past their own limit, and so fit in none", f"{figures['past_limit']:.2%}"),
            ("Utilisation of reserved time", f"{figures['utilisation']:.1%}"),
            ("MAPE of the estimate", f"{figures['mape']:.1%}"),
            ("MAPE of the reservation", f"{figures['reserved_mape']:.1%}"),
            ("Median error of the estimate", f"{figures['median_error']:.1%}"),
        ],
    )
    if result.selection:
        click.echo()
        terminal.print_table(("Input chosen", "MAPE with it"), [(n, f"{mape:.1%}") for n, mape in result.selection])
    click.echo()
    terminal.print_table(
        ("If every estimate were multiplied by", "Unfinished"), [(f"{c:g}", f"{s:.2%}") for c, s in curve.items()]
    )
