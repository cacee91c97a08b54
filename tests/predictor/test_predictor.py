import importlib
import random
from dataclasses import replace
from functools import cache
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputide.core.history import Job, Run
from predictor import Basis, Model, boosters, train
from predictor.calibration import Errors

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


def test_workloads_that_count_work_differently_do_not_disturb_each_other():
    history = [*runs(100, seed=3), *(Run(Job(workload="epochs", work_units=n), n * 3600) for n in (1, 2, 4))]
    (prediction,) = train(history).predict([Job(workload="epochs", work_units=3)])
    assert prediction.expected_seconds == pytest.approx(3 * 3600, rel=0.25)


@given(st.lists(st.floats(-3, 3), max_size=300), st.floats(1e-6, 0.99), st.floats(1e-6, 0.99))
def test_less_risk_never_books_less_and_the_stated_chance_covers_it(scores, one, other):
    errors, (low, high) = Errors.of(scores, prior=0.25), sorted([one, other])
    assert errors.bound(low) >= errors.bound(high)
    assert errors.chance(errors.bound(low)) >= 1 - low - 1e-6


def test_xgboost_stands_in_where_lightgbm_cannot_load(monkeypatch, caplog):
    def without_openmp(name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(importlib, "import_module", without_openmp)
    assert boosters.usable.__wrapped__("lightgbm") == "xgboost"
    assert "libgomp1" in caplog.text
