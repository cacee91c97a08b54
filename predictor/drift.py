"""Widening a workload's bounds while its runs pass them too often for chance to explain."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct

WATCHED_RISKS = (0.01, 0.05)

_KEPT_RUNS = 5000
_WATCHED_RUNS_PER_WORKLOAD = 200
_RUNS_TO_RECOVER = 30
_FALSE_ALARM_CHANCE = 0.002


class DriftWatch(Struct, frozen=True, dict=True):
    overruns: list[tuple[str, list[float]]] = []
    """For each of the latest runs: its workload, and the log seconds by which it passed each watched bound."""

    def plus(self, overruns: Iterable[tuple[str, list[float]]]) -> Self:
        all_overruns = [*self.overruns, *overruns]
        return type(self)(all_overruns[-_KEPT_RUNS:])

    @cached_property
    def drifts(self) -> dict[str, float]:
        """What to add to each workload's bounds, in log seconds."""
        runs_by_workload = defaultdict(list)
        for workload, run_overruns in self.overruns:
            runs_by_workload[workload].append(run_overruns)
        drifts = {}
        for workload, runs in runs_by_workload.items():
            overruns_by_risk = zip(*runs[-_WATCHED_RUNS_PER_WORKLOAD:], strict=True)
            drifts[workload] = max(map(_widening_needed, overruns_by_risk, WATCHED_RISKS))
        return drifts


def _widening_needed(overruns: Sequence[float], risk: float) -> float:
    """Return the least widening that leaves no more misses than chance explains, or 0 once the misses have stopped."""
    from scipy.special import bdtrc

    if max(overruns[-_RUNS_TO_RECOVER:]) <= 0:
        return 0
    run_count = len(overruns)
    # Item k is the binomial chance of more than k misses.
    chances_of_more_misses = bdtrc(np.arange(run_count), run_count, risk)
    explained_misses = int((chances_of_more_misses > _FALSE_ALARM_CHANCE).sum())
    unexplained = sorted(overruns, reverse=True)[explained_misses:]
    return max([0, *unexplained])
