"""`gputide learn`. It needs no server."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import click

from gputide.cli import terminal
from gputide.cli.terminal import say
from gputide.core.errors import GputideError, InputError, shown
from gputide.core.history.loading import read_timed

if TYPE_CHECKING:
    from gputide.simulation.learned.study import Study

_SHARE = "{:.1%}".format
_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "load_deviation": ("Load deviation", _SHARE),
    "timeout_seconds": ("Timeout", lambda seconds: f"{seconds / 3600:.1f} h"),
    "efficiency": ("Efficiency", _SHARE),
    "utilisation": ("Utilisation", _SHARE),
    "goodput": ("Goodput", _SHARE),
}


@click.command()
@click.argument("history", type=terminal.FILE)
@click.option("--hosts", required=True, metavar="NxGPUS", help="Such as 4x8, or 2x8,1x4.")
@click.option("--windows", required=True, metavar="SPEC", help="Lent hours.")
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="Of those hours.")
@click.option("--resumable", type=terminal.number(0, 1), default="0", metavar="SHARE", help="Of the tasks.")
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
    """Experimental: train a neural scheduler and forecaster on a history, and test them on its later weeks.

    \b
    Example:
      gputide learn history.csv --hosts 4x8 --windows "Mon-Sun 19:00-08:00; Sat-Sun"
    """
    if not all(map(importlib.util.find_spec, ("torch", "lightgbm"))):
        raise GputideError("This needs PyTorch. Install it with: pip install 'gputide[learned]'")
    from gputide.simulation.learned.study import study
    from gputide.simulation.replay import Scene, parse_hosts

    if not os.access(out.parent, os.W_OK):
        raise InputError(f"The model cannot be written in {shown(str(out.parent))}.")
    if out.exists() and out.samefile(history):
        raise InputError("--out names the history itself.")
    scene, runs = Scene(parse_hosts(hosts), windows, tz, resumable), read_timed(history)
    with terminal.progress_bar("Learning, which takes some minutes") as progress:
        found = study(runs, scene, seeds, episodes, progress)
    found.model.write(out)
    if as_json:
        terminal.print_json(asdict(found) | {"model": str(out)} | _verdicts(found))
    else:
        _print(found)
    say(f"The model is in {out}. Name it in GPUTIDE_LEARNED_MODEL, and a server uses it for whatever it has won.")


def _verdicts(found: "Study") -> dict[str, bool]:
    return {"policy_wins": found.model.policy_wins, "forecaster_wins": found.model.forecaster_wins}


def _print(found: "Study") -> None:
    say(
        f"Trained on {found.trained_runs:,} runs, and tested on the {found.tested_runs:,} of the next "
        f"{found.tested_days:.0f} days. Figures are means over the seeds, ± half their range."
    )
    terminal.print_table(
        ["Policy", *(title for title, _ in _COLUMNS.values())],
        [
            [name, *(_spread([own[key] for own in seeds], spell) for key, (_, spell) in _COLUMNS.items())]
            for name, seeds in found.policies.items()
        ],
    )
    terminal.print_table(
        ["Forecaster", "Violations", "Utilisation"],
        [
            [name, _spread([s.violations for s in seeds], _SHARE), _spread([s.utilisation or 0 for s in seeds], _SHARE)]
            for name, seeds in found.forecasters.items()
        ],
    )
    for name, wins in _verdicts(found).items():
        click.echo(f"As the {name.removesuffix('_wins')} it {'beats' if wins else 'does not beat'} the default.")


def _spread(values: Sequence[float], spell: Callable[[float], str]) -> str:
    return spell(fmean(values)) + f" ± {spell((max(values) - min(values)) / 2)}" * (len(values) > 1)
