"""The two networks in PyTorch, trained on the paper's joint loss: the DQN's, plus λ times the forecast's."""

import random
from collections import deque
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from gputide.simulation.learned import features
from gputide.simulation.learned.episodes import Decision, Episode, greedy
from gputide.simulation.learned.features import HOURLY_INPUTS, HOURS_AHEAD, HOURS_BACK, Option
from gputide.simulation.learned.model import HIDDEN, WIDTH, Model
from predictor.demand import Series

ALPHA, BETA, GAMMA, LAMBDA = 1, 1, 0.9, 1
_EPISODE_TASKS, _STEPS_AN_EPISODE, _STEPS_A_SYNC = 500, 200, 50
_BATCH, _REMEMBERED, _LEARNING_RATE, _LEAST_EXPLORING = 32, 20_000, 3e-3, 0.05
_HIGHEST_TARGET = 3  # times the window's peak, or one task after an idle weekend would swamp the loss


class Network(nn.Module):
    """`Model` computes the same from its weights."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(HOURLY_INPUTS, WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 1, HIDDEN, dropout=0, batch_first=True)
        self.ahead = nn.Linear(WIDTH, HOURS_AHEAD)
        inputs = len(Option._fields) + HOURS_AHEAD
        self.value = nn.Sequential(
            nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
        )

    def forecast(self, inputs: Tensor) -> Tensor:
        return inputs[:, -1, :1] + self.ahead(self.encoder(self.lstm(inputs)[0])[:, -1])

    def values(self, options: Tensor, ahead: Tensor) -> Tensor:
        return self.value(torch.cat([options, ahead[:, None].expand(-1, options.shape[1], -1)], dim=2))[..., 0]

    def model(self) -> Model:
        return Model({name: table.numpy().astype(float) for name, table in self.state_dict().items()})


class _Transition(NamedTuple):
    before: Decision
    taken: Option
    after: Decision


def train(
    episode: Episode, loads: Sequence[Series], seed: int, episodes: int, *, decides: bool, forecasts: bool
) -> Model:
    """Without `decides` or without `forecasts`, it is one of the paper's two ablations."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, network, (inputs, targets) = random.Random(seed), Network(), _examples(loads)
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE)
    slowing = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, episodes * _STEPS_AN_EPISODE)
    memory: deque[_Transition] = deque(maxlen=_REMEMBERED)
    for number in range(episodes):
        if decides:
            part = episode.part(rng.randint(0, max(0, len(episode.runs) - _EPISODE_TASKS)), _EPISODE_TASKS)
            exploring = max(_LEAST_EXPLORING, 1 - 2 * number / episodes)
            memory += _explore(part, network.model(), exploring, rng, forecasts=forecasts)
        for step in range(_STEPS_AN_EPISODE if memory or forecasts else 0):
            if step % _STEPS_A_SYNC == 0:
                target = deepcopy(network)
            loss = _q_loss(network, target, rng.choices(memory, k=_BATCH), forecasts=forecasts) if memory else 0
            if forecasts:
                batch = torch.randint(len(inputs), [_BATCH])
                loss = loss + LAMBDA * mse_loss(network.forecast(inputs[batch]), targets[batch])
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimiser.step()
            slowing.step()
    return network.model()


def _explore(part: Episode, model: Model, share: float, rng: random.Random, *, forecasts: bool) -> list[_Transition]:
    made: list[tuple[Decision, Option]] = []

    def choose(decision: Decision) -> int:
        choice = rng.randrange(len(decision.options)) if rng.random() < share else greedy(model)(decision)
        made.append((decision, decision.options[choice]))
        return choice

    if part.runs[0].submitted_at != part.runs[-1].submitted_at:  # one large array is no stretch of time
        part.ranked(choose, model if forecasts else None)
    return [_Transition(before, taken, after) for (before, taken), (after, _) in pairwise(made)]


def _q_loss(network: Network, target: Network, batch: Sequence[_Transition], *, forecasts: bool) -> Tensor:
    def ahead(of: Network, decisions: Sequence[Decision]) -> Tensor:
        if not forecasts:
            return _tensor([features.NO_FORECAST] * len(decisions))
        return of.forecast(_tensor([decision.window for decision in decisions]))

    before, taken, after = zip(*batch, strict=True)
    most = max(len(decision.options) for decision in after)
    with torch.no_grad():
        rewards = _tensor([-(ALPHA * option.overload + BETA * option.underload) for option in taken])
        padded = _tensor([(decision.options * most)[:most] for decision in after])  # a repeat changes no maximum
        goals = rewards + GAMMA * target.values(padded, ahead(target, after)).amax(dim=1)
    return mse_loss(network.values(_tensor(taken)[:, None], ahead(network, before))[:, 0], goals)


def _examples(loads: Sequence[Series]) -> tuple[Tensor, Tensor]:
    inputs, targets = [], []
    for series in loads:
        windows, later = features.windows(series), sliding_window_view(series.demand[:, 0], HOURS_AHEAD)
        whole = slice(HOURS_BACK, len(later))
        inputs.append(windows.inputs[whole])
        targets.append((later[whole] / windows.peaks[whole, None].clip(1e-9)).clip(0, _HIGHEST_TARGET))
    return _tensor(np.concatenate(inputs)), _tensor(np.concatenate(targets))


def _tensor(rows: object) -> Tensor:
    return torch.from_numpy(np.array(rows, dtype=np.float32))
