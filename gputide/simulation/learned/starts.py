"""The start network, which values starting a task now. It runs on NumPy.

It corrects three of the predictor's estimates about an attempt that is stopped when its GPUs are no longer lent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from gputide.core.units import DAY, HOUR
from predictor.numpy_helpers import Array
from scheduler import Start

ESTIMATE_COUNT = 3
"""The first inputs are the predictor's estimates, in the order of the fields of `Outlook`."""
INPUT_COUNT = 8
HIDDEN_SIZE = 16
SHAPES = {
    "hidden.weight": (HIDDEN_SIZE, INPUT_COUNT),
    "hidden.bias": (HIDDEN_SIZE,),
    "corrections.weight": (ESTIMATE_COUNT, HIDDEN_SIZE),
    "corrections.bias": (ESTIMATE_COUNT,),
}
LONGEST_LENT_SECONDS = 7 * DAY
"""GPUs that stay lent for longer count as lent for this long."""

# Finishing a task is worth as much as this many GPU-hours of kept work.
_FINISH_GPU_HOURS = 0.5
# A task that is stopped loses one of its few restarts, so a start that is less likely to finish has no value.
_LEAST_CHANCE = 0.2
_LEAST_ESTIMATED_SHARE = 0.02


class Outlook(NamedTuple):
    """What to expect of some attempts."""

    chance: Array
    """The chance that the task finishes."""
    kept_share: Array
    """The expected work that is kept, over the expected time on the GPUs."""
    hours: Array
    """The expected time on the GPUs."""


@dataclass(frozen=True)
class StartNetwork:
    weights: dict[str, Array]

    def values(self, starts: Sequence[Start]) -> list[float]:
        """Return what each start is expected to yield for a GPU-hour. This is the `values` of a `scheduler.Advice`."""
        outlook = self.outlook(describe(starts))
        gpu_hours = outlook.hours * [start.gpus for start in starts]
        yields = outlook.kept_share + _FINISH_GPU_HOURS * outlook.chance / gpu_hours
        values: list[float] = np.where(outlook.chance < _LEAST_CHANCE, 0, yields).tolist()
        return values

    def outlook(self, inputs: Array) -> Outlook:
        hidden = np.tanh(inputs @ self.weights["hidden.weight"].T + self.weights["hidden.bias"])
        corrections = hidden @ self.weights["corrections.weight"].T + self.weights["corrections.bias"]
        chance_logit, kept_logit, log_hours = (inputs[:, :ESTIMATE_COUNT] + corrections).T
        return Outlook(expit(chance_logit), expit(kept_logit), np.exp(log_hours))


def untrained() -> StartNetwork:
    """Return a network that corrects nothing, and so goes by the predictor alone."""
    return StartNetwork({name: np.zeros(shape) for name, shape in SHAPES.items()})


def describe(starts: Sequence[Start]) -> Array:
    """Return the network's inputs, with a row for each start."""
    run_hours = np.array([start.length.quantiles for start in starts]) / HOUR
    lent_hours = np.array([start.lent_seconds for start in starts]).clip(1, LONGEST_LENT_SECONDS) / HOUR
    finishes = run_hours <= lent_hours[:, None]
    used_hours = np.minimum(run_hours, lent_hours[:, None]).mean(axis=1)
    kept_hours = (run_hours * finishes).mean(axis=1)
    columns = [
        _bounded_logit(finishes.mean(axis=1)),
        _bounded_logit(kept_hours / used_hours),
        np.log(used_hours),
        np.log(lent_hours),
        np.log(np.median(run_hours, axis=1)),
        np.log(run_hours).std(axis=1),
        np.log([start.gpus for start in starts]),
        np.log1p([start.length.outlasted_seconds / HOUR for start in starts]),
    ]
    return np.column_stack(columns)


def _bounded_logit(shares: Array) -> Array:
    logits: Array = logit(shares.clip(_LEAST_ESTIMATED_SHARE, 1 - _LEAST_ESTIMATED_SHARE))
    return logits
