"""The learned scheduler, except its training. That needs PyTorch, and is in tests/on_demand/test_learning.py."""

import random

import pytest

from gputide.core.errors import InputError
from gputide.core.units import HOUR
from gputide.simulation.learned import study
from gputide.simulation.learned.episodes import Episode, greedy, metrics
from gputide.simulation.policies.planner import Planner
from gputide.simulation.replay import Scene
from tests.simulation.builders import ignore_progress, make_run
from tests.support.models import model


def make_episode(runs, windows="always"):
    return Episode(Scene([1, 1], windows), runs, predictions=[None for _ in runs])


def test_the_papers_metrics_for_a_case_that_can_be_worked_out_by_hand():
    """One task takes half of one host's time. Another never fits, and has waited for two days."""
    episode = make_episode([make_run(0, 24), make_run(0, 1, gpus=9), make_run(48, 1, gpus=9)])
    result = episode.replay_under(Planner)
    expected = {
        "load_deviation": 0.25,
        "timeout_seconds": 23 * HOUR / 3,
        "efficiency": 1 / 3,
        "utilisation": 0.25,
        "goodput": 0.25,
        "finished": 1 / 3,
        "wait_seconds": 48 * HOUR / 3,
        "promised": 1 / 3,
        "broken_promises": 0,
    }
    assert metrics(result) == pytest.approx(expected, rel=1e-3)


def test_a_network_that_prefers_the_worst_place_is_slow_but_breaks_nothing():
    rng = random.Random(0)
    runs = [make_run(rng.uniform(0, 120), rng.uniform(0.1, 0.9)) for _ in range(80)]
    episode = make_episode(runs, windows="00:00-10:00")
    by_planner = episode.replay_under(Planner)
    agreeing = episode.ranked(greedy(model("is_default")), forecaster=model())
    contrary = episode.ranked(greedy(model("delay")), forecaster=model())
    assert agreeing.figures == by_planner.figures
    assert metrics(contrary)["efficiency"] < metrics(agreeing)["efficiency"]
    assert contrary.figures["broken_promises"] == 0
    assert contrary.figures["owner_seconds_used"] == 0


@pytest.mark.parametrize(
    ("goodput", "finished", "timeout_seconds", "wins"),
    [(0.52, 0.7, 10, True), (0.505, 0.7, 9, False), (0.6, 0.69, 9, False), (0.6, 0.7, 11, False)],
)
def test_a_policy_has_to_win_with_every_seed(goodput, finished, timeout_seconds, wins):
    default = {"goodput": 0.5, "finished": 0.7, "timeout_seconds": 10}
    winning_seed = {"goodput": 0.6, "finished": 0.8, "timeout_seconds": 9}
    other_seed = {"goodput": goodput, "finished": finished, "timeout_seconds": timeout_seconds}
    assert study.policy_wins([winning_seed, other_seed], default) is wins


@pytest.mark.parametrize(
    ("submission_hours", "gpus_by_host", "message"),
    [
        (range(400), [8], "at least two"),
        (range(200), [1, 1], "at least 14"),
        ([0] * 200 + [999], [1, 1], "too bunched"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(submission_hours, gpus_by_host, message):
    runs = [make_run(hour, 1) for hour in submission_hours]
    with pytest.raises(InputError, match=message):
        study.study(runs, Scene(gpus_by_host, "always"), seeds=2, episodes=1, progress=ignore_progress)
