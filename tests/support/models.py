"""Learned models whose weights are set directly instead of trained, so that a test knows what they will do."""

from dataclasses import replace

import numpy as np

from gputide.simulation.learned import starts
from gputide.simulation.learned.features import Option
from gputide.simulation.learned.model import SHAPES, Model


def model(prefers="is_default", rise=0, **verdicts):
    """Return a model that values a slot by the one feature `prefers`.

    Its forecast is the last hour's load plus `rise` times the peak.
    """
    weights = {name: np.zeros(shape) for name, shape in SHAPES.items()}
    weights["value.0.weight"][0, Option._fields.index(prefers)] = 1
    weights["value.2.weight"][0, 0] = 1
    weights["value.4.weight"][0, 0] = 1
    weights["ahead.bias"] += rise
    return Model(weights, **verdicts)


def model_with_start_network(**verdicts):
    """Return a model whose start network takes a task's work to be the safer, the more GPUs the task has."""
    network = starts.untrained()
    log_gpus_input = 6
    kept_share_output = 1
    network.weights["hidden.weight"][0, log_gpus_input] = 10
    network.weights["corrections.weight"][kept_share_output, 0] = 20
    network.weights["corrections.bias"][kept_share_output] = -10
    return replace(model(**verdicts), start_network=network)
