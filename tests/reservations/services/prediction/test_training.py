import pytest

import predictor
from gputide.core.history.runs import Job, Run
from reservations.models import Reservation, TrainedModel
from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import (
    learn,
    made_up,
    predicted,
    run_for,
)


@pytest.mark.parametrize("new_runs", [6, 60])
def test_a_model_that_does_worse_on_recent_runs_does_not_serve(lab, bo, admin, monkeypatch, new_runs):
    first, real = learn(admin, made_up(60)), predictor.train
    # A training that has gone wrong: it has learned from runs that took three times as long.
    monkeypatch.setattr(predictor, "train", lambda runs, library: real(made_up(30, seconds_each=1.5), library))
    rejected = learn(admin, made_up(new_runs, seed=1))
    assert (rejected.verdict[:8], TrainedModel.objects.serving(), training.is_due()) == ("Rejected", first, False)
    assert predicted(bo, workload="detect", work_units=1000)["expected_seconds"] == pytest.approx(500, rel=0.1)

    monkeypatch.undo()
    better = learn(admin, made_up(200, seed=2, seconds_each=2, workload="other"))
    assert (better.verdict[:8], better.runs, TrainedModel.objects.serving()) == ("Accepted", 260 + new_runs, better)


def test_a_model_that_has_learned_a_new_workload_is_not_rejected_for_its_luck_with_strangers(lab, bo, admin):
    learn(admin, [Run(Job(workload="sleep"), 3)] * 9)
    strangers = [Run(Job(workload=f"job {n}"), 2**n % 70, "completed", 1e9 + n, 1e9 + 99 + n) for n in range(40)]
    assert learn(admin, made_up(30) + strangers).verdict.startswith("Accepted: on 15 recent runs")
    assert predicted(bo, workload="detect", work_units=1000)["basis"] == "trained"


def test_only_the_last_few_models_keep_their_text(admin):
    for seed in range(5):
        learn(admin, made_up(3, seconds_each=2**seed, workload=str(seed)))
    assert [bool(model.text) for model in TrainedModel.objects.order_by("pk")] == [False, False, True, True, True]


def test_a_new_workloads_third_run_retrains_even_a_large_model(world, lab, admin):
    learn(admin, made_up(200))
    due = []
    for workload in ("detect", "new", "new", "new"):
        run_for(world, lab, 10, workload=workload)
        due.append(training.is_due())
    assert due == [False, False, False, True]


@pytest.mark.parametrize("text", ["{", '{"format": 2}'])
def test_a_broken_model_never_blocks_a_booking_and_is_replaced(lab, bo, admin, text):
    learn(admin, made_up(5))
    TrainedModel.objects.update(text=text, sha256=text)
    assert bo.book(time_seconds=None, workload="detect")["prediction"]["basis"] == "no_history"
    assert (Reservation.objects.count(), training.is_due()) == (1, True)
    training.train()
    assert predicted(bo, workload="detect")["basis"] == "trained"
