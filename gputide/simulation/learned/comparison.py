"""Training every learned policy, and replaying the test days under each of them and under the baselines."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, replace
from multiprocessing import get_context
from typing import NamedTuple

from gputide.simulation.learned import starts
from gputide.simulation.learned.episodes import Episode, by_forecast_alone, greedy, metrics
from gputide.simulation.learned.model import Model
from gputide.simulation.policies import baselines
from gputide.simulation.policies.planner import Planner, PredictingPolicy
from gputide.simulation.site import Progress, Site
from predictor.demand import Series
from scheduler import Advice, Rules

Metrics = dict[str, float]

_BASELINES: dict[str, Callable[[Site, Rules], PredictingPolicy]] = {
    "fcfs": baselines.FirstComeFirstServed,
    "round-robin": baselines.RoundRobin,
    "min-min": baselines.MinMin,
    "default": Planner,
}


@dataclass(frozen=True)
class StudyData:
    training: Episode
    """What the paper's DQN is trained on."""
    loads: Sequence[Series]
    """What the paper's forecaster is trained on."""
    start_training: Episode
    """What the start network is trained on."""
    test: Episode


class _Outcome(NamedTuple):
    model: Model
    metrics_by_policy: dict[str, Metrics]


def compare_policies(
    data: StudyData, seeds: int, episodes: int, progress: Progress
) -> tuple[dict[str, list[Metrics]], list[Model]]:
    """Train and test in parallel. Return each policy's metrics by seed, and each seed's model."""
    process_count = min(os.cpu_count() or 1, seeds + 1)
    with ProcessPoolExecutor(process_count, get_context("spawn")) as pool:
        seed_futures = [pool.submit(_train_and_test, data, seed, episodes) for seed in range(seeds)]
        baselines_future = pool.submit(_test_baselines, data.test)
        for done_count, _ in enumerate(as_completed(seed_futures), start=1):
            progress(done_count / seeds)
    outcomes = [future.result() for future in seed_futures]
    all_results = [baselines_future.result(), *(outcome.metrics_by_policy for outcome in outcomes)]
    policies = defaultdict(list)
    for metrics_by_policy in all_results:
        for name, policy_metrics in metrics_by_policy.items():
            policies[name].append(policy_metrics)
    return dict(policies), [outcome.model for outcome in outcomes]


def _test_baselines(test: Episode) -> dict[str, Metrics]:
    replays = {name: test.replay_under(make_policy) for name, make_policy in _BASELINES.items()}
    replays["untrained-late"] = test.advised(Advice(starts.untrained().values, promises_late=True))
    return {name: metrics(replay) for name, replay in replays.items()}


def _train_and_test(data: StudyData, seed: int, episodes: int) -> _Outcome:
    from gputide.simulation.learned import start_training, training

    start_network = start_training.train(data.start_training, seed)
    both = training.train(data.training, data.loads, seed, episodes, decides=True, forecasts=True)
    dqn_only = training.train(data.training, data.loads, seed, episodes, decides=True, forecasts=False)
    forecaster_only = training.train(data.training, data.loads, seed, episodes, decides=False, forecasts=True)
    replays = {
        "learned": data.test.advised(Advice(start_network.values)),
        "learned-late": data.test.advised(Advice(start_network.values, promises_late=True)),
        "dynasched-net": data.test.ranked(greedy(both), forecaster=both),
        "rl-only": data.test.ranked(greedy(dqn_only), forecaster=None),
        "prediction-only": data.test.ranked(by_forecast_alone, forecaster=forecaster_only),
    }
    model = replace(both, start_network=start_network)
    return _Outcome(model, {name: metrics(replay) for name, replay in replays.items()})
