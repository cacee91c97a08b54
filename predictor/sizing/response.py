"""How one workload's run time responds to the resources that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gputide.core.history.runs import Job, Run
from predictor.boosters import Growth, Trees
from predictor.numpy_helpers import Array
from predictor.training_runs import log_seconds

RESOURCES = ("cpus", "memory_mib")
BOOSTED = Growth(rounds=100, learning_rate=0.1, leaves=64, leaf_rows=3, penalty=0.1)
FOREST = Growth(rounds=100, leaves=64, leaf_rows=3, is_forest=True)
_MAX_PARAMS, _SHUFFLES = 16, 5


@dataclass(frozen=True)
class Response:
    labels: dict[str, int]
    params: list[str]
    middle: float
    trees: Trees

    @classmethod
    def fit(cls, runs: Sequence[Run], growth: Growth = BOOSTED, library: str = "lightgbm") -> Self:
        jobs = [run.job for run in runs]
        params = sorted({name for job in jobs for name in job.params})[:_MAX_PARAMS]
        texts = {value for job in jobs for value in (job.gpu_model, *job.params.values()) if isinstance(value, str)}
        labels = {text: number for number, text in enumerate(sorted(texts))}
        target = log_seconds(runs) - _log_work(jobs)
        middle = float(target.mean())  # LightGBM's forest answers 0 where it finds nothing to split
        return cls(labels, params, middle, Trees.fit(library, _features(jobs, params, labels), target - middle, growth))

    def seconds(self, jobs: Sequence[Job]) -> Array:
        return np.exp(self.middle + self.trees.predict(_features(jobs, self.params, self.labels)) + _log_work(jobs))

    def importance(self, resource: str, runs: Sequence[Run]) -> float:
        """By how much of a run's time the error grows, when these runs' amounts of the resource are shuffled."""
        if len({getattr(run.job, resource) for run in runs}) < 2:
            return 0
        jobs, rng = [run.job for run in runs], np.random.default_rng(0)
        features, target = _features(jobs, self.params, self.labels), log_seconds(runs) - _log_work(jobs) - self.middle
        shuffled, column = np.tile(features, (_SHUFFLES, 1)), RESOURCES.index(resource)
        shuffled[:, column] = rng.permutation(shuffled[:, column])
        error = np.abs(self.trees.predict(features) - target).mean()
        return float(np.abs(self.trees.predict(shuffled) - np.tile(target, _SHUFFLES)).mean() - error)


def _features(jobs: Sequence[Job], params: Sequence[str], labels: dict[str, int]) -> Array:
    def row(job: Job) -> list[float | None]:
        others = [job.gpu_model, job.gpus, job.work_units, *map(job.params.get, params)]
        return [job.cpus, job.memory_mib, *(labels.get(cell) if isinstance(cell, str) else cell for cell in others)]

    return np.array(list(map(row, jobs)), dtype=float)


def _log_work(jobs: Sequence[Job]) -> Array:
    return np.log([job.work_units or 1 for job in jobs])
