"""How a method would have done on a history, without seeing the answers."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median
from typing import Self

from gputide.core.errors import InputError
from gputide.core.history.runs import Run
from predictor.methods import Method
from predictor.prediction import MIN_RUNS, Prediction
from predictor.usgbdt import Usgbdt

_MAX_HIDDEN_VALUES = 5
_RUNS_NEEDED_BY_SPLIT = {
    "later": "in its first half",
    "new-variant": "of another variant",
    "new-gpu": "on another GPU",
}

_Fold = tuple[list[Run], list[Run]]
"""The runs to train on, and the runs that are hidden from the model."""


@dataclass(frozen=True)
class Backtest:
    pairs: list[tuple[Run, Prediction]]
    selection: list[tuple[str, float]]
    """The inputs that forward selection chose in the last fold, if the method selects any."""

    @classmethod
    def of(cls, runs: Sequence[Run], method: Method, split: str) -> Self:
        pairs: list[tuple[Run, Prediction]] = []
        selection = []
        for known, hidden in _split_into_folds(runs, split):
            tested = [run for run in hidden if run.outcome == "completed" and run.run_seconds]
            if not tested:
                continue
            model = method(known)
            if model is None:
                continue
            predictions = model.predict([run.job for run in tested])
            pairs += zip(tested, predictions, strict=True)
            selection = model.selection if isinstance(model, Usgbdt) else []
        if not pairs:
            which = _RUNS_NEEDED_BY_SPLIT[split]
            raise InputError(f"Nothing can be tested: this split needs {MIN_RUNS} completed runs {which}.")
        return cls(pairs, selection)

    def figures(self, risk: float) -> dict[str, float]:
        """Measure the predictions at one risk.

        Utilisation is the paper's equation 3: run time over reserved time, and 0 for a run that does not fit.
        """
        used_shares = []
        errors = []
        for run, prediction in self.pairs:
            reserved_seconds = run.job.within_limit(prediction.bound(risk))
            expected_seconds = run.job.within_limit(prediction.expected_seconds)
            used_shares.append(run.run_seconds / reserved_seconds)
            errors.append(abs(expected_seconds / run.run_seconds - 1))
        return {
            "runs": len(self.pairs),
            "finished": fmean(share <= 1 for share in used_shares),
            "past_limit": fmean(run.job.within_limit(run.run_seconds) < run.run_seconds for run, _ in self.pairs),
            "utilisation": fmean(share if share <= 1 else 0 for share in used_shares),
            "mape": fmean(errors),
            "reserved_mape": fmean(abs(1 / share - 1) for share in used_shares),
            "median_error": median(errors),
        }

    def unfinished(self, coefficient: float) -> float:
        """Return the share of runs that would not fit if every estimate were multiplied by `coefficient`."""
        return fmean(
            run.run_seconds > run.job.within_limit(coefficient * prediction.expected_seconds)
            for run, prediction in self.pairs
        )


def _split_into_folds(runs: Sequence[Run], split: str) -> Iterator[_Fold]:
    if split == "later":
        return _folds_by_time(runs)
    if split == "new-variant":
        return _folds_by_value(runs, [run.job.variant for run in runs])
    return _folds_by_value(runs, [run.job.gpu_model for run in runs])


def _folds_by_time(runs: Sequence[Run]) -> Iterator[_Fold]:
    """Hide each tenth of the later half in turn, and train on the runs that had ended before it began."""
    ordered = sorted(runs, key=lambda run: run.submitted_at or 0)
    cuts = [len(ordered) * tenths // 10 for tenths in range(5, 11)]
    for first, end in pairwise(cuts):
        if first < end:
            now = ordered[first].submitted_at or math.inf
            ended = [run for run in ordered[:first] if (run.ended_at or 0) <= now]
            yield ended, ordered[first:end]


def _folds_by_value(runs: Sequence[Run], values: Sequence[str]) -> Iterator[_Fold]:
    """Hide the runs with each of the commonest values in turn."""
    for hidden_value, _ in Counter(values).most_common(_MAX_HIDDEN_VALUES):
        known = [run for run, value in zip(runs, values, strict=True) if value != hidden_value]
        hidden = [run for run, value in zip(runs, values, strict=True) if value == hidden_value]
        yield known, hidden
