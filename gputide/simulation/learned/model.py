"""A trained model and its file. It runs on NumPy, so a server needs no PyTorch, and loading one runs no code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec
import numpy as np
from scipy.special import expit, softmax

from gputide.core.errors import InputError
from gputide.core.text import decode
from gputide.simulation.learned import features
from gputide.simulation.learned.features import HOURLY_INPUTS, HOURS_AHEAD, Option
from predictor.demand import RESOURCES, Series
from predictor.numpy_helpers import Array
from scheduler import Booking, Fleet, Request

WIDTH, HIDDEN = 16, 32
_MAX_BYTES = 2**20
# Each has a weight and a bias, under PyTorch's names.
_LAYERS = {
    "lstm.{}_ih_l0": (4 * WIDTH, HOURLY_INPUTS),
    "lstm.{}_hh_l0": (4 * WIDTH, WIDTH),
    "encoder.self_attn.in_proj_{}": (3 * WIDTH, WIDTH),
    "encoder.self_attn.out_proj.{}": (WIDTH, WIDTH),
    "encoder.norm1.{}": (WIDTH,),
    "encoder.linear1.{}": (HIDDEN, WIDTH),
    "encoder.linear2.{}": (WIDTH, HIDDEN),
    "encoder.norm2.{}": (WIDTH,),
    "ahead.{}": (HOURS_AHEAD, WIDTH),
    "value.0.{}": (HIDDEN, len(Option._fields) + HOURS_AHEAD),
    "value.2.{}": (HIDDEN, HIDDEN),
    "value.4.{}": (1, HIDDEN),
}
SHAPES = {
    layer.format(part): shape[:end] for layer, shape in _LAYERS.items() for part, end in (("weight", 2), ("bias", 1))
}


class _File(msgspec.Struct):
    format: Literal[1]
    policy_wins: bool
    forecaster_wins: bool
    weights: dict[str, list[float]]


@dataclass(frozen=True)
class Model:
    weights: dict[str, Array]
    policy_wins: bool = False
    forecaster_wins: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > _MAX_BYTES:
                raise ValueError("it is larger than 1 MiB")
            file = msgspec.json.decode(decode(path.read_bytes()), type=_File)
            weights = {name: np.reshape(file.weights.get(name, []), shape) for name, shape in SHAPES.items()}
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a model that this version's `gputide learn` writes: {error}.") from None
        return cls(weights, file.policy_wins, file.forecaster_wins)

    def write(self, path: Path) -> None:
        """A running server may read it at any moment."""
        flat = {name: table.ravel().tolist() for name, table in self.weights.items()}
        draft = path.with_name(f"{path.name}.part")
        draft.write_bytes(msgspec.json.encode(_File(1, self.policy_wins, self.forecaster_wins, flat)))
        draft.replace(path)

    def rank(self, ahead: Array, request: Request, choices: Sequence[Booking], fleet: Fleet, now: float) -> int:
        """With a forecast bound to it, this is a `scheduler.Ranking`."""
        return int(self.values(features.options(request, choices, fleet, now), ahead).argmax())

    def values(self, options: Sequence[Option], ahead: Array) -> Array:
        table = np.hstack([np.array(options), np.tile(ahead, (len(options), 1))])
        for layer in ("value.0.{}", "value.2.{}"):
            table = self._linear(layer, table).clip(0)
        return self._linear("value.4.{}", table)[:, 0]

    def middles(self, series: Series) -> Array:
        """Each hour's demand, from the hours before it."""
        each = (features.windows(series, resource) for resource in range(len(RESOURCES)))
        return np.column_stack([self.forecast(inputs)[:, 0].clip(0) * peaks for inputs, peaks in each])

    def forecast(self, inputs: Array) -> Array:
        """An LSTM, and then a Transformer layer, of which only the last hour's output is needed."""
        state = cell = np.zeros((len(inputs), WIDTH))
        states = []
        for hour in inputs.swapaxes(0, 1):
            gates = self._linear("lstm.{}_ih_l0", hour) + self._linear("lstm.{}_hh_l0", state)
            let_in, kept, news, let_out = np.split(gates, 4, axis=1)
            cell = expit(kept) * cell + expit(let_in) * np.tanh(news)
            states.append(state := expit(let_out) * np.tanh(cell))
        query, key, value = np.split(self._linear("encoder.self_attn.in_proj_{}", np.stack(states, axis=1)), 3, axis=2)
        attention = softmax(query[:, -1:] @ key.swapaxes(1, 2) / np.sqrt(WIDTH), axis=2)
        state = self._norm("norm1", state + self._linear("encoder.self_attn.out_proj.{}", (attention @ value)[:, 0]))
        hidden = self._linear("encoder.linear1.{}", state).clip(0)
        state = self._norm("norm2", state + self._linear("encoder.linear2.{}", hidden))
        return inputs[:, -1, :1] + self._linear("ahead.{}", state)

    def _linear(self, layer: str, table: Array) -> Array:
        return table @ self.weights[layer.format("weight")].T + self.weights[layer.format("bias")]

    def _norm(self, layer: str, table: Array) -> Array:
        standard: Array = (table - table.mean(axis=1, keepdims=True)) / np.sqrt(table.var(axis=1, keepdims=True) + 1e-5)
        return standard * self.weights[f"encoder.{layer}.weight"] + self.weights[f"encoder.{layer}.bias"]
