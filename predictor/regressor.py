"""The estimate of log run time: a trend, and a booster on what the trend leaves."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct

from gputide.core.history import Job
from predictor.boosters import BOOSTERS, Array, Booster, usable
from predictor.features import label_columns, numbers, table
from predictor.trend import Trend

_MIN_BOOSTED_RUNS = 20


class Trees(Struct, frozen=True, dict=True):
    """A fitted booster in its library's own text format."""

    library: str
    text: str

    @classmethod
    def fit(cls, library: str, features: Array, target: Array, *, rounds: int, leaves: int, leaf_rows: int) -> Self:
        library = usable(library)
        fitted = BOOSTERS[library].fit(features, target, rounds=rounds, leaves=leaves, leaf_rows=leaf_rows)
        return cls(library, fitted.dump())

    @cached_property
    def booster(self) -> Booster:
        return BOOSTERS[self.library].load(self.text)


class Regressor(Struct, frozen=True):
    trend: Trend
    label_columns: list[str]
    trees: Trees | None = None

    @classmethod
    def fit(cls, jobs: Sequence[Job], log_seconds: Array, library: str) -> Self:
        plain = cls(Trend.fit(jobs, log_seconds), label_columns(jobs))
        if len(jobs) < _MIN_BOOSTED_RUNS:
            return plain
        residuals = log_seconds - plain.trend.predict(jobs)
        trees = Trees.fit(library, plain.features(jobs), residuals, rounds=200, leaves=31, leaf_rows=8)
        return cls(plain.trend, plain.label_columns, trees)

    def features(self, jobs: Sequence[Job]) -> Array:
        sizes = table([numbers(job) for job in jobs], list(self.trend.scales.deviations))
        effects = table([self.trend.label_effects(job) for job in jobs], self.label_columns)
        return np.hstack([sizes, effects])

    def predict(self, jobs: Sequence[Job]) -> Array:
        trend = self.trend.predict(jobs)
        return trend + self.trees.booster.predict(self.features(jobs)) if self.trees else trend
