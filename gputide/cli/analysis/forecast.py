"""`gputide forecast`, which tests forecasts of demand against a history. It needs no server."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from gputide.cli import terminal
from gputide.cli.analysis.common import print_json_results, require_predictor, resolve_names
from gputide.cli.terminal import FILE

if TYPE_CHECKING:
    from predictor.demand import Score

_RISK_LEVELS = (0.01, 0.02, 0.05, 0.1, 0.2)
_HEADINGS = (
    "Method",
    "Risk",
    "Violations",
    "GPUs",
    "CPUs",
    "Memory",
    "False-safe",
    "Utilisation",
    "Wasted",
    "Oversubscription",
)


class _Result(NamedTuple):
    method: str
    risk: float
    score: "Score"


@click.command()
@click.argument("file", type=FILE)
@click.option("--nodes", type=FILE, help="Alibaba's node list, for the capacity. [default: the highest demand]")
@click.option("--risk", type=terminal.RISK, default="0.05", show_default=True, help="Of demand passing the envelope.")
@click.option("--sweep", is_flag=True, help="Try risks from 1% to 20%.")
@click.option("--horizon-hours", type=click.IntRange(1, 168), default=1, show_default=True, help="How far ahead.")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["default"],
    metavar="NAME",
    help="Give it again to compare, or give all. The paper's is conformal, its baselines are conservative, average and "
    "quantile, and its ablations per-resource, no-calendar and no-arrivals. [default: default]",
)
@terminal.json_option
def forecast(
    file: Path, nodes: Path | None, risk: float, sweep: bool, horizon_hours: int, methods: Sequence[str], as_json: bool
) -> None:
    """Show how well a forecast would have bounded past demand.

    The forecast is an envelope: an upper bound on the demand in each hour. FILE is a history CSV or Alibaba's pod list.

    \b
    Example:
      gputide forecast history.csv --method default --method conformal
    """
    require_predictor()
    from predictor.demand import explain, files
    from predictor.demand.methods import METHODS, backtest

    method_names = resolve_names(methods, METHODS, noun="method")
    demand = files.read(file, nodes)
    risk_levels = _RISK_LEVELS if sweep else [risk]
    results = []
    for name in method_names:
        for risk_level in risk_levels:
            score = backtest(demand, METHODS[name], risk_level, horizon_hours)
            results.append(_Result(name, risk_level, score))

    if as_json:
        print_json_results([{"name": result.method, "risk": result.risk, **asdict(result.score)} for result in results])
    elif len(results) == 1:
        click.echo(explain(results[0].score, risk))
    else:
        terminal.print_table(_HEADINGS, [_result_row(result) for result in results])


def _result_row(result: _Result) -> tuple[str, ...]:
    score = result.score
    return (
        result.method,
        f"{result.risk * 100:g}%",
        f"{score.violations:.1%}",
        *(f"{miss_rate:.1%}" for miss_rate in score.violations_by_resource.values()),
        f"{score.false_safe:.1%}",
        "-" if score.utilisation is None else f"{score.utilisation:.1%}",
        f"{score.wasted_capacity:.2%}",
        "-" if score.oversubscription is None else f"{score.oversubscription:,.2f}",
    )
