"""Training the start network in PyTorch.

A history tells how an attempt would have ended for any length of lent time, so this needs no replays.
"""

import math
import random
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from gputide.core.history.runs import Run
from gputide.core.units import HOUR
from gputide.simulation.learned import starts
from gputide.simulation.learned.episodes import Episode
from gputide.simulation.learned.starts import ESTIMATE_COUNT, HIDDEN_SIZE, INPUT_COUNT, StartNetwork
from predictor import Prediction
from scheduler import Length, Start

_EXAMPLE_COUNT = 20_000
_ATTEMPTS_PER_RUN = 2
_SHORTEST_LENT_SECONDS = HOUR / 4
_STEPS = 600
_BATCH_SIZE = 512
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1


class Network(nn.Module):
    """`StartNetwork` computes the same from these weights, which it finds by their names."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(INPUT_COUNT, HIDDEN_SIZE)
        self.corrections = nn.Linear(HIDDEN_SIZE, ESTIMATE_COUNT)

    def forward(self, inputs: Tensor) -> Tensor:
        corrections: Tensor = self.corrections(self.hidden(inputs).tanh())
        return inputs[:, :ESTIMATE_COUNT] + corrections

    def for_serving(self) -> StartNetwork:
        return StartNetwork({name: table.numpy().astype(float) for name, table in self.state_dict().items()})


class _Example(NamedTuple):
    start: Start
    needs_seconds: float


def train(episode: Episode, seed: int) -> StartNetwork:
    """Train on an episode whose predictions were made without its own runs, as those of waiting tasks are."""
    examples = _draw_examples(episode, random.Random(seed))
    if not examples:
        return starts.untrained()
    inputs = torch.tensor(starts.describe([example.start for example in examples]), dtype=torch.float32)
    needed_hours = torch.tensor([example.needs_seconds / HOUR for example in examples])
    lent_hours = torch.tensor([example.start.lent_seconds / HOUR for example in examples])

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    network = Network()
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    rate_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        rows = torch.randint(len(inputs), [_BATCH_SIZE])
        loss = _loss(network(inputs[rows]), needed_hours[rows], lent_hours[rows])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), max_norm=1)
        optimiser.step()
        rate_schedule.step()
    return network.for_serving()


def _loss(outputs: Tensor, needed_hours: Tensor, lent_hours: Tensor) -> Tensor:
    chance_logit, kept_logit, log_hours = outputs.T
    finished = (needed_hours <= lent_hours).float()
    used_hours = torch.minimum(needed_hours, lent_hours)
    chance_loss = binary_cross_entropy_with_logits(chance_logit, finished)
    # With each attempt weighted by its hours, the chance of finishing becomes the share of the hours that is kept.
    kept_loss = binary_cross_entropy_with_logits(kept_logit, finished, weight=used_hours / used_hours.mean())
    # This is the gamma loss, which is least at the mean. A squared error of logarithms would aim below it.
    hours_loss = (log_hours + used_hours / log_hours.exp()).mean()
    total_loss: Tensor = chance_loss + kept_loss + hours_loss
    return total_loss


def _draw_examples(episode: Episode, rng: random.Random) -> list[_Example]:
    predicted_runs = []
    for run, prediction in zip(episode.runs, episode.predictions, strict=True):
        if prediction and not prediction.is_guess:
            predicted_runs.append((run, prediction))
    examples: list[_Example] = []
    while predicted_runs and len(examples) < _EXAMPLE_COUNT:
        run, prediction = rng.choice(predicted_runs)
        examples += _draw_attempts(run, prediction, episode.scene.rules.default_run_seconds, rng)
    return examples


def _draw_attempts(run: Run, prediction: Prediction, default_seconds: int, rng: random.Random) -> list[_Example]:
    """Start a run with a random length of lent time ahead, and start it again if that was too short."""
    limit_seconds = math.ceil(run.job.limit_seconds) if run.job.limit_seconds else None
    needs_seconds = min(run.run_seconds, limit_seconds or math.inf)
    outlasted_seconds = 0
    attempts = []
    for _ in range(_ATTEMPTS_PER_RUN):
        length = Length(prediction, default_seconds, limit_seconds=limit_seconds, outlasted_seconds=outlasted_seconds)
        lent_seconds = _draw_lent_seconds(rng)
        attempts.append(_Example(Start(length, run.job.gpus or 1, lent_seconds), needs_seconds))
        if needs_seconds <= lent_seconds:
            break
        outlasted_seconds = int(lent_seconds)
    return attempts


def _draw_lent_seconds(rng: random.Random) -> float:
    log_seconds = rng.uniform(math.log(_SHORTEST_LENT_SECONDS), math.log(starts.LONGEST_LENT_SECONDS))
    return math.exp(log_seconds)
