"""The least that a task may be trimmed to, going by what similar runs have really used."""

import math
from collections.abc import Sequence

import numpy as np

from gputide.core.history.runs import Run
from predictor.calibration import Errors

MIN_RUNS = 5

_MEMORY_RISK = 0.005
_ASSUMED_LOG_SPREAD = 0.3
_MEMORY_MARGIN = 1.1
_MEMORY_STEP_MIB = 128

# What is measured is a run's mean use of CPUs, and most programs have busier phases.
_CPU_MARGIN = 1.25
_CPU_QUANTILE = 0.95


def memory_floor_mib(runs: Sequence[Run]) -> int | None:
    """Return a conformal bound on the next run's peak. With few runs, it lies well above the highest peak so far."""
    peaks_mib = [max(run.peak_memory_mib, 1) for run in runs if run.peak_memory_mib and run.outcome == "completed"]
    if len(peaks_mib) < MIN_RUNS:
        return None
    log_peaks = np.log(peaks_mib)
    log_median = float(np.median(log_peaks))
    log_margin = Errors.of(log_peaks - log_median, _ASSUMED_LOG_SPREAD).bound(_MEMORY_RISK)
    bound_mib = math.exp(log_median + log_margin)
    # The highest peak also counts a run that was killed for using too much.
    highest_mib = max(run.peak_memory_mib or 0 for run in runs)
    needed_mib = max(bound_mib, highest_mib * _MEMORY_MARGIN)
    return _MEMORY_STEP_MIB * (math.ceil(needed_mib / _MEMORY_STEP_MIB) + 1)


def cpu_floor(runs: Sequence[Run]) -> int | None:
    """Return the fewest CPUs that would have left room to spare, in the runs that had at least as many.

    Other runs do not count, because one that used all of two CPUs says nothing about eight. Where use was not measured,
    the floor is the fewest CPUs that enough runs have completed with.
    """
    completed = [run for run in runs if run.outcome == "completed" and run.job.cpus]
    measured = [run for run in completed if run.cpus_used is not None]
    if len(measured) < MIN_RUNS:
        amounts = sorted(run.job.cpus or 0 for run in completed)
        return amounts[MIN_RUNS - 1] if len(amounts) >= MIN_RUNS else None

    cpus_given = np.array([run.job.cpus for run in measured])
    cpus_used = np.array([run.cpus_used for run in measured])
    too_few = 0
    for amount in np.unique(cpus_given).tolist():
        used_with_as_many = cpus_used[cpus_given >= amount]
        if len(used_with_as_many) < MIN_RUNS:
            break
        needed = math.ceil(np.quantile(used_with_as_many, _CPU_QUANTILE) * _CPU_MARGIN)
        enough = max(too_few + 1, needed)
        if enough <= amount:
            return enough
        too_few = int(amount)
    return None
