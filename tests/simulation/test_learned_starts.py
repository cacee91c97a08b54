"""The start network and its model file. Its training is in tests/on_demand/test_learning.py."""

import json
import random

import numpy as np
import pytest

from gputide.core.errors import InputError
from gputide.core.units import HOUR
from gputide.simulation.learned import starts
from gputide.simulation.learned.episodes import Episode
from gputide.simulation.learned.model import SHAPES, Model
from gputide.simulation.replay import Scene
from predictor import train
from scheduler import Advice, Start
from tests.scheduler.test_bounds import predicted_length
from tests.simulation.builders import runs_of_three_users
from tests.support.models import model_with_start_network


def value_of(hours, lent_hours, gpus=1):
    start = Start(predicted_length(spread=0.5, expected_seconds=hours * HOUR), gpus, lent_hours * HOUR)
    return starts.untrained().values([start])[0]


def test_a_start_is_worth_more_the_likelier_its_work_is_kept():
    assert value_of(hours=10, lent_hours=60) > value_of(hours=10, lent_hours=13)


def test_of_two_tasks_that_will_finish_the_smaller_is_worth_more():
    assert value_of(hours=1, lent_hours=60) > value_of(hours=5, lent_hours=60)
    assert value_of(hours=1, lent_hours=60) > value_of(hours=1, lent_hours=60, gpus=8)


def test_a_start_that_is_unlikely_to_finish_has_no_value():
    assert value_of(hours=10, lent_hours=3) == 0


@pytest.mark.parametrize("promises_late", [False, True])
def test_random_advice_breaks_no_promise(promises_late):
    rng = random.Random(0)
    runs = runs_of_three_users()
    predictions = train(runs).predict([run.job for run in runs])
    episode = Episode(Scene([2], "19:00-08:00"), runs, predictions)
    advice = Advice(lambda offered: [rng.uniform(-1, 1) for _ in offered], promises_late)
    figures = episode.advised(advice).figures
    assert figures["finished"] > 0
    assert figures["broken_promises"] == 0
    assert figures["owner_seconds_used"] == 0


def test_a_model_with_a_start_network_is_read_as_it_was_written(tmp_path):
    path = tmp_path / "learned.json"
    written = model_with_start_network(late_policy_wins=True)
    written.write(path)
    read = Model.read(path)
    assert json.loads(path.read_text())["format"] == 2
    assert read.late_policy_wins
    assert not read.policy_wins
    np.testing.assert_equal(read.start_network.weights, written.start_network.weights)


def test_a_file_of_format_1_still_opens(tmp_path):
    path = tmp_path / "learned.json"
    weights = {name: np.ones(shape).ravel().tolist() for name, shape in SHAPES.items()}
    path.write_text(json.dumps({"format": 1, "policy_wins": True, "forecaster_wins": False, "weights": weights}))
    read = Model.read(path)
    assert read.policy_wins
    assert read.start_network is None
    assert read.weights.keys() == SHAPES.keys()


def test_a_file_that_lacks_the_start_networks_weights_is_refused(tmp_path):
    path = tmp_path / "learned.json"
    model_with_start_network().write(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"start_weights": {}}))
    with pytest.raises(InputError, match="is not a model"):
        Model.read(path)
