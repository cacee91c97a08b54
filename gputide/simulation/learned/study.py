"""Training on a history's earlier weeks, and judging on its later ones."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, replace
from multiprocessing import get_context

import predictor
from gputide.core.errors import InputError
from gputide.core.history.runs import Run
from gputide.core.units import DAY, HOUR
from gputide.simulation import measures
from gputide.simulation.learned.episodes import Episode, by_forecast_alone, greedy, metrics
from gputide.simulation.learned.model import Model
from gputide.simulation.policies import baselines
from gputide.simulation.policies.planner import Planner, Predicting
from gputide.simulation.policies.standby import RISK
from gputide.simulation.replay import Scene
from gputide.simulation.site import Progress, Site
from predictor.demand import Score, Series, adaptive, files
from scheduler import Rules

MIN_DAYS, MIN_RUNS = 14, 100
MAX_DAYS, MAX_TRAINED_RUNS, MAX_TESTED_RUNS = 182, 20_000, 3000
LEAST_GAIN = 0.01
_TRAINED_SHARE = 0.7
_BASELINES: dict[str, Callable[[Site, Rules], Predicting]] = {
    "fcfs": baselines.FirstComeFirstServed,
    "round-robin": baselines.RoundRobin,
    "min-min": baselines.MinMin,
    "default": Planner,
}
_LEARNERS = {"learned": (True, True), "rl-only": (True, False), "prediction-only": (False, True)}

Metrics = dict[str, float]


@dataclass(frozen=True)
class Study:
    model: Model
    """The first seed's, since picking the best would use the later weeks twice."""
    trained_runs: int
    tested_runs: int
    tested_days: float
    policies: dict[str, list[Metrics]]
    """For each seed, where chance plays a part."""
    forecasters: dict[str, list[Score]]


def study(runs: Sequence[Run], scene: Scene, seeds: int, episodes: int, progress: Progress) -> Study:
    if len(scene.gpus_by_host) < 2:
        raise InputError("The network chooses between hosts, so it needs at least two.")
    earlier, later = _split(runs)
    model = predictor.train(earlier)
    training, test = (
        Episode(scene, part, model.predict([run.job for run in part]) if model else [None] * len(part))
        for part in (earlier, later)
    )
    # The load as the history has it, and as these hosts in these hours would have carried it.
    carried = training.part(0, MAX_TESTED_RUNS).under(Planner)
    hours = int((carried.period.end - carried.period.start) / HOUR)
    loads = [files.of_runs(earlier), measures.demand(carried.site, max(hours, MIN_DAYS * 24 // 2))]
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 3 * seeds), get_context("spawn")) as pool:
        learners = [
            (name, pool.submit(_learner, name, training, test, loads, seed, episodes))
            for name in _LEARNERS
            for seed in range(seeds)
        ]
        others = {name: pool.submit(_baseline, name, test) for name in _BASELINES}
        for done, _ in enumerate(as_completed([future for _, future in learners]), 1):
            progress(done / len(learners))
    policies = defaultdict(list, {name: [future.result()] for name, future in others.items()})
    for name, future in learners:
        policies[name].append(future.result()[1])
    models = [future.result()[0] for name, future in learners if name == "learned"]
    forecasters = _forecasters(models, runs, earlier, later)
    judged = replace(
        models[0],
        policy_wins=policy_wins(policies["learned"], *policies["default"]),
        forecaster_wins=forecaster_wins(forecasters["learned"], *forecasters["default"]),
    )
    return Study(judged, len(earlier), len(later), _days(later), dict(policies), forecasters)


def policy_wins(seeds: Sequence[Metrics], default: Metrics) -> bool:
    return all(
        own["goodput"] >= default["goodput"] + LEAST_GAIN and own["timeout_seconds"] <= default["timeout_seconds"]
        for own in seeds
    )


def forecaster_wins(seeds: Sequence[Score], default: Score) -> bool:
    return all(
        (own.utilisation or 0) >= (default.utilisation or 0) + LEAST_GAIN and own.violations <= RISK for own in seeds
    )


def _split(runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Training sees only runs that had ended before the later weeks begin."""
    ordered = sorted(runs, key=_submitted)
    recent = [run for run in ordered if _submitted(run) > _submitted(ordered[-1]) - MAX_DAYS * DAY]
    if len(recent) < MIN_RUNS or _days(recent) < MIN_DAYS:
        raise InputError(f"Learning needs {MIN_RUNS} runs, over at least {MIN_DAYS} of the last {MAX_DAYS} days.")
    cut = _submitted(recent[0]) + _days(recent) * DAY * _TRAINED_SHARE
    earlier = [run for run in recent if (run.ended_at or _submitted(run) + run.run_seconds) < cut][-MAX_TRAINED_RUNS:]
    later = [run for run in recent if _submitted(run) >= cut][:MAX_TESTED_RUNS]
    if not earlier or _days(earlier) < MIN_DAYS / 2 or _days(later) < 1:
        raise InputError(
            f"The runs are too bunched: learning needs a week in the {MAX_TRAINED_RUNS:,} before the last 30% of the "
            f"time, and a day in the {MAX_TESTED_RUNS:,} after. Take a part of the site, or a sample."
        )
    return earlier, later


def _baseline(name: str, test: Episode) -> Metrics:
    return metrics(test.under(_BASELINES[name]))


def _learner(
    name: str, training: Episode, test: Episode, loads: Sequence[Series], seed: int, episodes: int
) -> tuple[Model, Metrics]:
    from gputide.simulation.learned.training import train

    decides, forecasts = _LEARNERS[name]
    model = train(training, loads, seed, episodes, decides=decides, forecasts=forecasts)
    return model, metrics(test.ranked(greedy(model) if decides else by_forecast_alone, model if forecasts else None))


def _forecasters(
    models: Sequence[Model], runs: Sequence[Run], earlier: Sequence[Run], later: Sequence[Run]
) -> dict[str, list[Score]]:
    series = files.of_runs([run for run in runs if _submitted(earlier[0]) <= _submitted(run) <= _submitted(later[-1])])
    first = int((_submitted(later[0]) - series.start) / HOUR)
    return {
        "default": [Score.of(series, adaptive(series, RISK), first)],
        "learned": [Score.of(series, adaptive(series, RISK, middles=model.middles(series)), first) for model in models],
    }


def _submitted(run: Run) -> float:
    return run.submitted_at or 0


def _days(ordered: Sequence[Run]) -> float:
    return (_submitted(ordered[-1]) - _submitted(ordered[0])) / DAY
