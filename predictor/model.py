"""The default method: its training, its predictions, and how it follows new runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from msgspec import Struct, structs

from gputide.core.history.runs import Job, Run
from predictor import drift, holdout
from predictor.estimator import Estimator
from predictor.features import GPU, VARIANT, WORKLOAD, Vocabulary
from predictor.holdout import Trials
from predictor.margins import MIN_ROWS_FOR_TREES, Margin
from predictor.numpy_helpers import from_json, to_json
from predictor.prediction import MIN_RUNS, Basis, Prediction
from predictor.regressor import Recipe
from predictor.training_runs import Past, log_seconds, telling

# What to hide from a model, so that a run that it is tested on is unfamiliar in this way.
_HIDDEN = {Basis.NEW_VARIANT: VARIANT, Basis.NEW_GPU: GPU, Basis.NEW_WORKLOAD: WORKLOAD}
_FOLLOWING_STEPS = 8


class Model(Struct, frozen=True, tag_field="format", tag=1):
    vocabulary: Vocabulary
    estimator: Estimator
    margins: dict[Basis, Margin]
    watch: drift.Watch = drift.Watch()

    def predict(self, jobs: Sequence[Job]) -> list[Prediction]:
        """A job that is unfamiliar in two ways gets the longer bound."""
        if not jobs:
            return []
        clues = self.estimator.clues(self.vocabulary.sheet(jobs))
        options: list[list[Prediction]] = [[] for _ in jobs]
        for basis, rows in clues.bases().items():
            if rows.any():
                own, margin = clues[rows], self.margins[basis]
                middles, spreads = own.estimates + margin.shape.shifts(own), margin.shape.spreads(own)
                for row, middle, spread in zip(
                    np.flatnonzero(rows).tolist(), middles.tolist(), spreads.tolist(), strict=True
                ):
                    errors = margin.own_errors.get(clues.labels[row, WORKLOAD], margin.errors)
                    runs, widening = int(clues.counts[row, WORKLOAD]), self.watch.drifts.get(jobs[row].workload, 0)
                    options[row].append(Prediction(basis, runs, middle, spread, errors, widening))
        return [max(both, key=lambda prediction: prediction.bound(0.01)) for both in options]

    def after(self, runs: Sequence[Run]) -> Self:
        """Take in runs that have ended since, without training: as the latest of their kind, and as signs of drift."""
        model, runs = self, telling(runs)
        size = max(1, math.ceil(len(runs) / _FOLLOWING_STEPS))
        # In steps, so that a run is judged by about the prediction that it got, which knew of the runs before it.
        for step in (runs[first : first + size] for first in range(0, len(runs), size)):
            steady = (replace(prediction, drift=0) for prediction in model.predict([run.job for run in step]))
            watch = model.watch.plus(
                (run.job.workload, [actual - math.log(prediction.bound(risk)) for risk in drift.RISKS])
                for run, actual, prediction in zip(step, log_seconds(step).tolist(), steady, strict=True)
            )
            model = structs.replace(model, estimator=model.estimator.after(Past.of(step, self.vocabulary)), watch=watch)
        return model

    def succeeding(self, old: Self) -> Self:
        """Signs of drift outlast the model that saw them."""
        return structs.replace(self, watch=old.watch)

    def dumps(self) -> str:
        """JSON that holds the boosters in their own formats. Nothing is pickled."""
        return to_json(self)

    @classmethod
    def loads(cls, text: str) -> Self:
        return from_json(text, cls)


def train(runs: Sequence[Run], library: str = "lightgbm") -> Model | None:
    """Return None while there are too few completed runs to say anything."""
    if sum(run.outcome == "completed" for run in runs) < MIN_RUNS:
        return None
    runs = telling(runs)
    vocabulary = Vocabulary.of([run.job for run in runs])
    past = Past.of(runs, vocabulary)
    fit = partial(Estimator.fit, recipe=Recipe.choose(past, library), vocabulary=vocabulary)
    estimator = fit(past)
    nothing = Trials.of(past[:1], estimator, 0)[:0]
    real = Trials.join([nothing, *holdout.later(past, fit)])
    margins = {}
    for basis in Basis:
        own = real[real.clues.bases()[basis]]
        if basis in _HIDDEN and len(own) < 2 * MIN_ROWS_FOR_TREES:
            staged = Trials.join([own, *holdout.unfamiliar(past, _HIDDEN[basis], fit)])
            own = staged[staged.clues.bases()[basis]]
        margins[basis] = Margin.fit(basis, own, library)
    return Model(vocabulary, estimator, margins)
