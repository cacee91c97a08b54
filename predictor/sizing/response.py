"""How one workload's run time responds to the resources that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gputide.core.history.runs import Job, Run
from predictor.boosters import Trees, TreeSettings
from predictor.numpy_helpers import Array
from predictor.training_runs import log_seconds

RESOURCES = ("cpus", "memory_mib")
"""The resources that can be trimmed. They are the first columns of the features."""
BOOSTED = TreeSettings(rounds=100, learning_rate=0.1, leaves=64, leaf_rows=3, penalty=0.1)
FOREST = TreeSettings(rounds=100, leaves=64, leaf_rows=3, is_forest=True)

_MAX_PARAMS = 16
_SHUFFLES = 5


@dataclass(frozen=True)
class Response:
    """Trees that predict log seconds per unit of work, as a difference from the mean."""

    label_codes: dict[str, int]
    params: list[str]
    mean: float
    trees: Trees

    @classmethod
    def fit(cls, runs: Sequence[Run], settings: TreeSettings = BOOSTED, library: str = "lightgbm") -> Self:
        jobs = [run.job for run in runs]
        param_names: set[str] = set()
        labels: set[str] = set()
        for job in jobs:
            param_names.update(job.params)
            labels.add(job.gpu_model)
            labels.update(value for value in job.params.values() if isinstance(value, str))
        params = sorted(param_names)[:_MAX_PARAMS]
        label_codes = {label: code for code, label in enumerate(sorted(labels))}

        target = log_seconds(runs) - _log_work(jobs)
        # The target is centred, because LightGBM's forest answers 0 where it finds nothing to split.
        mean = float(target.mean())
        trees = Trees.fit(library, _features(jobs, params, label_codes), target - mean, settings)
        return cls(label_codes, params, mean, trees)

    def predict_seconds(self, jobs: Sequence[Job]) -> Array:
        features = _features(jobs, self.params, self.label_codes)
        return np.exp(self.mean + self.trees.predict(features) + _log_work(jobs))

    def importance(self, resource: str, runs: Sequence[Run]) -> float:
        """Return how much the error grows, as a share of run time, when a resource's amounts are shuffled."""
        amounts = {getattr(run.job, resource) for run in runs}
        if len(amounts) < 2:
            return 0
        jobs = [run.job for run in runs]
        features = _features(jobs, self.params, self.label_codes)
        target = log_seconds(runs) - _log_work(jobs) - self.mean
        error = np.abs(self.trees.predict(features) - target).mean()

        column = RESOURCES.index(resource)
        shuffled = np.tile(features, (_SHUFFLES, 1))
        shuffled[:, column] = np.random.default_rng(0).permutation(shuffled[:, column])
        shuffled_error = np.abs(self.trees.predict(shuffled) - np.tile(target, _SHUFFLES)).mean()
        return float(shuffled_error - error)


def _features(jobs: Sequence[Job], params: Sequence[str], label_codes: dict[str, int]) -> Array:
    rows = []
    for job in jobs:
        cells = [job.cpus, job.memory_mib, job.gpu_model, job.gpus, job.work_units]
        cells += [job.params.get(name) for name in params]
        rows.append([label_codes.get(cell) if isinstance(cell, str) else cell for cell in cells])
    return np.array(rows, dtype=float)


def _log_work(jobs: Sequence[Job]) -> Array:
    return np.log([job.work_units or 1 for job in jobs])
