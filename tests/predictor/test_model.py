import importlib
import math
import random
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.core.history.runs import Job, Run
from predictor import Basis, Model, Prediction, boosters, train
from predictor.backtest import Backtest
from predictor.calibration import Errors
from predictor.methods import METHODS

VARIANTS = {"small": 1, "medium": 2.5, "large": 7, "wide": 4, "deep": 12}
GPUS = {"fast": 1, "middling": 2, "slow": 3}
KNOWN = Job(workload="detect", variant="medium", gpu_model="fast", work_units=1000)


def runs(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        variant, gpu, work = rng.choice(list(VARIANTS)), rng.choice(list(GPUS)), rng.uniform(100, 2000)
        seconds = 0.1 * work * VARIANTS[variant] * GPUS[gpu] * rng.lognormvariate(0, 0.1)
        yield Run(Job(workload="detect", variant=variant, gpu_model=gpu, work_units=work), seconds)


@cache
def trained(booster):
    return Model.loads(train(list(runs(800, seed=1)), booster).dumps())


@pytest.fixture(params=["lightgbm", "xgboost"])
def model(request):
    return trained(request.param)


@pytest.mark.parametrize("risk", [0.01, 0.1, 0.5])
def test_the_share_of_runs_that_miss_is_the_risk(model, risk):
    later = list(runs(2000, seed=2))
    predictions = model.predict([run.job for run in later])
    missed = fmean(run.run_seconds > prediction.bound(risk) for run, prediction in zip(later, predictions, strict=True))
    assert missed == pytest.approx(risk, abs=0.01 + risk / 5)


def test_it_extrapolates_to_more_work_and_tells_gpus_apart(model):
    base, more, slow = model.predict([KNOWN, replace(KNOWN, work_units=20_000), replace(KNOWN, gpu_model="slow")])
    assert base.expected_seconds == pytest.approx(250, rel=0.15)
    assert more.expected_seconds == pytest.approx(5000, rel=0.2)
    assert slow.expected_seconds == pytest.approx(750, rel=0.15)


@pytest.mark.parametrize(
    ("change", "basis"),
    [({"variant": "new"}, "new_variant"), ({"gpu_model": "new"}, "new_gpu"), ({"workload": "new"}, "new_workload")],
)
def test_an_unfamiliar_task_gets_a_larger_coefficient(model, change, basis):
    known, new = model.predict([KNOWN, replace(KNOWN, **change)])
    assert (known.basis, known.runs, new.basis) == (Basis.TRAINED, 800, basis)
    assert new.bound(0.01) / new.expected_seconds > 1.5 * known.bound(0.01) / known.expected_seconds


def test_three_runs_are_enough_and_two_are_not():
    few = [Run(replace(KNOWN, work_units=work), work / 10) for work in (100, 200, 400)]
    assert train(few[:2]) is None
    (prediction,) = train(few).predict([KNOWN])
    assert prediction.expected_seconds == pytest.approx(100, rel=0.05)
    assert 130 < prediction.bound(0.01) < 400


def test_runs_that_were_cut_off_are_not_taken_for_full_lengths():
    history = [Run(KNOWN, 100)] * 3 + [Run(KNOWN, 1, outcome) for outcome in ("failed", "cancelled", "timeout")]
    assert train(history).predict([KNOWN])[0].expected_seconds == pytest.approx(100, rel=0.01)


def test_a_run_that_outlasted_its_estimate_before_it_was_cut_off_raises_the_bound():
    steady = [Run(KNOWN, 100 + index % 5) for index in range(40)]
    cut_off = [Run(KNOWN, 300, "timeout") if index % 5 == 0 else run for index, run in enumerate(steady)]
    before, after = (train(history).predict([KNOWN])[0].bound(0.05) for history in (steady, cut_off))
    assert before < 130 < 300 < after


def test_more_runs_make_it_surer():
    bounds = [
        train([Run(KNOWN, 100 + n % 3) for n in range(count)]).predict([KNOWN])[0].bound(0.01) for count in (3, 30)
    ]
    assert 102 < bounds[1] < 130 < bounds[0] < 400


def test_a_noisy_workload_gets_a_larger_coefficient_than_a_steady_one():
    rng, noise = random.Random(4), {"steady": 0.02, "noisy": 0.5}
    history = [Run(Job(workload=name), 100 * rng.lognormvariate(0, noise[name])) for name in [*noise] * 400]
    steady, noisy = (p.bound(0.01) for p in train(history).predict([Job(workload=name) for name in noise]))
    assert 103 < steady < 130 < 250 < noisy < 500


def test_a_users_latest_runs_are_expected_again():
    rng, seconds, history = random.Random(5), dict.fromkeys("abcdefgh", 100.0), []
    for user in rng.choices(list(seconds), k=1000):
        seconds[user] = rng.uniform(50, 800) if rng.random() < 0.1 else seconds[user]
        history.append(Run(Job(user=user), seconds[user]))
    model = train(history).after([Run(Job(user="a"), 60)] * 2 + [Run(Job(user="b"), 700)] * 2)
    expected = [prediction.expected_seconds for prediction in model.predict([Job(user="a"), Job(user="b")])]
    assert expected == pytest.approx([60, 700], rel=0.15)


def test_the_bound_widens_when_misses_become_too_frequent_and_narrows_again(model):
    rng = random.Random(6)
    slower = [replace(run, run_seconds=run.run_seconds * rng.choice([1] * 9 + [3])) for run in runs(200, seed=7)]
    steady, drifted = model.after(list(runs(200, seed=8))), model.after(slower)
    retrained, settled = model.succeeding(drifted), drifted.after(list(runs(200, seed=9)))
    before, during, kept, after = (each.predict([KNOWN])[0].drift for each in (steady, drifted, retrained, settled))
    assert (before, 0.3 < during < math.log(3), kept, after) == (0, True, during, 0)


def three_workloads():
    rng, kinds = random.Random(12), {"a": (60, 0.02), "b": (600, 0.1), "c": (600, 0.4)}
    return [Run(Job(workload=name), kinds[name][0] * rng.lognormvariate(0, kinds[name][1])) for name in [*kinds] * 200]


def test_one_workloads_surprises_leave_the_others_bounds_alone():
    history, burst = three_workloads(), [Run(Job(workload="a"), 600)] * 8
    model, jobs = train(history), [Job(workload=name) for name in "abc"]
    _, *before = (prediction.bound(0.01) for prediction in model.predict(jobs))
    own, *others = (prediction.bound(0.01) for prediction in model.after(burst).predict(jobs))
    assert (200 < own < 6000, others) == (True, before)
    own, steady, noisy = (prediction.bound(0.01) for prediction in train(history + burst).predict(jobs))
    assert (600 < own < 6000, steady < 1.5 * before[0], noisy < 10 * before[1]) == (True, True, True)


def test_a_task_that_does_not_say_its_work_is_allowed_any_that_is_usual(model):
    vague, largest = model.predict([replace(KNOWN, work_units=None), replace(KNOWN, work_units=2000, gpu_model="FAST")])
    assert (vague.bound(0.01) > largest.expected_seconds, largest.basis) == (True, "trained")


def test_long_runs_that_have_not_ended_yet_are_allowed_for():
    rng = random.Random(14)
    lengths = [rng.choice([100] * 4 + [1500]) * rng.lognormvariate(0, 0.1) for _ in range(3000)]
    ended = [
        Run(Job(), seconds, "completed", at, at + seconds) for at, seconds in enumerate(lengths) if at + seconds < 3000
    ]
    assert train(ended).predict([Job()])[0].chance(400) == pytest.approx(0.8, abs=0.1)


def test_one_freak_run_moves_no_estimate():
    rng = random.Random(13)
    works = [rng.uniform(300, 900) for _ in range(60)]
    history = [Run(Job(work_units=work), work / 2 * rng.lognormvariate(0, 0.05)) for work in works]
    freak = Run(Job(work_units=1), 1000)
    for model in (train(history).after([freak]), train([*history, freak])):
        (prediction,) = model.predict([Job(work_units=800)])
        assert (prediction.expected_seconds, prediction.bound(0.05) < 500) == (pytest.approx(400, rel=0.05), True)


@pytest.mark.parametrize("library", ["lgb", "xgb"])
def test_the_papers_methods(library):
    rng = random.Random(10)
    history = [
        replace(run, job=replace(run.job, params={"size": VARIANTS[run.job.variant], "noise": rng.random()}))
        for run in runs(400, seed=11)
    ]
    known = history[0].job
    plain, common, differentiated = (
        METHODS[name](history) for name in (library, f"us{library}-common", f"us{library}")
    )
    assert {name for name, _ in plain.selection[:3]} == {"work_units", "param.size", "gpu_model"}

    def coefficients(model):
        return [p.bound(0.01) / p.expected_seconds for p in model.predict([known, replace(known, variant="new")])]

    (trained_kind, new_kind), (one, same) = coefficients(differentiated), coefficients(common)
    assert (coefficients(plain), one) == ([1, 1], pytest.approx(same))
    assert 1 < trained_kind < one < new_kind


def test_a_backtest_counts_as_the_paper_does():
    job, exact = Job(), Errors([0], [0], 1)
    guess = Prediction(Basis.TRAINED, 3, math.log(100), 1, exact)
    result = Backtest([(Run(job, seconds), guess) for seconds in (50, 80, 200, 25)], [])
    figures = result.figures(0.01)
    assert (figures["finished"], figures["utilisation"]) == (0.75, pytest.approx((0.5 + 0.8 + 0 + 0.25) / 4))
    assert figures["mape"] == pytest.approx((1 + 0.25 + 0.5 + 3) / 4)
    assert [result.unfinished(coefficient) for coefficient in (0.6, 1, 2.1)] == [0.5, 0.25, 0]


def test_workloads_that_count_work_differently_do_not_disturb_each_other():
    history = [*runs(100, seed=3), *(Run(Job(workload="epochs", work_units=n), n * 3600) for n in (1, 2, 4))]
    (prediction,) = train(history).predict([Job(workload="epochs", work_units=3)])
    assert prediction.expected_seconds == pytest.approx(3 * 3600, rel=0.25)


@given(st.lists(st.floats(-3, 3), max_size=300), st.floats(1e-6, 0.99), st.floats(1e-6, 0.99))
def test_less_risk_never_books_less_and_the_stated_chance_covers_it(scores, one, other):
    errors, (low, high) = Errors.of(np.array(scores), prior=0.25), sorted([one, other])
    assert errors.bound(low) >= errors.bound(high)
    assert errors.chance(errors.bound(low)) >= 1 - low - 1e-6


def test_xgboost_stands_in_where_lightgbm_cannot_load(monkeypatch, caplog):
    def without_openmp(name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(importlib, "import_module", without_openmp)
    assert boosters.usable.__wrapped__("lightgbm") == "xgboost"
    assert "libgomp1" in caplog.text
