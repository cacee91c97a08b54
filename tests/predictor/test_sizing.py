"""Trimming the CPUs and memory that a job asks for."""

import random
from dataclasses import replace
from statistics import fmean

import pytest

from gputide.core.history.runs import Job, Run
from predictor.sizing import Size, Sizer
from predictor.sizing.review import review

JOB = Job(workload="train", gpus=1, cpus=32, memory_mib=65536)


def runs_with_various_cpus(seconds_for_cpus):
    rng = random.Random(0)
    amounts = [rng.choice([2, 4, 8, 16, 32]) for _ in range(200)]
    return [Run(replace(JOB, cpus=cpus), seconds_for_cpus(cpus) * rng.uniform(0.98, 1.02)) for cpus in amounts]


def test_cpus_that_do_not_matter_go_down_to_the_fewest_that_were_tried():
    sizer = Sizer(runs_with_various_cpus(lambda cpus: 600))
    assert sizer.trim(JOB) == Size(cpus=2, memory_mib=65536)


def test_cpus_that_matter_stay():
    sizer = Sizer(runs_with_various_cpus(lambda cpus: 6000 / cpus))
    assert sizer.trim(JOB).cpus == 32
    assert sizer.importance["cpus"] > 0.5
    assert sizer.importance["memory_mib"] == 0


def test_measured_use_finds_where_more_cpus_stop_helping():
    runs = runs_with_various_cpus(lambda cpus: 6000 / min(cpus, 6))
    measured = [replace(run, cpus_used=min(run.job.cpus, 6)) for run in runs]
    assert Sizer(measured).trim(JOB).cpus == 8


@pytest.mark.parametrize("spread", [0.05, 0.5])
def test_trimmed_memory_is_seldom_short(spread):
    rng = random.Random(1)
    was_short = []
    sizes_mib = []
    for _ in range(20):
        past_peaks = [2000 * rng.lognormvariate(0, spread) for _ in range(30)]
        later_peaks = [2000 * rng.lognormvariate(0, spread) for _ in range(200)]
        sizer = Sizer([Run(JOB, 60, peak_memory_mib=peak) for peak in past_peaks])
        trimmed_mib = sizer.trim(JOB).memory_mib
        assert max(past_peaks) < trimmed_mib < JOB.memory_mib
        sizes_mib.append(trimmed_mib)
        was_short += [peak > trimmed_mib for peak in later_peaks]
    assert fmean(was_short) < 0.005
    assert fmean(sizes_mib) < JOB.memory_mib / 3


def test_four_runs_are_too_few():
    sizer = Sizer([Run(JOB, 60, peak_memory_mib=100, cpus_used=1) for _ in range(4)])
    assert sizer.trim(JOB) == Size(cpus=32, memory_mib=65536)


def test_both_models_are_scored_on_later_runs():
    (result,) = review(runs_with_various_cpus(lambda cpus: 6000 / cpus))
    assert result.tested == 40
    assert result.lightgbm.wmape < 0.03
    assert result.random_forest.wmape < 0.1
