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

_MAX_HIDDEN = 5


@dataclass(frozen=True)
class Backtest:
    pairs: list[tuple[Run, Prediction]]
    selection: list[tuple[str, float]]
    """What forward selection chose in the last fold, if the method has it."""

    @classmethod
    def of(cls, runs: Sequence[Run], method: Method, split: str) -> Self:
        pairs: list[tuple[Run, Prediction]] = []
        selection = []
        for known, hidden in _folds(runs, split):
            tested = [run for run in hidden if run.outcome == "completed" and run.run_seconds]
            if tested and (model := method(known)):
                pairs += zip(tested, model.predict([run.job for run in tested]), strict=True)
                selection = model.selection if isinstance(model, Usgbdt) else []
        if not pairs:
            what = {"later": "in its first half", "new-variant": "of another variant", "new-gpu": "on another GPU"}
            raise InputError(f"Nothing can be tested: this split needs {MIN_RUNS} completed runs {what[split]}.")
        return cls(pairs, selection)

    def figures(self, risk: float) -> dict[str, float]:
        """Utilisation is the paper's equation 3: run time over reserved time, and 0 for a run that does not fit."""
        shares = [run.run_seconds / run.job.within_limit(guess.bound(risk)) for run, guess in self.pairs]
        errors = [abs(run.job.within_limit(guess.expected_seconds) / run.run_seconds - 1) for run, guess in self.pairs]
        return {
            "runs": len(shares),
            "finished": fmean(share <= 1 for share in shares),
            "past_limit": fmean(run.job.within_limit(run.run_seconds) < run.run_seconds for run, _ in self.pairs),
            "utilisation": fmean(share * (share <= 1) for share in shares),
            "mape": fmean(errors),
            "reserved_mape": fmean(abs(1 / share - 1) for share in shares),
            "median_error": median(errors),
        }

    def unfinished(self, coefficient: float) -> float:
        """The share of runs that would not fit if every estimate were multiplied by this."""
        return fmean(
            run.run_seconds > run.job.within_limit(coefficient * guess.expected_seconds) for run, guess in self.pairs
        )


def _folds(runs: Sequence[Run], split: str) -> Iterator[tuple[list[Run], list[Run]]]:
    if split == "later":
        runs = sorted(runs, key=lambda run: run.submitted_at or 0)
        for first, end in pairwise(len(runs) * tenth // 10 for tenth in range(5, 11)):
            if first < end:
                now = runs[first].submitted_at or math.inf
                yield [run for run in runs[:first] if (run.ended_at or 0) <= now], runs[first:end]
        return
    values = [run.job.variant if split == "new-variant" else run.job.gpu_model for run in runs]
    for hidden, _ in Counter(values).most_common(_MAX_HIDDEN):
        yield (
            [run for run, value in zip(runs, values, strict=True) if value != hidden],
            [run for run, value in zip(runs, values, strict=True) if value == hidden],
        )
