"""`gputide forecast`. It needs no server."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from gputide.cli import terminal
from gputide.cli.terminal import FILE

_SWEEP = (0.01, 0.02, 0.05, 0.1, 0.2)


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
    """Show how well an envelope would have bounded the hourly demand in history CSV, or in Alibaba's pod list.

    \b
    Example:
      gputide forecast history.csv --method default --method conformal
    """
    terminal.needs_predictor()
    from predictor.demand import explain, files
    from predictor.demand.methods import METHODS, backtest

    names, series = terminal.chosen(methods, METHODS, "method"), files.read(file, nodes)
    scores = [
        (name, level, backtest(series, METHODS[name], level, horizon_hours))
        for name in names
        for level in (_SWEEP if sweep else [risk])
    ]
    if as_json:
        terminal.print_results([{"name": name, "risk": level, **asdict(score)} for name, level, score in scores])
    elif len(scores) == 1:
        click.echo(explain(scores[0][2], risk))
    else:
        terminal.print_table(
            ("Method", "Risk", "Violations", "Utilisation", "Oversubscription"),
            [
                (
                    name,
                    f"{level * 100:g}%",
                    f"{score.violations:.1%}",
                    "-" if score.utilisation is None else f"{score.utilisation:.1%}",
                    "-" if score.oversubscription is None else f"{score.oversubscription:,.2f}",
                )
                for name, level, score in scores
            ],
        )
