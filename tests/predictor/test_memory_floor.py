"""The margin that the memory floor keeps above a workload's highest peak."""

import random
from statistics import fmean

import pytest

from gputide.core.history.runs import Job, Run
from predictor.sizing.floors import MEMORY_RISK, memory_floor_mib

JOB = Job(workload="train")


def completed_runs(peaks_mib):
    return [Run(JOB, 60, peak_memory_mib=peak_mib) for peak_mib in peaks_mib]


def test_the_margin_shrinks_as_runs_are_added():
    after_5_runs = memory_floor_mib(completed_runs([10_000] * 5))
    after_20_runs = memory_floor_mib(completed_runs([10_000] * 20))
    after_100_runs = memory_floor_mib(completed_runs([10_000] * 100))
    assert after_5_runs > after_20_runs
    assert after_20_runs > after_100_runs


def test_many_steady_runs_leave_a_margin_of_a_tenth():
    floor_mib = memory_floor_mib(completed_runs([10_000] * 100))
    assert floor_mib == pytest.approx(11_000, abs=256)


@pytest.mark.parametrize("count", [10, 100, 300])
def test_peaks_that_vary_get_a_wider_margin(count):
    rng = random.Random(0)
    varied_peaks_mib = [10_000] + [rng.uniform(1000, 10_000) for _ in range(count - 1)]
    steady_peaks_mib = [10_000] * count
    assert memory_floor_mib(completed_runs(varied_peaks_mib)) > memory_floor_mib(completed_runs(steady_peaks_mib))


def test_a_few_runs_that_used_very_little_do_not_widen_the_margin():
    steady_floor_mib = memory_floor_mib(completed_runs([10_000] * 30))
    assert memory_floor_mib(completed_runs([10_000] * 27 + [5] * 3)) == steady_floor_mib


def test_the_peak_of_a_run_that_failed_counts():
    killed = Run(JOB, 60, outcome="failed", peak_memory_mib=20_000)
    assert memory_floor_mib([*completed_runs([1000] * 100), killed]) > 20_000


@pytest.mark.parametrize("count", [5, 20, 200])
@pytest.mark.parametrize("spread", [0.1, 1])
def test_later_runs_seldom_exceed_the_floor(count, spread):
    rng = random.Random(0)
    was_short = []
    for _ in range(100):
        peaks_mib = [4000 * rng.lognormvariate(0, spread) for _ in range(count + 100)]
        floor_mib = memory_floor_mib(completed_runs(peaks_mib[:count]))
        was_short += [peak_mib > floor_mib for peak_mib in peaks_mib[count:]]
    assert fmean(was_short) <= MEMORY_RISK


def test_the_floor_allows_for_small_runs_ending_first():
    rng = random.Random(0)
    was_short = []
    for _ in range(100):
        peaks_mib = sorted(4000 * rng.lognormvariate(0, 0.4) for _ in range(40))
        floor_mib = memory_floor_mib(completed_runs(peaks_mib[:5]))
        was_short += [peak_mib > floor_mib for peak_mib in peaks_mib[5:]]
    assert fmean(was_short) <= MEMORY_RISK
