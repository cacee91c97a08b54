"""`gputide simulate`, which compares scheduling policies on a simulated clock. It needs no server."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gputide.cli import terminal
from gputide.cli.analysis.common import print_json_results, require_predictor, resolve_names
from gputide.cli.progress_bars import computation_bar
from gputide.cli.terminal import DURATION, FILE, json_option, number_between, say
from gputide.core.errors import InputError, shown
from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from gputide.core.units import DAY, counted
from gputide.simulation import wording
from scheduler import Order, Rules

if TYPE_CHECKING:
    from gputide.simulation.replay import Scene

F = TypeVar("F", bound=Callable[..., Any])
OnProgress = Callable[[float], None]

_seed_option = click.option(
    "--seed", type=int, default=0, show_default=True, help="The same seed gives the same result."
)


def _policy_option(other_policies: str, default: str = "default") -> Callable[[F], F]:
    help_text = f"Give it again to compare, or give all. [default: {default}; also {other_policies}]"
    return click.option("--policy", "policies", multiple=True, default=[default], metavar="NAME", help=help_text)


def _random_walk_options(*, period: str, cores: int) -> Callable[[F], F]:
    """Return a decorator with the options for the random walk that the number of working machines follows."""
    options = [
        click.option("--machines", type=click.IntRange(1, 1000), default=24, show_default=True, help="On average."),
        click.option("--spread", type=click.IntRange(0, 1000), default=8, show_default=True, help="More or fewer."),
        click.option(
            "--period", "period_seconds", type=DURATION, default=period, show_default=True, help="Between changes."
        ),
        click.option("--cores", type=click.IntRange(1, 4096), default=cores, show_default=True, help="Of a machine."),
        _seed_option,
    ]

    def add_options(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


@click.group()
def simulate() -> None:
    """Run the planner and the predictor on a simulated clock.

    \b
    Example:
      gputide simulate replay history.csv --hosts 4x8 --windows "Mon-Sun 19:00-08:00; Sat-Sun"
    """
    require_predictor()


@simulate.command()
@click.argument("history", type=FILE)
@click.option("--hosts", required=True, metavar="NxGPUS", help="Such as 4x8, or 2x8,1x4.")
@click.option(
    "--windows",
    "window_specs",
    required=True,
    multiple=True,
    metavar="SPEC",
    help="Lent hours. Give it again to compare.",
)
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="Of those hours.")
@_policy_option("limits, kill, fcfs, round-robin, min-min")
@click.option("--resumable", type=number_between(0, 1), default="0", metavar="SHARE", help="Of the tasks, from 0 to 1.")
@click.option(
    "--save-time", "save_seconds", type=DURATION, default="300s", show_default=True, help="At the end of each piece."
)
@click.option(
    "--standby",
    type=click.IntRange(0, 10_000),
    default=0,
    metavar="COUNT",
    help="Endless tasks of one GPU, on standby.",
)
@click.option(
    "--keep-paused",
    "pause_rooms",
    type=click.IntRange(0, 1000),
    multiple=True,
    metavar="GPUS",
    help="Paused tasks of one GPU that each host has memory for. Give it again to compare.",
)
@click.option(
    "--failed-pauses", type=number_between(0, 1), default="0", metavar="SHARE", help="Of the pauses, from 0 to 1."
)
@click.option(
    "--reclaims", type=number_between(0, 100), default="0", metavar="N", help="Random reclaims, per host and week."
)
@_seed_option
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
    window_specs: Sequence[str],
    tz: str,
    policies: Sequence[str],
    resumable: float,
    save_seconds: int,
    standby: int,
    pause_rooms: Sequence[int],
    failed_pauses: float,
    reclaims: float,
    seed: int,
    order: str,
    horizon_days: int,
    html: Path | None,
    as_json: bool,
) -> None:
    """Replay a history CSV on hosts that are lent by the week.

    `gputide history export` writes such a file. Give --windows several times to see what lending other hours
    would do, and --keep-paused to see what setting memory aside for paused tasks would do.

    \b
    Example:
      gputide simulate replay history.csv --hosts 1x4 --windows "19:00-08:00" --windows "19:00-08:00; Sat-Sun"
    """
    from gputide.simulation import pause_gain, report
    from gputide.simulation import replay as replay_simulation
    from gputide.simulation.policies import FOR_LENT_TIME

    gpus_by_host = replay_simulation.parse_hosts(hosts)
    policy_names = resolve_names(policies, FOR_LENT_TIME, noun="policy")
    rules = Rules(order=Order(order), horizon_seconds=horizon_days * DAY)
    scenes = [
        replay_simulation.Scene(
            gpus_by_host=gpus_by_host,
            windows=windows,
            zone=tz,
            resumable_share=resumable,
            save_seconds=save_seconds,
            rules=rules,
            standby_tasks=standby,
            keep_paused=room,
            failed_pause_share=failed_pauses,
            reclaims_per_week=reclaims,
            seed=seed,
        )
        for windows in dict.fromkeys(window_specs)
        for room in dict.fromkeys(pause_rooms or [0])
    ]
    if html and not html.parent.is_dir():
        raise InputError(f"There is no folder {shown(str(html.parent))} to write the report in.")
    if failed_pauses and not any(pause_rooms):
        raise InputError("With no room for paused tasks, no pause can fail. Give --keep-paused with --failed-pauses.")
    runs = read_timed(history)
    _report_unsuitable_runs(runs, most_gpus=max(gpus_by_host))

    results = {}
    for scene in scenes:
        for policy in policy_names:
            label = _replay_label(policy, scene, policy_names, scenes)
            with computation_bar(label) as on_progress:
                results[label] = replay_simulation.replay(runs, scene, policy, on_progress)
    _print_figures({label: result.figures for label, result in results.items()}, as_json=as_json)
    if html:
        with computation_bar("what pausing gains") as on_progress:
            gain = pause_gain.describe(runs, list(results.values()), on_progress)
        html.write_text(report.page(history.name, results, gain), encoding="utf-8")
        say(f"The report is in {html}.")


def _report_unsuitable_runs(runs: Sequence[Run], *, most_gpus: int) -> None:
    gpu_counts = [run.job.gpus for run in runs]
    if too_wide := [count for count in gpu_counts if count and count > most_gpus]:
        say(f"Wider than any host, so counted as not finished: {counted(len(too_wide), 'task')}.")
    if without_gpus := [count for count in gpu_counts if not count]:
        say(f"With no number of GPUs, so given one each: {counted(len(without_gpus), 'task')}.")


def _replay_label(policy: str, scene: "Scene", policies: Sequence[str], scenes: Sequence["Scene"]) -> str:
    """Name a replay by what sets it apart from the others."""
    parts = []
    if len(policies) > 1 or len(scenes) == 1:
        parts.append(policy)
    if any(other.windows != scene.windows for other in scenes):
        parts.append(scene.windows)
    if any(other.keep_paused != scene.keep_paused for other in scenes):
        parts.append(f"room for {scene.keep_paused}")
    return ", ".join(parts)


@simulate.command()
@click.argument("nodes", type=FILE)
@click.argument("pods", type=FILE)
@click.option(
    "--load", type=number_between(0.01, 10), default="1.3", show_default=True, help="GPUs asked for, over all GPUs."
)
@_seed_option
@_policy_option("best-fit, random")
@json_option
def pack(nodes: Path, pods: Path, load: float, seed: int, policies: Sequence[str], as_json: bool) -> None:
    """Fill a cluster with pods that never leave.

    NODES and PODS are lists in Alibaba's 2023 format.

    \b
    Example:
      gputide simulate pack nodes.csv pods.csv --load 1.3 --seed 1
    """
    from gputide.simulation import pack as packing

    policy_names = resolve_names(policies, packing.POLICIES, noun="policy")
    hosts = packing.read_nodes(nodes)
    requests = packing.read_pods(pods, hosts)

    def run_policy(policy: str, on_progress: OnProgress) -> wording.Figures:
        return packing.pack(hosts, requests, load, seed, policy, on_progress)

    _compare(policy_names, run_policy, as_json=as_json)


@simulate.command()
@click.argument("jobs", type=FILE)
@_random_walk_options(period="20m", cores=24)
@_policy_option("first-fit-aware, first-fit-unaware, target-stretch, target-asap, packed-target-asap")
@json_option
def capacity(jobs: Path, policies: Sequence[str], as_json: bool, **walk_options: int) -> None:
    """Run jobs on machines that are switched off and on without notice.

    JOBS has the columns release_seconds, run_seconds and cores.

    \b
    Example:
      gputide simulate capacity jobs.csv --policy default --policy target-asap
    """
    from gputide.simulation import host_outages
    from gputide.simulation.policies import FOR_VARYING_CAPACITY

    policy_names = resolve_names(policies, FOR_VARYING_CAPACITY, noun="policy")
    trace = host_outages.read_jobs(jobs)
    walk = host_outages.Walk(**walk_options)

    def run_policy(policy: str, on_progress: OnProgress) -> wording.Figures:
        return host_outages.simulate(trace, walk, policy, on_progress)

    _compare(policy_names, run_policy, as_json=as_json)


@simulate.command()
@click.argument("jobs", type=FILE)
@_random_walk_options(period="1h", cores=2)
@click.option(
    "--sections", "periods", type=click.IntRange(1, 10_000), default=200, show_default=True, help="Periods to run."
)
@click.option(
    "--save-time", "save_seconds", type=DURATION, default="300s", show_default=True, help="A restore takes as long."
)
@_policy_option("greedy-goodput, greedy-yield, greedy-both, dp-goodput, dp-yield, dp-both", default="all")
@json_option
def checkpoints(
    jobs: Path, periods: int, save_seconds: int, policies: Sequence[str], as_json: bool, **walk_options: int
) -> None:
    """Choose which endless jobs keep running, and which save, as capacity changes.

    JOBS has the same columns as for `capacity`, but only the number of cores is used.

    \b
    Example:
      gputide simulate checkpoints jobs.csv --save-time 10m
    """
    from gputide.simulation import checkpoint_policies, host_outages
    from gputide.simulation import checkpoints as checkpoint_simulation

    policy_names = resolve_names(policies, checkpoint_policies.POLICIES, noun="policy")
    trace = host_outages.read_jobs(jobs)
    walk = host_outages.Walk(**walk_options)

    def run_policy(policy: str, on_progress: OnProgress) -> wording.Figures:
        return checkpoint_simulation.simulate(trace, walk, periods, save_seconds, policy, on_progress)

    _compare(policy_names, run_policy, as_json=as_json)


@simulate.command()
@click.argument("profiles", type=FILE)
@click.option("--hosts", type=click.IntRange(1, 100), default=16, show_default=True, help="Of 8 GPUs and 48 CPUs.")
@_seed_option
@json_option
def sizing(profiles: Path, hosts: int, seed: int, as_json: bool) -> None:
    """Compare each order of the queue with and without right-sizing.

    The tasks are generated from PROFILES, which is a file of Synergy's profiles.

    \b
    Example:
      gputide simulate sizing synergy.json --seed 1
    """
    from gputide.simulation import sizing as sizing_simulation

    workload = sizing_simulation.Workload.generate(sizing_simulation.read_profiles(profiles), seed)
    cases = {}
    for order in Order:
        cases[order.value] = (order, False)
        cases[f"{order.value}, trimmed"] = (order, True)

    def run_case(name: str, on_progress: OnProgress) -> wording.Figures:
        order, is_trimmed = cases[name]
        return sizing_simulation.simulate(workload, hosts, order, on_progress, trims=is_trimmed)

    _compare(list(cases), run_case, as_json=as_json)


def _compare(names: Sequence[str], run: Callable[[str, OnProgress], wording.Figures], *, as_json: bool) -> None:
    """Run one simulation for each name, and print their figures side by side."""
    figures_by_name = {}
    for name in names:
        with computation_bar(name) as on_progress:
            figures_by_name[name] = run(name, on_progress)
    _print_figures(figures_by_name, as_json=as_json)


def _print_figures(figures_by_name: Mapping[str, wording.Figures], *, as_json: bool) -> None:
    if as_json:
        print_json_results([{"name": name, **figures} for name, figures in figures_by_name.items()])
    else:
        rows = wording.rows(list(figures_by_name.values()))
        terminal.print_table(["", *figures_by_name], rows)
