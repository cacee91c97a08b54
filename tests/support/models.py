"""Learned models whose weights are set by hand, so that what they will do is known."""

import numpy as np

from gputide.simulation.learned.features import Option
from gputide.simulation.learned.model import SHAPES, Model


def model(prefers="is_default", rise=0, **verdicts):
    """It values a place by one of its features, and forecasts the last hour's load plus `rise` times the peak."""
    weights = {name: np.zeros(shape) for name, shape in SHAPES.items()}
    weights["value.0.weight"][0, Option._fields.index(prefers)] = 1
    weights["value.2.weight"][0, 0] = weights["value.4.weight"][0, 0] = 1
    weights["ahead.bias"] += rise
    return Model(weights, **verdicts)
