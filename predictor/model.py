"""The default method: its training, its predictions, and how it follows new runs."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from msgspec import Struct, structs

from gputide.core.history import Job, Run
from predictor import trials
from predictor.arrays import from_json, to_json
from predictor.estimator import Estimator
from predictor.features import GPU, VARIANT, WORKLOAD, Vocabulary
from predictor.margins import MIN_ROWS_FOR_TREES, Margin
from predictor.past import Past, telling
from predictor.prediction import MIN_RUNS, Basis, Prediction
from predictor.regressor import Recipe
from predictor.trials import Trials

# What to hide from a model, so that a run that it is tested on is unfamiliar in this way.
_HIDDEN = {Basis.NEW_VARIANT: VARIANT, Basis.NEW_GPU: GPU, Basis.NEW_WORKLOAD: WORKLOAD}


class Model(Struct, frozen=True, tag_field="format", tag=1):
    vocabulary: Vocabulary
    estimator: Estimator
    margins: dict[Basis, Margin]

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
                for row, runs, middle, spread in zip(
                    np.flatnonzero(rows), own.counts[:, WORKLOAD], middles, spreads, strict=True
                ):
                    options[row].append(Prediction(basis, int(runs), float(middle), float(spread), margin.errors))
        return [max(both, key=lambda prediction: prediction.bound(0.01)) for both in options]

    def after(self, runs: Sequence[Run]) -> Self:
        """Take in runs that have ended since, without training: as the latest of their kind, and as signs of drift."""
        if not (runs := telling(runs)):
            return self
        past = Past.of(runs, self.vocabulary)
        clues = self.estimator.clues(past.sheet)
        errors = past.log_seconds - clues.estimates
        margins = {
            basis: self.margins[basis].after(clues[rows], errors[rows])
            for basis, rows in clues.bases().items()
            if rows.any()
        }
        return structs.replace(self, estimator=self.estimator.after(past), margins=self.margins | margins)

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
    nothing = Trials(estimator.clues(past[:1].sheet), np.zeros(1), np.zeros(1, bool), np.zeros(1, int))[:0]
    real = Trials.join([nothing, *trials.later(past, fit)])
    margins = {}
    for basis in Basis:
        own = real[real.clues.bases()[basis]]
        if basis in _HIDDEN and len(own) < 2 * MIN_ROWS_FOR_TREES:
            staged = Trials.join([own, *trials.unfamiliar(past, _HIDDEN[basis], fit)])
            own = staged[staged.clues.bases()[basis]]
        margins[basis] = Margin.fit(basis, own, library)
    return Model(vocabulary, estimator, margins)
