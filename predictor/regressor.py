"""The estimate of log run time: a linear trend, plus boosted trees that are fitted to the trend's residuals."""

from dataclasses import replace
from typing import Self

import numpy as np
from msgspec import Struct, field

from predictor.boosters import Trees, TreeSettings
from predictor.features import USER, WORK, FeatureTable
from predictor.numpy_helpers import Array
from predictor.training_runs import TrainingRuns
from predictor.trend import Trend

_MIN_RUNS_FOR_TREES = 40
_ROUNDS_TO_TRY = (3, 10, 30, 100, 200, 400)
_TREE_SETTINGS = TreeSettings(rounds=_ROUNDS_TO_TRY[-1], learning_rate=0.2, leaf_rows=3, penalty=20, feature_share=0.7)
_STAND_IN_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_TESTED_SHARE = 0.15
_LEAST_GAIN_SHARE = 0.01


class RegressorSettings(Struct, frozen=True):
    """How many trees to grow, and on what. Steady jobs reward hundreds, while in noisy ones a few already fit noise."""

    library: str
    rounds: int = 0
    splits_on_work: bool = False
    """Whether the trees see the amount of work. If time is proportional to it, they would only memorise runs by it."""

    @classmethod
    def choose(cls, runs: TrainingRuns, library: str) -> Self:
        """Return the simplest settings that predict the latest runs about as well as any."""
        best = cls(library)
        completed = runs[~runs.is_cut_off]
        if len(completed) < _MIN_RUNS_FOR_TREES:
            return best
        is_tested = np.arange(len(completed)) >= len(completed) * (1 - _TESTED_SHARE)
        known = completed[~is_tested]
        tested = completed[is_tested]
        trend = Trend.fit(known.features, known.log_seconds)
        known_residuals = known.log_seconds - trend.predict(known.features)
        tested_residuals = tested.log_seconds - trend.predict(tested.features)

        best_loss = np.mean(tested_residuals**2)
        is_work_known = np.isfinite(runs.features.sizes[:, WORK]).any()
        ways_to_split = (False, True) if is_work_known else (False,)
        for splits_on_work in ways_to_split:
            settings = cls(library, _TREE_SETTINGS.rounds, splits_on_work)
            trees = Trees.fit(library, settings.tree_inputs(known.features, trend), known_residuals, _TREE_SETTINGS)
            tested_inputs = settings.tree_inputs(tested.features, trend)
            for rounds in _ROUNDS_TO_TRY:
                loss = np.mean((tested_residuals - trees.predict(tested_inputs, rounds)) ** 2)
                if loss < best_loss * (1 - _LEAST_GAIN_SHARE):
                    best = cls(library, rounds, splits_on_work)
                    best_loss = loss
        return best

    def tree_inputs(self, features: FeatureTable, trend: Trend) -> Array:
        """Return the jobs' sizes, followed by the effects of their labels.

        The user's effect is left out, because for someone with few runs it would give those runs' answers away.
        """
        sizes = features.sizes if self.splits_on_work else features.sizes[:, WORK + 1 :]
        label_effects = np.delete(trend.label_effects(features), USER, axis=1)
        return np.hstack([sizes, label_effects])


class Regressor(Struct, frozen=True):
    settings: RegressorSettings = field(name="recipe")
    trend: Trend
    trees: Trees | None = None
    stand_ins: np.ndarray | None = None
    """Rows of tree inputs from across the history. Their label effects stand in for those of labels that are new."""

    @classmethod
    def fit(cls, runs: TrainingRuns, settings: RegressorSettings) -> Self:
        used = runs[~runs.is_cut_off]
        trend = Trend.fit(used.features, used.log_seconds)
        if runs.is_cut_off.any():
            # Fit again, with the runs that had outlasted this first trend by the time they were cut off.
            used = runs[runs.is_informative(trend.predict(runs.features))]
            trend = Trend.fit(used.features, used.log_seconds)
        if not settings.rounds:
            return cls(settings, trend)
        inputs = settings.tree_inputs(used.features, trend)
        residuals = used.log_seconds - trend.predict(used.features)
        trees = Trees.fit(settings.library, inputs, residuals, replace(_TREE_SETTINGS, rounds=settings.rounds))
        stand_ins = np.quantile(inputs, _STAND_IN_QUANTILES, axis=0, method="nearest")
        return cls(settings, trend, trees, stand_ins)

    def predict(self, features: FeatureTable) -> Array:
        by_trend = self.trend.predict(features)
        if self.trees is None or self.stand_ins is None:
            return by_trend
        inputs = self.settings.tree_inputs(features, self.trend)
        corrections = self.trees.predict(inputs)

        # A new label has an effect of 0, which trees would take for whichever known label lies nearest. The mean over
        # several stand-ins errs less.
        label_input_count = features.labels.shape[1] - 1
        is_new_label = inputs == 0
        is_new_label[:, :-label_input_count] = False
        has_new_label = is_new_label.any(axis=1)
        if has_new_label.any():
            inputs_by_stand_in = np.where(is_new_label[has_new_label], self.stand_ins[:, None], inputs[has_new_label])
            tried = self.trees.predict(np.concatenate(inputs_by_stand_in))
            corrections[has_new_label] = tried.reshape(len(self.stand_ins), -1).mean(axis=0)
        return np.asarray(by_trend + corrections)
