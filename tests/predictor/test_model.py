"""The default method of predicting run times."""

import math
import random
from dataclasses import replace
from functools import cache
from statistics import fmean

import pytest

from gputide.core.history.runs import Job, Run
from gputide.core.units import HOUR
from predictor import Basis, Model, train
from tests.predictor.histories import generate_runs

KNOWN = Job(workload="detect", variant="medium", gpu_model="fast", work_units=1000)


@cache
def stored_and_loaded_model(library):
    model = train(generate_runs(800, seed=1), library)
    return Model.loads(model.dumps())


@pytest.fixture(params=["lightgbm", "xgboost"])
def model(request):
    return stored_and_loaded_model(request.param)


def predict(model, job):
    (prediction,) = model.predict([job])
    return prediction


def coefficient(prediction):
    return prediction.bound(0.01) / prediction.expected_seconds


def bounds_by_workload(model, workloads):
    return {workload: predict(model, Job(workload=workload)).bound(0.01) for workload in workloads}


def alternating_runs(seconds_and_noise_by_workload, runs_each, seed):
    rng = random.Random(seed)
    runs = []
    for _ in range(runs_each):
        for workload, (seconds, noise) in seconds_and_noise_by_workload.items():
            runs.append(Run(Job(workload=workload), seconds * rng.lognormvariate(0, noise)))
    return runs


@pytest.mark.parametrize("risk", [0.01, 0.1, 0.5])
def test_the_share_of_runs_that_miss_is_the_risk(model, risk):
    later = generate_runs(2000, seed=2)
    predictions = model.predict([run.job for run in later])
    misses = [run.run_seconds > prediction.bound(risk) for run, prediction in zip(later, predictions, strict=True)]
    assert fmean(misses) == pytest.approx(risk, abs=0.01 + risk / 5)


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
    assert known.basis is Basis.TRAINED
    assert known.runs == 800
    assert new.basis == basis
    assert coefficient(new) > 1.5 * coefficient(known)


def test_three_runs_are_enough_and_two_are_not():
    runs = [Run(replace(KNOWN, work_units=work), work / 10) for work in (100, 200, 400)]
    assert train(runs[:2]) is None
    prediction = predict(train(runs), KNOWN)
    assert prediction.expected_seconds == pytest.approx(100, rel=0.05)
    assert 130 < prediction.bound(0.01) < 400


def test_runs_that_were_cut_off_are_not_taken_for_full_lengths():
    completed = [Run(KNOWN, 100) for _ in range(3)]
    unfinished = [Run(KNOWN, 1, outcome) for outcome in ("failed", "cancelled", "timeout")]
    prediction = predict(train(completed + unfinished), KNOWN)
    assert prediction.expected_seconds == pytest.approx(100, rel=0.01)


def test_a_run_that_outlasted_its_estimate_before_it_was_cut_off_raises_the_bound():
    steady = [Run(KNOWN, 100 + index % 5) for index in range(40)]
    with_timeouts = [Run(KNOWN, 300, "timeout") if index % 5 == 0 else run for index, run in enumerate(steady)]
    assert predict(train(steady), KNOWN).bound(0.05) < 130
    assert predict(train(with_timeouts), KNOWN).bound(0.05) > 300


def test_more_runs_give_a_tighter_bound():
    runs = [Run(KNOWN, 100 + index % 3) for index in range(30)]
    assert 130 < predict(train(runs[:3]), KNOWN).bound(0.01) < 400
    assert 102 < predict(train(runs), KNOWN).bound(0.01) < 130


def test_a_noisy_workload_gets_a_larger_coefficient_than_a_steady_one():
    history = alternating_runs({"steady": (100, 0.02), "noisy": (100, 0.5)}, runs_each=400, seed=4)
    bounds = bounds_by_workload(train(history), ["steady", "noisy"])
    assert 103 < bounds["steady"] < 130
    assert 250 < bounds["noisy"] < 500


def test_a_users_latest_runs_are_expected_again():
    rng = random.Random(5)
    seconds_by_user = dict.fromkeys("abcdefgh", 100.0)
    history = []
    for user in rng.choices(list(seconds_by_user), k=1000):
        if rng.random() < 0.1:
            seconds_by_user[user] = rng.uniform(50, 800)
        history.append(Run(Job(user=user), seconds_by_user[user]))
    short = Run(Job(user="a"), 60)
    long = Run(Job(user="b"), 700)
    model = train(history).after([short, short, long, long])
    assert predict(model, short.job).expected_seconds == pytest.approx(60, rel=0.15)
    assert predict(model, long.job).expected_seconds == pytest.approx(700, rel=0.15)


def test_the_bound_widens_when_misses_become_too_frequent_and_narrows_again(model):
    steady = model.after(generate_runs(200, seed=8))
    assert predict(steady, KNOWN).drift == 0

    rng = random.Random(6)
    sometimes_slow = []
    for run in generate_runs(200, seed=7):
        factor = 3 if rng.randrange(10) == 9 else 1
        sometimes_slow.append(replace(run, run_seconds=run.run_seconds * factor))
    drifted = model.after(sometimes_slow)
    drift = predict(drifted, KNOWN).drift
    assert 0.3 < drift < math.log(3)

    retrained = model.succeeding(drifted)
    assert predict(retrained, KNOWN).drift == drift

    recovered = drifted.after(generate_runs(200, seed=9))
    assert predict(recovered, KNOWN).drift == 0


def test_one_workloads_surprises_leave_the_others_bounds_alone():
    workloads = {"surprising": (60, 0.02), "steady": (600, 0.1), "noisy": (600, 0.4)}
    history = alternating_runs(workloads, runs_each=200, seed=12)
    surprises = [Run(Job(workload="surprising"), 600) for _ in range(8)]
    model = train(history)
    before = bounds_by_workload(model, workloads)

    without_training = bounds_by_workload(model.after(surprises), workloads)
    assert 200 < without_training["surprising"] < 6000
    assert without_training["steady"] == before["steady"]
    assert without_training["noisy"] == before["noisy"]

    retrained = bounds_by_workload(train(history + surprises), workloads)
    assert 600 < retrained["surprising"] < 6000
    assert retrained["steady"] < 1.5 * before["steady"]
    assert retrained["noisy"] < 10 * before["noisy"]


def test_a_task_that_does_not_say_its_work_is_allowed_any_that_is_usual(model):
    vague = predict(model, replace(KNOWN, work_units=None))
    largest = predict(model, replace(KNOWN, work_units=2000))
    assert vague.bound(0.01) > largest.expected_seconds


def test_a_gpu_model_is_known_whatever_its_case(model):
    assert predict(model, replace(KNOWN, gpu_model="FAST")).basis is Basis.TRAINED


def test_long_runs_that_have_not_ended_yet_are_allowed_for():
    rng = random.Random(14)
    now = 3000
    ended = []
    for submitted_at in range(now):
        seconds = rng.choice([100, 100, 100, 100, 1500]) * rng.lognormvariate(0, 0.1)
        if submitted_at + seconds < now:
            ended.append(Run(Job(), seconds, "completed", submitted_at, submitted_at + seconds))
    assert predict(train(ended), Job()).chance(400) == pytest.approx(0.8, abs=0.1)


def test_one_outlier_moves_no_estimate():
    rng = random.Random(13)
    amounts = [rng.uniform(300, 900) for _ in range(60)]
    history = [Run(Job(work_units=work), work / 2 * rng.lognormvariate(0, 0.05)) for work in amounts]
    outlier = Run(Job(work_units=1), 1000)
    for model in (train(history).after([outlier]), train([*history, outlier])):
        prediction = predict(model, Job(work_units=800))
        assert prediction.expected_seconds == pytest.approx(400, rel=0.05)
        assert prediction.bound(0.05) < 500


def test_workloads_that_count_work_differently_do_not_disturb_each_other():
    by_epochs = [Run(Job(workload="epochs", work_units=epochs), epochs * HOUR) for epochs in (1, 2, 4)]
    model = train(generate_runs(100, seed=3) + by_epochs)
    prediction = predict(model, Job(workload="epochs", work_units=3))
    assert prediction.expected_seconds == pytest.approx(3 * HOUR, rel=0.25)
