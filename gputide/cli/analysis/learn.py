"""`gputide learn`, which trains and tests the neural scheduler and forecaster. It needs no server."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import click

from gputide.cli import terminal
from gputide.cli.progress_bars import computation_bar
from gputide.cli.terminal import say
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.history.loading import read_timed
from gputide.core.units import HOUR

if TYPE_CHECKING:
    from gputide.simulation.learned.study import Study


class _Column(NamedTuple):
    metric: str
    title: str
    describe: Callable[[float], str]


def _describe_share(share: float) -> str:
    return f"{share:.1%}"


def _describe_hours(seconds: float) -> str:
    return f"{seconds / HOUR:.1f} h"


_POLICY_COLUMNS = (
    _Column("load_deviation", "Load deviation", _describe_share),
    _Column("timeout_seconds", "Timeout", _describe_hours),
    _Column("efficiency", "Efficiency", _describe_share),
    _Column("utilisation", "Utilisation", _describe_share),
    _Column("goodput", "Goodput", _describe_share),
    _Column("finished", "Finished", _describe_share),
    _Column("wait_seconds", "Wait", _describe_hours),
    _Column("promised", "Promised", _describe_share),
)


@click.command()
@click.argument("history", type=terminal.FILE)
@click.option("--hosts", required=True, metavar="NxGPUS", help="Such as 4x8, or 2x8,1x4.")
@click.option("--windows", required=True, metavar="SPEC", help="Lent hours.")
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="Of those hours.")
@click.option("--resumable", type=terminal.number_between(0, 1), default="0", metavar="SHARE", help="Of the tasks.")
@click.option("--seeds", type=click.IntRange(2, 20), default=3, show_default=True, help="It must win with each.")
@click.option("--episodes", type=click.IntRange(1, 1000), default=8, show_default=True, help="Of 500 tasks each.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="learned.json", show_default=True)
@terminal.json_option
def learn(
    history: Path,
    hosts: str,
    windows: str,
    tz: str,
    resumable: float,
    seeds: int,
    episodes: int,
    out: Path,
    as_json: bool,
) -> None:
    """Train a neural scheduler and forecaster (experimental).

    Both are trained on the earlier weeks of a history, and tested on its later weeks.

    \b
    Example:
      gputide learn history.csv --hosts 4x8 --windows "Mon-Sun 19:00-08:00; Sat-Sun"
    """
    if not all(importlib.util.find_spec(package) for package in ("torch", "lightgbm")):
        raise GputideError("This needs PyTorch. Install it with: pip install 'gputide[learned]'")
    from gputide.simulation.learned.study import study
    from gputide.simulation.replay import Scene, parse_hosts

    if not os.access(out.parent, os.W_OK):
        raise InputError(f"The model cannot be written in {shown(str(out.parent))}.")
    if out.exists() and out.samefile(history):
        raise InputError("--out names the history itself.")
    scene = Scene(parse_hosts(hosts), windows, zone=tz, resumable_share=resumable)
    runs = read_timed(history)
    with computation_bar("Learning, which takes some minutes") as on_progress:
        result = study(runs, scene, seeds, episodes, on_progress)
    result.model.write(out)

    if as_json:
        model_fields = {
            "model": str(out),
            "policy_wins": result.model.policy_wins,
            "late_policy_wins": result.model.late_policy_wins,
            "forecaster_wins": result.model.forecaster_wins,
        }
        terminal.print_json(asdict(result) | model_fields)
    else:
        _print_study(result)
    say(f"The model is in {out}. Name it in GPUTIDE_LEARNED_MODEL, and a server uses it for whatever it has won.")
    if result.model.late_policy_wins:
        say("A server promises late only if you also set GPUTIDE_POLICY=learned-late.")


def _print_study(result: "Study") -> None:
    say(
        f"Trained on {result.trained_runs:,} runs, and tested on the {result.tested_runs:,} of the next "
        f"{result.tested_days:.0f} days. Figures are means over the seeds, ± half their range."
    )
    _print_policies(result)
    _print_forecasters(result)
    _print_verdict("policy", wins=result.model.policy_wins)
    _print_verdict("policy with late promises", wins=result.model.late_policy_wins)
    _print_verdict("forecaster", wins=result.model.forecaster_wins)


def _print_policies(result: "Study") -> None:
    rows = []
    for name, metrics_by_seed in result.policies.items():
        row = [name]
        for column in _POLICY_COLUMNS:
            values = [metrics[column.metric] for metrics in metrics_by_seed]
            row.append(_describe_mean(values, column.describe))
        rows.append(row)
    titles = [column.title for column in _POLICY_COLUMNS]
    terminal.print_table(["Policy", *titles], rows)


def _print_forecasters(result: "Study") -> None:
    rows = []
    for name, scores in result.forecasters.items():
        violations = _describe_mean([score.violations for score in scores], _describe_share)
        utilisation = _describe_mean([score.utilisation or 0 for score in scores], _describe_share)
        rows.append([name, violations, utilisation])
    terminal.print_table(["Forecaster", "Violations", "Utilisation"], rows)


def _print_verdict(role: str, *, wins: bool) -> None:
    verdict = "beats" if wins else "does not beat"
    click.echo(f"As the {role} it {verdict} the default.")


def _describe_mean(values: Sequence[float], describe: Callable[[float], str]) -> str:
    """Describe the mean of some values and, if there are several, half their range."""
    mean = describe(fmean(values))
    if len(values) == 1:
        return mean
    half_range = (max(values) - min(values)) / 2
    return f"{mean} ± {describe(half_range)}"
