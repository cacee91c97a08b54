"""Training the two networks in PyTorch, on the paper's joint loss: the DQN's, plus λ times the forecast's."""

import random
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gputide.simulation.learned import features
from gputide.simulation.learned.episodes import Decision, Episode, greedy
from gputide.simulation.learned.features import HOURLY_INPUTS, HOURS_AHEAD, HOURS_BACK, LEAST_PEAK, Option
from gputide.simulation.learned.model import HIDDEN_SIZE, STATE_SIZE, Model
from predictor.demand import Series

# The paper calls these alpha, beta, gamma and lambda.
_OVERLOAD_WEIGHT = 1
_UNDERLOAD_WEIGHT = 1
_DISCOUNT = 0.9
_FORECAST_LOSS_WEIGHT = 1

_TASKS_PER_EPISODE = 500
_STEPS_PER_EPISODE = 200
_STEPS_PER_TARGET_UPDATE = 50
_BATCH_SIZE = 32
_REMEMBERED_TRANSITIONS = 20_000
_LEARNING_RATE = 3e-3
_LEAST_EXPLORING_SHARE = 0.05
# A forecast's target is capped at this many times its window's peak. Otherwise one task after an idle weekend would
# swamp the loss.
_MAX_TARGET_IN_PEAKS = 3


class Network(nn.Module):
    """The forecaster and the DQN. `Model` computes the same from their weights, which it finds by these names."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(HOURLY_INPUTS, STATE_SIZE, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(
            STATE_SIZE, nhead=1, dim_feedforward=HIDDEN_SIZE, dropout=0, batch_first=True
        )
        self.ahead = nn.Linear(STATE_SIZE, HOURS_AHEAD)
        self.value = nn.Sequential(
            nn.Linear(len(Option._fields) + HOURS_AHEAD, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(HIDDEN_SIZE, 1),
        )

    def forecast(self, inputs: Tensor) -> Tensor:
        states, _ = self.lstm(inputs)
        encoded_last_hour = self.encoder(states)[:, -1]
        last_load = inputs[:, -1, :1]
        change: Tensor = self.ahead(encoded_last_hour)
        return last_load + change

    def values(self, options: Tensor, forecasts: Tensor) -> Tensor:
        forecast_for_each_option = forecasts[:, None].expand(-1, options.shape[1], -1)
        inputs = torch.cat([options, forecast_for_each_option], dim=2)
        values: Tensor = self.value(inputs)
        return values[..., 0]

    def model(self) -> Model:
        return Model({name: table.numpy().astype(float) for name, table in self.state_dict().items()})


class _Transition(NamedTuple):
    before: Decision
    taken: Option
    after: Decision


def train(
    episode: Episode, loads: Sequence[Series], seed: int, episodes: int, *, decides: bool, forecasts: bool
) -> Model:
    """Train a model. Without `decides` or without `forecasts`, it is one of the paper's two ablations."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng = random.Random(seed)
    network = Network()
    inputs, targets = _forecast_examples(loads)
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    rate_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, episodes * _STEPS_PER_EPISODE)
    memory: deque[_Transition] = deque(maxlen=_REMEMBERED_TRANSITIONS)
    for number in range(episodes):
        if decides:
            first_task = rng.randint(0, max(0, len(episode.runs) - _TASKS_PER_EPISODE))
            part = episode.part(first_task, _TASKS_PER_EPISODE)
            # Random choices fade out over the first half of the episodes.
            exploring_share = max(_LEAST_EXPLORING_SHARE, 1 - 2 * number / episodes)
            memory += _explore(part, network.model(), exploring_share, rng, forecasts=forecasts)
        if not memory and not forecasts:
            continue
        for step in range(_STEPS_PER_EPISODE):
            if step % _STEPS_PER_TARGET_UPDATE == 0:
                target_network = deepcopy(network)
            losses = []
            if memory:
                transitions = rng.choices(memory, k=_BATCH_SIZE)
                losses.append(_q_loss(network, target_network, transitions, forecasts=forecasts))
            if forecasts:
                rows = torch.randint(len(inputs), [_BATCH_SIZE])
                losses.append(_FORECAST_LOSS_WEIGHT * mse_loss(network.forecast(inputs[rows]), targets[rows]))
            optimiser.zero_grad()
            torch.autograd.backward(torch.stack(losses).sum())
            nn.utils.clip_grad_norm_(network.parameters(), max_norm=1)
            optimiser.step()
            rate_schedule.step()
    return network.model()


def _explore(
    episode: Episode, model: Model, exploring_share: float, rng: random.Random, *, forecasts: bool
) -> list[_Transition]:
    """Replay an episode with a share of the choices made at random, and return what happened."""
    if episode.runs[0].submitted_at == episode.runs[-1].submitted_at:
        return []  # The tasks are one large array, so there is no period to replay.
    choose_greedily = greedy(model)
    history: list[tuple[Decision, Option]] = []

    def choose(decision: Decision) -> int:
        is_exploring = rng.random() < exploring_share
        choice = rng.randrange(len(decision.options)) if is_exploring else choose_greedily(decision)
        history.append((decision, decision.options[choice]))
        return choice

    episode.ranked(choose, model if forecasts else None)
    return [_Transition(before, taken, after) for (before, taken), (after, _) in pairwise(history)]


def _q_loss(network: Network, target_network: Network, batch: Sequence[_Transition], *, forecasts: bool) -> Tensor:
    def forecast_for(decisions: Sequence[Decision], by: Network) -> Tensor:
        if not forecasts:
            return _tensor([features.NO_FORECAST for _ in decisions])
        return by.forecast(_tensor([decision.recent_hours for decision in decisions]))

    before, taken, after = zip(*batch, strict=True)
    with torch.no_grad():
        rewards = _tensor([_reward(option) for option in taken])
        # Shorter lists of options are padded by repeating them, which does not change their maximum.
        option_count = max(len(decision.options) for decision in after)
        next_options = _tensor([list(islice(cycle(decision.options), option_count)) for decision in after])
        best_next_values = target_network.values(next_options, forecast_for(after, by=target_network)).amax(dim=1)
        goals = rewards + _DISCOUNT * best_next_values
    values = network.values(_tensor(taken)[:, None], forecast_for(before, by=network))[:, 0]
    return mse_loss(values, goals)


def _reward(option: Option) -> float:
    return -(_OVERLOAD_WEIGHT * option.overload + _UNDERLOAD_WEIGHT * option.underload)


def _forecast_examples(loads: Sequence[Series]) -> tuple[Tensor, Tensor]:
    """Return inputs and targets for every hour that has a full window before it and after it."""
    inputs = []
    targets = []
    for series in loads:
        windows = features.windows(series)
        load_ahead = sliding_window_view(series.demand[:, 0], HOURS_AHEAD)
        hours = slice(HOURS_BACK, len(load_ahead))
        load_in_peaks = load_ahead[hours] / windows.peaks[hours, None].clip(LEAST_PEAK)
        inputs.append(windows.inputs[hours])
        targets.append(load_in_peaks.clip(0, _MAX_TARGET_IN_PEAKS))
    return _tensor(np.concatenate(inputs)), _tensor(np.concatenate(targets))


def _tensor(rows: object) -> Tensor:
    return torch.from_numpy(np.array(rows, dtype=np.float32))
