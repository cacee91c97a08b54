"""`gputide simulate`. It needs no server."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from gputide.cli import terminal
from gputide.cli.terminal import DURATION, FILE, json_option, number, say
from gputide.core.errors import InputError, shown
from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from gputide.core.units import DAY, counted
from gputide.simulation import wording
from scheduler import Order, Rules

F = TypeVar("F", bound=Callable[..., Any])


def _policy_option(others: str, default: str = "default") -> Callable[[F], F]:
    help_text = f"Give it again to compare, or give all. [default: {default}; also {others}]"
    return click.option("--policy", "policies", multiple=True, default=[default], metavar="NAME", help=help_text)


def _walk_options(*, period: str, cores: int) -> Callable[[F], F]:
    options = [
        click.option("--machines", type=click.IntRange(1, 1000), default=24, show_default=True, help="On average."),
        click.option("--spread", type=click.IntRange(0, 1000), default=8, show_default=True, help="More or fewer."),
        click.option(
            "--period", "period_seconds", type=DURATION, default=period, show_default=True, help="Between changes."
        ),
        click.option("--cores", type=click.IntRange(1, 4096), default=cores, show_default=True, help="Of a machine."),
        _seed_option,
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_seed_option = click.option(
    "--seed", type=int, default=0, show_default=True, help="The same seed gives the same result."
)


@click.group()
def simulate() -> None:
    """Run the planner and the predictor on a simulated clock.

    \b
    Example:
      gputide simulate replay history.csv --hosts 4x8 --windows "Mon-Sun 19:00-08:00; Sat-Sun"
    """
    terminal.needs_predictor()


@simulate.command()
@click.argument("history", type=FILE)
@click.option("--hosts", required=True, metavar="NxGPUS", help="Such as 4x8, or 2x8,1x4.")
@click.option(
    "--windows",
    "all_windows",
    required=True,
    multiple=True,
    metavar="SPEC",
    help="Lent hours. Give it again to compare.",
)
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="Of those hours.")
@_policy_option("limits, kill, fcfs, round-robin, min-min")
@click.option("--resumable", type=number(0, 1), default="0", metavar="SHARE", help="Of the tasks, from 0 to 1.")
@click.option("--save-time", type=DURATION, default="300s", show_default=True, help="At the end of each piece.")
@click.option(
    "--standby",
    type=click.IntRange(0, 10_000),
    default=0,
    metavar="COUNT",
    help="Endless tasks of one GPU, on standby.",
)
@click.option(
    "--order", type=click.Choice([order.value for order in Order]), default=Rules.order.value, show_default=True
)
@click.option("--horizon-days", type=click.IntRange(1, 365), default=Rules.horizon_seconds // DAY, show_default=True)
@click.option(
    "--html", type=click.Path(dir_okay=False, writable=True, path_type=Path), help="Write a report with a timeline."
)
@json_option
def replay(
    history: Path,
    hosts: str,
    all_windows: Sequence[str],
    tz: str,
    policies: Sequence[str],
    resumable: float,
    save_time: int,
    standby: int,
    order: str,
    horizon_days: int,
    html: Path | None,
    as_json: bool,
) -> None:
    """Replay a history CSV on hosts that are lent by the week.

    `gputide history export` writes such a file. With several --windows, it shows what lending other hours would do.

    \b
    Example:
      gputide simulate replay history.csv --hosts 1x4 --windows "19:00-08:00" --windows "19:00-08:00; Sat-Sun"
    """
    from gputide.simulation import policies as known
    from gputide.simulation import replay as replays
    from gputide.simulation import report

    sizes, names = replays.parse_hosts(hosts), terminal.chosen(policies, known.FOR_LENT_TIME)
    rules = Rules(order=Order(order), horizon_seconds=horizon_days * DAY)
    scenes = [
        replays.Scene(sizes, windows, tz, resumable, save_time, rules, standby)
        for windows in dict.fromkeys(all_windows)
    ]
    if html and not html.parent.is_dir():
        raise InputError(f"There is no folder {shown(str(html.parent))} to write the report in.")
    runs = read_timed(history)
    _remark_on(runs, max(sizes))
    results = {}
    for scene in scenes:
        for name in names:
            label = name if len(scenes) == 1 else scene.windows if len(names) == 1 else f"{name}, {scene.windows}"
            with terminal.progress_bar(label) as progress:
                results[label] = replays.replay(runs, scene, name, progress)
    _print({label: result.figures for label, result in results.items()}, as_json=as_json)
    if html:
        html.write_text(report.page(history.name, results), encoding="utf-8")
        say(f"The report is in {html}.")


@simulate.command()
@click.argument("nodes", type=FILE)
@click.argument("pods", type=FILE)
@click.option("--load", type=number(0.01, 10), default="1.3", show_default=True, help="GPUs asked for, over all GPUs.")
@_seed_option
@_policy_option("best-fit, random")
@json_option
def pack(nodes: Path, pods: Path, load: float, seed: int, policies: Sequence[str], as_json: bool) -> None:
    """Fill a cluster with pods that never leave, from lists in Alibaba's 2023 format.

    \b
    Example:
      gputide simulate pack nodes.csv pods.csv --load 1.3 --seed 1
    """
    from gputide.simulation import pack as packing

    names, hosts = terminal.chosen(policies, packing.POLICIES), packing.read_nodes(nodes)
    requests = packing.read_pods(pods, hosts)
    _compare(names, lambda name, progress: packing.pack(hosts, requests, load, seed, name, progress), as_json=as_json)


@simulate.command()
@click.argument("jobs", type=FILE)
@_walk_options(period="20m", cores=24)
@_policy_option("first-fit-aware, first-fit-unaware, target-stretch, target-asap, packed-target-asap")
@json_option
def capacity(jobs: Path, policies: Sequence[str], as_json: bool, **options: int) -> None:
    """Run jobs on machines that are switched off and on without notice.

    JOBS has the columns release_seconds, run_seconds and cores.

    \b
    Example:
      gputide simulate capacity jobs.csv --policy default --policy target-asap
    """
    from gputide.simulation import host_outages as varying
    from gputide.simulation import policies as known

    names = terminal.chosen(policies, known.FOR_VARYING_CAPACITY)
    trace, walk = varying.read_jobs(jobs), varying.Walk(**options)
    _compare(names, lambda name, progress: varying.simulate(trace, walk, name, progress), as_json=as_json)


@simulate.command()
@click.argument("jobs", type=FILE)
@_walk_options(period="1h", cores=2)
@click.option(
    "--sections", "count", type=click.IntRange(1, 10_000), default=200, show_default=True, help="Periods to run."
)
@click.option("--save-time", type=DURATION, default="300s", show_default=True, help="A restore takes as long.")
@_policy_option("greedy-goodput, greedy-yield, greedy-both, dp-goodput, dp-yield, dp-both", default="all")
@json_option
def checkpoints(jobs: Path, count: int, save_time: int, policies: Sequence[str], as_json: bool, **options: int) -> None:
    """Choose which endless jobs keep running, and which save, as capacity changes.

    JOBS is as for `capacity`. Only its widths are used.

    \b
    Example:
      gputide simulate checkpoints jobs.csv --save-time 10m
    """
    from gputide.simulation import checkpoint_policies
    from gputide.simulation import checkpoints as saving
    from gputide.simulation import host_outages as varying

    names, trace, walk = (
        terminal.chosen(policies, checkpoint_policies.POLICIES),
        varying.read_jobs(jobs),
        varying.Walk(**options),
    )
    _compare(
        names, lambda name, progress: saving.simulate(trace, walk, count, save_time, name, progress), as_json=as_json
    )


@simulate.command()
@click.argument("profiles", type=FILE)
@click.option("--hosts", type=click.IntRange(1, 100), default=16, show_default=True, help="Of 8 GPUs and 48 CPUs.")
@_seed_option
@json_option
def sizing(profiles: Path, hosts: int, seed: int, as_json: bool) -> None:
    """Compare each order of the queue with and without right-sizing, on tasks generated from Synergy's profiles.

    \b
    Example:
      gputide simulate sizing synergy.json --seed 1
    """
    from gputide.simulation import sizing as trimming

    workload = trimming.Workload.generate(trimming.read_profiles(profiles), seed)
    cases = {order + ", trimmed" * trims: (order, trims) for order in Order for trims in (False, True)}

    def run(name: str, progress: Callable[[float], None]) -> wording.Figures:
        order, trims = cases[name]
        return trimming.simulate(workload, hosts, order, progress, trims=trims)

    _compare(list(cases), run, as_json=as_json)


def _remark_on(runs: Sequence[Run], most_gpus: int) -> None:
    if too_wide := sum((run.job.gpus or 1) > most_gpus for run in runs):
        say(f"Wider than any host, so counted as not finished: {counted(too_wide, 'task')}.")
    if without := sum(not run.job.gpus for run in runs):
        say(f"With no number of GPUs, so given one each: {counted(without, 'task')}.")


def _compare(
    names: Sequence[str], run: Callable[[str, Callable[[float], None]], wording.Figures], *, as_json: bool
) -> None:
    results = {}
    for name in names:
        with terminal.progress_bar(name) as progress:
            results[name] = run(name, progress)
    _print(results, as_json=as_json)


def _print(results: Mapping[str, wording.Figures], *, as_json: bool) -> None:
    if as_json:
        terminal.print_results([{"name": name, **figures} for name, figures in results.items()])
    else:
        terminal.print_table(["", *results], wording.rows(list(results.values())))
