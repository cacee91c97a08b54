"""Widening a workload's bounds while its runs pass them too often to be chance."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct

RISKS = (0.01, 0.05)

_KEPT_RUNS, _WATCHED_RUNS, _FRESH_RUNS = 5000, 200, 30
_FALSE_ALARMS = 0.002


class Watch(Struct, frozen=True, dict=True):
    overruns: list[tuple[str, list[float]]] = []
    """The latest runs' workloads, and by how much in log seconds each passed its bounds for `RISKS`."""

    def plus(self, overruns: Iterable[tuple[str, list[float]]]) -> Self:
        return type(self)([*self.overruns, *overruns][-_KEPT_RUNS:])

    @cached_property
    def drifts(self) -> dict[str, float]:
        """What to add to a workload's bounds, in log seconds."""
        by_workload = defaultdict(list)
        for workload, overrun in self.overruns:
            by_workload[workload].append(overrun)
        return {
            workload: max(map(_proven, zip(*runs[-_WATCHED_RUNS:], strict=True), RISKS))
            for workload, runs in by_workload.items()
        }


def _proven(overruns: Sequence[float], risk: float) -> float:
    """The least widening that would leave no more misses than chance explains. None once they have stopped."""
    from scipy.special import bdtrc

    if max(overruns[-_FRESH_RUNS:]) <= 0:
        return 0
    excusable = int((bdtrc(np.arange(len(overruns)), len(overruns), risk) > _FALSE_ALARMS).sum())
    return max([0, *sorted(overruns, reverse=True)[excusable:]])
