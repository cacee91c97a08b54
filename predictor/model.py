"""The default method: its training, its predictions, and how it follows new runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from msgspec import Struct, structs

from gputide.core.history.runs import Job, Run
from predictor.drift import WATCHED_RISKS, DriftWatch
from predictor.estimator import Estimator, Evidence
from predictor.features import GPU, VARIANT, WORKLOAD, Vocabulary
from predictor.holdout import TestedRuns, hold_out_by_label, hold_out_by_time
from predictor.margins import MIN_ROWS_FOR_TREES, Margin
from predictor.numpy_helpers import from_json, to_json
from predictor.prediction import BASES_OF_A_MODEL, MIN_RUNS, Basis, Prediction
from predictor.regressor import RegressorSettings
from predictor.training_runs import TrainingRuns, log_seconds, usable_runs

# Hiding a value of this label from a model gives the runs with that value this basis.
_LABEL_TO_HIDE = {Basis.NEW_VARIANT: VARIANT, Basis.NEW_GPU: GPU, Basis.NEW_WORKLOAD: WORKLOAD}
_ENOUGH_TESTED_RUNS = 2 * MIN_ROWS_FOR_TREES
_BATCHES_OF_NEW_RUNS = 8
_RISK_TO_COMPARE_BASES = 0.01


class Model(Struct, frozen=True, tag_field="format", tag=1):
    vocabulary: Vocabulary
    estimator: Estimator
    margins: dict[Basis, Margin]
    watch: DriftWatch = DriftWatch()

    def predict(self, jobs: Sequence[Job]) -> list[Prediction]:
        """Predict each job's run time. A job that is unfamiliar in two ways gets the longer of the two bounds."""
        if not jobs:
            return []
        evidence = self.estimator.evidence(self.vocabulary.feature_table(jobs))
        candidates: list[list[Prediction]] = [[] for _ in jobs]
        for basis, has_basis in evidence.rows_by_basis().items():
            rows = np.flatnonzero(has_basis).tolist()
            if not rows:
                continue
            predictions = self._predict_with_basis(basis, [jobs[row] for row in rows], evidence[has_basis])
            for row, prediction in zip(rows, predictions, strict=True):
                candidates[row].append(prediction)
        return [max(predictions, key=_bound_to_compare) for predictions in candidates]

    def _predict_with_basis(self, basis: Basis, jobs: Sequence[Job], evidence: Evidence) -> list[Prediction]:
        margin = self.margins[basis]
        middles = (evidence.estimates + margin.shape.shifts(evidence)).tolist()
        spreads = margin.shape.spreads(evidence).tolist()
        return [
            Prediction(
                basis=basis,
                runs=int(evidence.label_counts[row, WORKLOAD]),
                log_seconds=middles[row],
                spread=spreads[row],
                errors=margin.own_errors.get(evidence.labels[row, WORKLOAD], margin.errors),
                drift=self.watch.drifts.get(job.workload, 0),
            )
            for row, job in enumerate(jobs)
        ]

    def after(self, runs: Sequence[Run]) -> Self:
        """Take in runs that have ended since, without training: as the latest of their kind, and as signs of drift."""
        runs = usable_runs(runs)
        # Runs are taken in batches, so that each is judged by about the prediction that it got, which knew of the runs
        # before it.
        batch_size = max(1, math.ceil(len(runs) / _BATCHES_OF_NEW_RUNS))
        model = self
        for first in range(0, len(runs), batch_size):
            batch = runs[first : first + batch_size]
            watch = model.watch.plus(model._overruns(batch))
            estimator = model.estimator.after(TrainingRuns.from_runs(batch, self.vocabulary))
            model = structs.replace(model, estimator=estimator, watch=watch)
        return model

    def _overruns(self, runs: Sequence[Run]) -> list[tuple[str, list[float]]]:
        """Return each run's workload, and by how much the run passed the bounds that it would have without drift."""
        predictions = self.predict([run.job for run in runs])
        overruns = []
        for run, actual, prediction in zip(runs, log_seconds(runs).tolist(), predictions, strict=True):
            without_drift = replace(prediction, drift=0)
            by_risk = [actual - math.log(without_drift.bound(risk)) for risk in WATCHED_RISKS]
            overruns.append((run.job.workload, by_risk))
        return overruns

    def succeeding(self, old: Self) -> Self:
        """Return this model with the signs of drift that the model before it had seen."""
        return structs.replace(self, watch=old.watch)

    def dumps(self) -> str:
        """Return the model as JSON, which holds the boosters in their own formats. Nothing is pickled."""
        return to_json(self)

    @classmethod
    def loads(cls, text: str) -> Self:
        return from_json(text, cls)


def train(runs: Sequence[Run], library: str = "lightgbm") -> Model | None:
    """Train a model on a history. Return None while there are too few completed runs to say anything."""
    completed_count = sum(run.outcome == "completed" for run in runs)
    if completed_count < MIN_RUNS:
        return None
    runs = usable_runs(runs)
    vocabulary = Vocabulary.from_jobs([run.job for run in runs])
    training_runs = TrainingRuns.from_runs(runs, vocabulary)
    settings = RegressorSettings.choose(training_runs, library)
    fit = partial(Estimator.fit, settings=settings, vocabulary=vocabulary)
    estimator = fit(training_runs)

    # Starting from an empty table of the right shape allows for a history that is too short to test any run.
    no_runs = TestedRuns.from_runs(training_runs[:1], estimator, fold=0)[:0]
    later_runs = TestedRuns.join([no_runs, *hold_out_by_time(training_runs, fit)])
    margins = {}
    for basis in BASES_OF_A_MODEL:
        tested = later_runs.with_basis(basis)
        if basis in _LABEL_TO_HIDE and len(tested) < _ENOUGH_TESTED_RUNS:
            # Too few runs were really unfamiliar in this way, so make more of them by hiding labels.
            more_tested = hold_out_by_label(training_runs, _LABEL_TO_HIDE[basis], fit)
            tested = TestedRuns.join([tested, *more_tested]).with_basis(basis)
        margins[basis] = Margin.fit(basis, tested, library)
    return Model(vocabulary, estimator, margins)


def _bound_to_compare(prediction: Prediction) -> float:
    return prediction.bound(_RISK_TO_COMPARE_BASES)
