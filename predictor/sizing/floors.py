"""The least that a task may be trimmed to, going by what similar runs have really used."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gputide.core.history.runs import Run

MIN_RUNS = 5
MEMORY_RISK = 0.005
"""The share of runs that may need more memory than the floor."""

_ASSUMED_SPREAD_WEIGHT_RUNS = 2
_LEAST_MEMORY_MARGIN = 1.1
_MEMORY_STEP_MIB = 128

# What is measured is a run's mean use of CPUs, and most programs have busier phases.
_CPU_MARGIN = 1.25
_CPU_QUANTILE = 0.95


@dataclass(frozen=True)
class MarginSettings:
    """How the memory margin follows the evidence. The defaults are those that benchmarks/memory_margin.py chooses."""

    assumed_spread: float = 2
    """The spread to assume while there are few runs. The first runs are often more alike than the later ones."""
    spread_factor: float = 1
    """The spread that the runs have shown is multiplied by this."""


@dataclass(frozen=True)
class Peaks:
    """What a workload's runs have shown about its use of memory."""

    count: int
    highest_mib: float
    spread: float
    """How far the upper half of the peaks lies above their median, as a mean of natural logarithms."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self | None:
        """Return None if too few completed runs have a measured peak."""
        peaks_mib = [max(run.peak_memory_mib, 1) for run in runs if run.peak_memory_mib and run.outcome == "completed"]
        if len(peaks_mib) < MIN_RUNS:
            return None
        log_peaks = np.sort(np.log(peaks_mib))
        upper_half = log_peaks[(len(log_peaks) + 1) // 2 :]
        spread = float(upper_half.mean() - np.median(log_peaks))
        # The highest peak also counts a run that was killed for using too much.
        highest_mib = max(run.peak_memory_mib or 0 for run in runs)
        return cls(len(peaks_mib), highest_mib, spread)

    def floor_mib(self, settings: MarginSettings) -> int:
        """Return the highest peak with its margin, rounded up to a step, and one step more."""
        needed_mib = self.highest_mib * max(self._margin(settings), _LEAST_MEMORY_MARGIN)
        return _MEMORY_STEP_MIB * (math.ceil(needed_mib / _MEMORY_STEP_MIB) + 1)

    def _margin(self, settings: MarginSettings) -> float:
        """Return the factor on the highest peak. It grows with the spread, and shrinks with the number of runs."""
        assumed_total = settings.assumed_spread * _ASSUMED_SPREAD_WEIGHT_RUNS
        measured_total = settings.spread_factor * self.spread * self.count
        spread = (assumed_total + measured_total) / (_ASSUMED_SPREAD_WEIGHT_RUNS + self.count)
        # Beyond the highest peak, each further spread is taken to divide the chance of a higher peak by e.
        chance_of_higher_peak = 1 / (self.count + 1)
        # The 1 keeps some margin where the runs are so many that the highest peak alone would meet the risk.
        spread_count = math.log(1 + chance_of_higher_peak / MEMORY_RISK)
        return math.exp(spread * spread_count)


def memory_floor_mib(runs: Sequence[Run]) -> int | None:
    """Return a bound on the next run's peak, or None if there are too few runs to go by."""
    peaks = Peaks.of(runs)
    return peaks.floor_mib(MarginSettings()) if peaks else None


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
