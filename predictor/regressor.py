"""The estimate of log run time: a trend, and a booster on what the trend leaves."""

from dataclasses import replace
from typing import Self

import numpy as np
from msgspec import Struct

from predictor.boosters import Growth, Trees
from predictor.features import USER, Sheet
from predictor.numpy_helpers import Array
from predictor.training_runs import Past
from predictor.trend import Trend

_MIN_BOOSTED_RUNS = 40
_ROUNDS = (3, 10, 30, 100, 200, 400)
_GROWTH = Growth(_ROUNDS[-1], learning_rate=0.2, leaf_rows=3, penalty=20, feature_share=0.7)
_STAND_INS = (0.1, 0.3, 0.5, 0.7, 0.9)
_TESTED_SHARE = 0.15
_LEAST_GAIN = 0.01


class Recipe(Struct, frozen=True):
    """Steady jobs reward hundreds of trees, and in noisy ones a few already fit the noise."""

    library: str
    rounds: int = 0
    splits_on_work: bool = False
    """Where time is simply proportional to work, the trees would only use it to tell single runs apart."""

    @classmethod
    def choose(cls, past: Past, library: str) -> Self:
        """The simplest one that predicts the latest runs about as well as any."""
        completed, best = past[~past.is_cut_off], cls(library)
        if len(completed) < _MIN_BOOSTED_RUNS:
            return best
        is_late = np.arange(len(completed)) >= len(completed) * (1 - _TESTED_SHARE)
        early, late = completed[~is_late], completed[is_late]
        trend = Trend.fit(early.sheet, early.log_seconds)
        left, to_find = (part.log_seconds - trend.predict(part.sheet) for part in (early, late))
        least = np.mean(to_find**2)
        for splits_on_work in (False, True) if np.isfinite(past.sheet.sizes[:, 0]).any() else (False,):
            recipe = cls(library, _GROWTH.rounds, splits_on_work)
            trees = Trees.fit(library, recipe.features(early.sheet, trend), left, _GROWTH)
            for rounds in _ROUNDS:
                loss = np.mean((to_find - trees.predict(recipe.features(late.sheet, trend), rounds)) ** 2)
                if loss < least * (1 - _LEAST_GAIN):
                    best, least = cls(library, rounds, splits_on_work), loss
        return best

    def features(self, sheet: Sheet, trend: Trend) -> Array:
        """Without the user's effect, which for someone with few runs would give those runs' answers away."""
        sizes = sheet.sizes if self.splits_on_work else sheet.sizes[:, 1:]
        return np.hstack([sizes, np.delete(trend.label_effects(sheet), USER, axis=1)])


class Regressor(Struct, frozen=True):
    recipe: Recipe
    trend: Trend
    trees: Trees | None = None
    stand_ins: np.ndarray | None = None
    """Rows of features from across the history, which lend their labels to a job whose own are new."""

    @classmethod
    def fit(cls, past: Past, recipe: Recipe) -> Self:
        used = past[~past.is_cut_off]
        trend = Trend.fit(used.sheet, used.log_seconds)
        if past.is_cut_off.any():
            used = past[past.counts_against(trend.predict(past.sheet))]
            trend = Trend.fit(used.sheet, used.log_seconds)
        if not recipe.rounds:
            return cls(recipe, trend)
        features, left = recipe.features(used.sheet, trend), used.log_seconds - trend.predict(used.sheet)
        trees = Trees.fit(recipe.library, features, left, replace(_GROWTH, rounds=recipe.rounds))
        return cls(recipe, trend, trees, np.quantile(features, _STAND_INS, axis=0, method="nearest"))

    def predict(self, sheet: Sheet) -> Array:
        trend = self.trend.predict(sheet)
        if self.trees is None or self.stand_ins is None:
            return trend
        features = self.recipe.features(sheet, self.trend)
        left = self.trees.predict(features)
        # Trees would take a new label for whichever known one lies nearest. The mean over several errs less.
        is_new = features == 0
        is_new[:, : 1 - sheet.labels.shape[1]] = False
        if (rows := is_new.any(axis=1)).any():
            tries = np.where(is_new[rows], self.stand_ins[:, None], features[rows])
            left[rows] = self.trees.predict(np.concatenate(tries)).reshape(len(tries), -1).mean(axis=0)
        return np.asarray(trend + left)
