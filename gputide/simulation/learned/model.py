"""A trained model and its file. It runs on NumPy, so a server needs no PyTorch, and loading one runs no code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from scipy.special import expit, softmax

from gputide.core.errors import InputError
from gputide.core.text import decode
from gputide.simulation.learned import features, starts
from gputide.simulation.learned.features import HOURLY_INPUTS, HOURS_AHEAD, Option
from gputide.simulation.learned.starts import StartNetwork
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
_FORECASTER_SHAPES = {name: shape for name, shape in SHAPES.items() if not name.startswith("value.")}


class _Format1(msgspec.Struct, tag_field="format", tag=1):
    """A file with the forecaster and the DQN that ranks hosts."""

    policy_wins: bool
    forecaster_wins: bool
    weights: dict[str, list[float]]


class _Format2(msgspec.Struct, tag_field="format", tag=2):
    """A file with the forecaster and the start network."""

    policy_wins: bool
    late_policy_wins: bool
    forecaster_wins: bool
    weights: dict[str, list[float]]
    start_weights: dict[str, list[float]]


@dataclass(frozen=True)
class Model:
    """The networks' weights, and in which of its jobs the model has beaten the default in its study."""

    weights: dict[str, Array]
    policy_wins: bool = False
    forecaster_wins: bool = False
    start_network: StartNetwork | None = None
    """If there is one, it is the model's policy, and the model does not rank hosts."""
    late_policy_wins: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > _MAX_FILE_BYTES:
                raise ValueError("it is larger than 1 MiB")
            return cls._from_file(msgspec.json.decode(decode(path.read_bytes()), type=_Format1 | _Format2))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not a model that this version's `gputide learn` writes: {error}.") from None

    def write(self, path: Path) -> None:
        """Replace the file in one step, because a running server may read it at any moment."""
        partial_path = path.with_name(f"{path.name}.part")
        partial_path.write_bytes(msgspec.json.encode(self._to_file()))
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

    @classmethod
    def _from_file(cls, file: _Format1 | _Format2) -> Self:
        if isinstance(file, _Format1):
            return cls(_to_tables(file.weights, SHAPES), file.policy_wins, file.forecaster_wins)
        return cls(
            weights=_to_tables(file.weights, _FORECASTER_SHAPES),
            policy_wins=file.policy_wins,
            forecaster_wins=file.forecaster_wins,
            start_network=StartNetwork(_to_tables(file.start_weights, starts.SHAPES)),
            late_policy_wins=file.late_policy_wins,
        )

    def _to_file(self) -> _Format1 | _Format2:
        if self.start_network is None:
            return _Format1(self.policy_wins, self.forecaster_wins, _to_lists(self.weights, SHAPES))
        return _Format2(
            policy_wins=self.policy_wins,
            late_policy_wins=self.late_policy_wins,
            forecaster_wins=self.forecaster_wins,
            weights=_to_lists(self.weights, _FORECASTER_SHAPES),
            start_weights=_to_lists(self.start_network.weights, starts.SHAPES),
        )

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


def _to_tables(lists: Mapping[str, list[float]], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    return {name: np.reshape(lists.get(name, []), shape) for name, shape in shapes.items()}


def _to_lists(tables: Mapping[str, Array], names: Iterable[str]) -> dict[str, list[float]]:
    return {name: tables[name].ravel().tolist() for name in names}


def _relu(inputs: Array) -> Array:
    return inputs.clip(0)
