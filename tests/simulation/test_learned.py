"""All but training, which needs PyTorch: see tests/on_demand/test_learning.py."""

import random

import pytest

from gputide.core.errors import InputError
from gputide.simulation.learned import study
from gputide.simulation.learned.episodes import Episode, greedy, metrics
from gputide.simulation.policies.planner import Planner
from gputide.simulation.replay import Scene
from tests.simulation.test_replay import HOUR, row
from tests.support.models import model


def episode(runs, hosts=(1, 1), windows="always"):
    return Episode(Scene(hosts, windows), runs, [None] * len(runs))


def test_the_papers_metrics_for_a_case_that_can_be_worked_out_by_hand():
    """One task takes half of one host's time. Another never fits, and has waited for two days."""
    got = metrics(episode([row(0, 24), row(0, 1, gpus=9), row(48, 1, gpus=9)]).under(Planner))
    wanted = {"load_deviation": 0.25, "timeout_seconds": 23 * HOUR / 3, "efficiency": 1 / 3, "utilisation": 0.25}
    assert got == pytest.approx(wanted | {"goodput": 0.25, "broken_promises": 0}, rel=1e-3)


def test_a_network_that_prefers_the_worst_place_is_slow_but_breaks_nothing():
    rng = random.Random(0)
    busy = episode([row(rng.uniform(0, 120), rng.uniform(0.1, 0.9)) for _ in range(80)], windows="00:00-10:00")
    usual, contrary = (busy.ranked(greedy(model(prefers)), model()) for prefers in ("is_default", "delay"))
    assert usual.figures == busy.under(Planner).figures
    assert metrics(contrary)["efficiency"] < metrics(usual)["efficiency"]
    assert (contrary.figures["broken_promises"], contrary.figures["owner_seconds_used"]) == (0, 0)


@pytest.mark.parametrize(
    ("seeds", "wins"), [([(0.6, 9), (0.52, 10)], True), ([(0.6, 9), (0.505, 9)], False), ([(0.6, 9), (0.6, 11)], False)]
)
def test_it_has_to_win_with_every_seed(seeds, wins):
    default, *own = ({"goodput": goodput, "timeout_seconds": timeout} for goodput, timeout in [(0.5, 10), *seeds])
    assert study.policy_wins(own, default) is wins


@pytest.mark.parametrize(
    ("hours", "hosts", "words"),
    [
        (range(400), [8], "at least two"),
        (range(200), [1, 1], "at least 14"),
        ([*[0] * 200, 999], [1, 1], "too bunched"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(hours, hosts, words):
    with pytest.raises(InputError, match=words):
        study.study([row(hour, 1) for hour in hours], Scene(hosts, "always"), 2, 1, print)
