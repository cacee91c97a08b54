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

STATE_SIZE = 16
HIDDEN_SIZE = 32

_MAX_FILE_BYTES = 2**20
_NORM_EPSILON = 1e-5
# These are the shapes of the layers' weights, under PyTorch's names. The braces stand for "weight" or "bias".
_WEIGHT_SHAPES = {
    "lstm.{}_ih_l0": (4 * STATE_SIZE, HOURLY_INPUTS),
    "lstm.{}_hh_l0": (4 * STATE_SIZE, STATE_SIZE),
    "encoder.self_attn.in_proj_{}": (3 * STATE_SIZE, STATE_SIZE),
    "encoder.self_attn.out_proj.{}": (STATE_SIZE, STATE_SIZE),
    "encoder.norm1.{}": (STATE_SIZE,),
    "encoder.linear1.{}": (HIDDEN_SIZE, STATE_SIZE),
    "encoder.linear2.{}": (STATE_SIZE, HIDDEN_SIZE),
    "encoder.norm2.{}": (STATE_SIZE,),
    "ahead.{}": (HOURS_AHEAD, STATE_SIZE),
    "value.0.{}": (HIDDEN_SIZE, len(Option._fields) + HOURS_AHEAD),
    "value.2.{}": (HIDDEN_SIZE, HIDDEN_SIZE),
    "value.4.{}": (1, HIDDEN_SIZE),
}


def _parameter_shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, weight_shape in _WEIGHT_SHAPES.items():
        shapes[layer.format("weight")] = weight_shape
        shapes[layer.format("bias")] = weight_shape[:1]
    return shapes


SHAPES = _parameter_shapes()


class _File(msgspec.Struct):
    format: Literal[1]
    policy_wins: bool
    forecaster_wins: bool
    weights: dict[str, list[float]]


@dataclass(frozen=True)
class Model:
    """The weights of both networks, and whether each has beaten the default in its study."""

    weights: dict[str, Array]
    policy_wins: bool = False
    forecaster_wins: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise ValueError("it is larger than 1 MiB")
            file = msgspec.json.decode(decode(path.read_bytes()), type=_File)
            weights = {name: np.reshape(file.weights.get(name, []), shape) for name, shape in SHAPES.items()}
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a model that this version's `gputide learn` writes: {error}.") from None
        return cls(weights, file.policy_wins, file.forecaster_wins)

    def write(self, path: Path) -> None:
        """Replace the file in one step, because a running server may read it at any moment."""
        flat_weights = {name: table.ravel().tolist() for name, table in self.weights.items()}
        file = _File(format=1, policy_wins=self.policy_wins, forecaster_wins=self.forecaster_wins, weights=flat_weights)
        partial_path = path.with_name(f"{path.name}.part")
        partial_path.write_bytes(msgspec.json.encode(file))
        partial_path.replace(path)

    def rank(self, forecast: Array, request: Request, choices: Sequence[Booking], fleet: Fleet, now: float) -> int:
        """Return the position of the best choice. With a forecast bound to it, this is a `scheduler.Ranking`."""
        options = features.describe_options(request, choices, fleet, now)
        return int(self.values(options, forecast).argmax())

    def values(self, options: Sequence[Option], forecast: Array) -> Array:
        """Return each option's Q-value."""
        inputs = np.hstack([np.array(options), np.tile(forecast, (len(options), 1))])
        hidden = _relu(self._linear("value.0.{}", inputs))
        hidden = _relu(self._linear("value.2.{}", hidden))
        return self._linear("value.4.{}", hidden)[:, 0]

    def middles(self, series: Series) -> Array:
        """Forecast each hour's demand from the hours before it."""
        columns = []
        for resource in range(len(RESOURCES)):
            inputs, peaks = features.windows(series, resource)
            next_hour = self.forecast(inputs)[:, 0].clip(0)
            columns.append(next_hour * peaks)
        return np.column_stack(columns)

    def forecast(self, inputs: Array) -> Array:
        """Forecast the load in the hours after each window, as the last hour's load plus a learned change."""
        states = self._run_lstm(inputs)
        encoded = self._encode_last_hour(states)
        last_load = inputs[:, -1, :1]
        return last_load + self._linear("ahead.{}", encoded)

    def _run_lstm(self, inputs: Array) -> Array:
        state = np.zeros((len(inputs), STATE_SIZE))
        cell = np.zeros((len(inputs), STATE_SIZE))
        states = []
        for hour_inputs in inputs.swapaxes(0, 1):
            gates = self._linear("lstm.{}_ih_l0", hour_inputs) + self._linear("lstm.{}_hh_l0", state)
            input_gate, forget_gate, candidate, output_gate = np.split(gates, 4, axis=1)
            cell = expit(forget_gate) * cell + expit(input_gate) * np.tanh(candidate)
            state = expit(output_gate) * np.tanh(cell)
            states.append(state)
        return np.stack(states, axis=1)

    def _encode_last_hour(self, states: Array) -> Array:
        """Apply the Transformer layer, computing only the last hour's output."""
        queries, keys, values = np.split(self._linear("encoder.self_attn.in_proj_{}", states), 3, axis=2)
        attention = softmax(queries[:, -1:] @ keys.swapaxes(1, 2) / np.sqrt(STATE_SIZE), axis=2)
        attended = self._linear("encoder.self_attn.out_proj.{}", (attention @ values)[:, 0])
        state = self._normalise("encoder.norm1.{}", states[:, -1] + attended)
        hidden = _relu(self._linear("encoder.linear1.{}", state))
        return self._normalise("encoder.norm2.{}", state + self._linear("encoder.linear2.{}", hidden))

    def _linear(self, layer: str, inputs: Array) -> Array:
        return inputs @ self.weights[layer.format("weight")].T + self.weights[layer.format("bias")]

    def _normalise(self, layer: str, inputs: Array) -> Array:
        centred = inputs - inputs.mean(axis=1, keepdims=True)
        standardised: Array = centred / np.sqrt(inputs.var(axis=1, keepdims=True) + _NORM_EPSILON)
        return standardised * self.weights[layer.format("weight")] + self.weights[layer.format("bias")]


def _relu(inputs: Array) -> Array:
    return inputs.clip(0)
