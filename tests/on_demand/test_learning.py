"""`make test-learned`: training with real PyTorch, and a service that uses what it has learned."""

import json
import random
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gputide.core.units import HOUR
from gputide.simulation.learned import features, start_training, starts, training
from gputide.simulation.learned.episodes import Decision, Episode
from gputide.simulation.replay import Scene
from predictor.demand import Series
from scheduler import Length, Start
from tests.scheduler.test_bounds import LogNormal
from tests.simulation.builders import make_run
from tests.support.deployment import GPUTIDE, Site, clean_environment


def test_numpy_computes_what_pytorch_does():
    torch.manual_seed(0)
    network = training.Network()
    inputs = torch.rand(5, features.HOURS_BACK, features.HOURLY_INPUTS)
    options = torch.rand(1, 4, len(features.Option._fields))
    with torch.no_grad():
        for weights in network.parameters():
            weights.normal_(0, 0.5)
        ahead = network.forecast(inputs)
        values = network.values(options, ahead[:1])[0]
    assert network.model().forecast(inputs.numpy()) == pytest.approx(ahead.numpy(), abs=1e-4)
    assert network.model().values(options[0].numpy(), ahead[0].numpy()) == pytest.approx(values.numpy(), abs=1e-4)


def test_the_forecaster_learns_the_day():
    is_busy_hour = np.arange(600) % 24 < 9
    demand = np.tile(np.where(is_busy_hour, 8.0, 0.0)[:, None], 3)
    series = Series(0, demand, np.zeros((600, 4)), np.full(3, 8.0))
    model = training.train(None, [series], 0, 8, decides=False, forecasts=True)
    error_of_repeating_the_last_hour = np.square(np.diff(demand, axis=0)).mean()
    error_after_two_days = np.square(model.middles(series) - demand)[48:].mean()
    assert error_after_two_days < error_of_repeating_the_last_hour / 4


def test_the_dqn_learns_what_is_rewarded():
    class Overloads:
        """An episode in which nothing else about a place matters."""

        runs = [SimpleNamespace(submitted_at=second) for second in range(2)]

        def part(self, first, count):
            return self

        def ranked(self, choose, forecaster):
            for _ in range(300):
                choose(decision())

    def decision():
        options = [features.Option(rng.random(), 0, *(rng.random() for _ in range(10))) for _ in range(3)]
        return Decision(options, np.zeros((features.HOURS_BACK, features.HOURLY_INPUTS)), features.NO_FORECAST)

    rng = random.Random(0)
    idle = Series.of([], 0, 100 * 3600)
    model = training.train(Overloads(), [idle], 0, 6, decides=True, forecasts=False)
    choose = training.greedy(model)
    decisions = [decision() for _ in range(100)]
    best_choices = [each for each in decisions if each.options[choose(each)] == min(each.options)]
    assert len(best_choices) > 90


def test_numpy_computes_what_pytorch_does_for_the_start_network():
    torch.manual_seed(0)
    network = start_training.Network()
    inputs = torch.rand(5, starts.INPUT_COUNT)
    with torch.no_grad():
        chance_logit, kept_logit, log_hours = network(inputs).T
    outlook = network.for_serving().outlook(inputs.numpy())
    assert outlook.chance == pytest.approx(chance_logit.sigmoid().numpy(), abs=1e-4)
    assert outlook.kept_share == pytest.approx(kept_logit.sigmoid().numpy(), abs=1e-4)
    assert outlook.hours == pytest.approx(log_hours.exp().numpy(), abs=1e-4)


def test_the_start_network_learns_that_wide_tasks_outlast_their_predictions():
    class Prediction(LogNormal):
        is_guess = False

    prediction = Prediction(expected_seconds=2 * HOUR, spread=1)
    runs = [make_run(0, hours=1, gpus=1), make_run(0, hours=30, gpus=8)]
    network = start_training.train(Episode(Scene([8], "always"), runs, [prediction, prediction]), seed=0)
    length = Length(prediction, default_seconds=HOUR)
    inputs = starts.describe([Start(length, gpus, lent_seconds=4 * HOUR) for gpus in (1, 8)])
    narrow_chance, wide_chance = network.outlook(inputs).chance
    assert narrow_chance > 0.5
    assert wide_chance < 0.5


def test_one_command_trains_a_model_that_the_service_can_use(tmp_path):
    rng = random.Random(0)
    rows = "".join(
        f"{1_800_000_000 + n * 9000},u{n % 3},{rng.randint(1, 2)},{rng.randint(60, 9000)}\n" for n in range(200)
    )
    (tmp_path / "past.csv").write_text(f"submitted_at,user,gpus,run_seconds\n{rows}")
    flags = ["--hosts", "2x2", "--windows", "19:00-08:00", "--seeds", "2", "--episodes", "1", "--json"]
    result = subprocess.run(
        [*GPUTIDE, "learn", "past.csv", *flags], cwd=tmp_path, env=clean_environment(), capture_output=True, check=True
    )
    policies = json.loads(result.stdout)["policies"]
    assert list(policies) == [
        "fcfs",
        "round-robin",
        "min-min",
        "default",
        "untrained-late",
        "learned",
        "learned-late",
        "dynasched-net",
        "rl-only",
        "prediction-only",
    ]
    for results_by_seed in policies.values():
        assert {measures["broken_promises"] for measures in results_by_seed} == {0}
    with Site(tmp_path, policy="learned", forecaster="learned", learned_model=tmp_path / "learned.json") as site:
        hosts = [site.add_host() for _ in range(2)]
        assert site.borrower.run(hosts[0], "pass", host=None)["state"] == "completed"
        assert "defaults are in use" not in site.take_logs()
