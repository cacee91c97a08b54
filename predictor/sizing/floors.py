"""The least that a task may be trimmed to, by what its like have really used."""

import math
from collections.abc import Sequence

import numpy as np

from gputide.core.history.runs import Run
from predictor.calibration import Errors

MIN_RUNS = 5
_RISK, _ASSUMED_LOG_SPREAD = 0.005, 0.3
_MEMORY_MARGIN, _MEMORY_STEP_MIB = 1.1, 128
# What is measured is a run's mean, and most programs have busier phases.
_CPU_MARGIN, _BUSY_QUANTILE = 1.25, 0.95


def memory_mib(runs: Sequence[Run]) -> int | None:
    """A conformal bound on the next peak. With few runs it lies well above the highest so far."""
    peaks = np.log([max(run.peak_memory_mib, 1) for run in runs if run.peak_memory_mib and run.outcome == "completed"])
    if len(peaks) < MIN_RUNS:
        return None
    middle = float(np.median(peaks))
    bound = math.exp(middle + Errors.of(peaks - middle, _ASSUMED_LOG_SPREAD).bound(_RISK))
    highest = max(run.peak_memory_mib or 0 for run in runs)  # also of a run that was killed for it
    return _MEMORY_STEP_MIB * (math.ceil(max(bound, highest * _MEMORY_MARGIN) / _MEMORY_STEP_MIB) + 1)


def cpus(runs: Sequence[Run]) -> int | None:
    """The fewest that would have left room to spare, in the runs that had at least as many.

    A run that used all of two CPUs says nothing about eight. Where use was not measured, it is the fewest tried.
    """
    full = [run for run in runs if run.outcome == "completed" and run.job.cpus]
    measured = np.array([(run.job.cpus, run.cpus_used) for run in full if run.cpus_used is not None]).reshape(-1, 2)
    if len(measured) < MIN_RUNS:
        given = sorted(run.job.cpus or 0 for run in full)
        return given[MIN_RUNS - 1] if len(given) >= MIN_RUNS else None
    fewer = 0
    for amount in np.unique(measured[:, 0]).tolist():
        if len(used := measured[measured[:, 0] >= amount, 1]) < MIN_RUNS:
            break
        if (enough := max(fewer + 1, math.ceil(np.quantile(used, _BUSY_QUANTILE) * _CPU_MARGIN))) <= amount:
            return enough
        fewer = int(amount)
    return None
