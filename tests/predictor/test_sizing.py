import random
from dataclasses import replace

import pytest

from gputide.core.history.runs import Job, Run
from predictor.sizing import Size, Sizer
from predictor.sizing.review import review

ASKED = Job(workload="train", gpus=1, cpus=32, memory_mib=65536)


def runs(seconds_with, count=200):
    rng = random.Random(0)
    amounts = [rng.choice([2, 4, 8, 16, 32]) for _ in range(count)]
    return [Run(replace(ASKED, cpus=cpus), seconds_with(cpus) * rng.uniform(0.98, 1.02)) for cpus in amounts]


def test_cpus_that_do_not_matter_go_down_to_the_fewest_that_were_tried():
    assert Sizer(runs(lambda cpus: 600)).trim(ASKED) == Size(2, 65536)


def test_cpus_that_matter_stay():
    sizer = Sizer(runs(lambda cpus: 6000 / cpus))
    assert (sizer.trim(ASKED).cpus, sizer.importance["cpus"] > 0.5, sizer.importance["memory_mib"]) == (32, True, 0)


def test_measured_use_finds_where_more_stop_helping():
    measured = [replace(run, cpus_used=min(run.job.cpus, 6)) for run in runs(lambda cpus: 6000 / min(cpus, 6))]
    assert Sizer(measured).trim(ASKED).cpus == 8


@pytest.mark.parametrize("spread", [0.05, 0.5])
def test_trimmed_memory_is_seldom_short(spread):
    rng, short = random.Random(1), 0
    for _ in range(20):
        peaks = [2000 * rng.lognormvariate(0, spread) for _ in range(230)]
        given = Sizer([Run(ASKED, 60, peak_memory_mib=peak) for peak in peaks[:30]]).trim(ASKED).memory_mib
        assert max(peaks[:30]) < given < 32768
        short += sum(peak > given for peak in peaks[30:])
    assert short / 4000 < 0.01


def test_four_runs_are_too_few():
    assert Sizer([Run(ASKED, 60, peak_memory_mib=100, cpus_used=1)] * 4).trim(ASKED) == Size(32, 65536)


def test_both_models_are_scored_on_later_runs():
    (found,) = review(runs(lambda cpus: 6000 / cpus))
    assert (found.tested, found.lightgbm.wmape < 0.03, found.random_forest.wmape < 0.1) == (40, True, True)
