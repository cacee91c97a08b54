"""The runs that say something about how long a job takes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from gputide.core.history.runs import Run
from predictor.features import Sheet, Vocabulary
from predictor.numpy_helpers import Array, Mask, Rows

# A run that failed or was cancelled needed no more time than it had, and its length is an accident.
_CUT_OFF = ("timeout", "preempted")
_SHORTEST_SECONDS = 0.01
_NEARLY = 0.99


def telling(runs: Sequence[Run]) -> list[Run]:
    """In the order of their ends, where all are known."""
    kept = [run for run in runs if run.outcome in ("completed", *_CUT_OFF)]
    return kept if any(run.ended_at is None for run in kept) else sorted(kept, key=lambda run: run.ended_at or 0)


def log_seconds(runs: Sequence[Run]) -> Array:
    return np.log([max(run.run_seconds, _SHORTEST_SECONDS) for run in runs])


@dataclass(frozen=True)
class Past:
    sheet: Sheet
    log_seconds: Array
    is_cut_off: Mask
    """It would have taken at least this long."""
    is_at_limit: Mask
    """It may have been stopped by its user's limit, whatever its outcome says."""
    submitted_at: Array
    ended_at: Array

    @classmethod
    def of(cls, runs: Sequence[Run], vocabulary: Vocabulary) -> Self:
        """Where any run lacks its times, their order stands in for them."""
        times = np.array([(run.submitted_at, run.ended_at) for run in runs], dtype=float)
        submitted_at, ended_at = [np.arange(len(runs), dtype=float)] * 2 if np.isnan(times).any() else times.T
        is_cut_off = np.array([run.outcome in _CUT_OFF for run in runs])
        is_at_limit = np.array([run.run_seconds >= _NEARLY * (run.job.limit_seconds or np.inf) for run in runs])
        sheet = vocabulary.sheet([run.job for run in runs])
        return cls(sheet, log_seconds(runs), is_cut_off, is_at_limit, submitted_at, ended_at)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.log_seconds)

    def counts_against(self, estimates: Array) -> Mask:
        """A run that was cut off is news only if it had already outlasted its estimate."""
        return ~self.is_cut_off | (self.log_seconds > estimates)
