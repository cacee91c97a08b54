"""When the predictor is trained, and which model serves."""

import pytest

import predictor
from gputide.core.history.runs import Job, Run
from reservations.models import Reservation, TrainedModel
from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import (
    quote_prediction,
    run_for,
    synthetic_runs,
    train_on,
)


@pytest.mark.parametrize("new_runs", [6, 60])
def test_a_model_that_does_worse_on_recent_runs_does_not_serve(lab, bo, admin, monkeypatch, new_runs):
    first = train_on(admin, synthetic_runs(60))
    real_train = predictor.train
    # Make the training go wrong, so that it learns from runs that took three times as long.
    monkeypatch.setattr(
        predictor, "train", lambda runs, library: real_train(synthetic_runs(30, seconds_each=1.5), library)
    )
    rejected = train_on(admin, synthetic_runs(new_runs, seed=1))
    assert rejected.verdict.startswith("Rejected")
    assert TrainedModel.objects.serving() == first
    assert not training.is_due()
    assert quote_prediction(bo, workload="detect", work_units=1000)["expected_seconds"] == pytest.approx(500, rel=0.1)

    monkeypatch.undo()
    better = train_on(admin, synthetic_runs(200, seed=2, seconds_each=2, workload="other"))
    assert better.verdict.startswith("Accepted")
    assert better.runs == 260 + new_runs
    assert TrainedModel.objects.serving() == better


def test_a_model_that_has_learned_a_new_workload_is_not_rejected_for_its_luck_with_strangers(lab, bo, admin):
    train_on(admin, [Run(Job(workload="sleep"), 3)] * 9)
    # Each of these workloads has run once, for an erratic time, so no model can predict it.
    strangers = [Run(Job(workload=f"job {n}"), 2**n % 70, "completed", 1e9 + n, 1e9 + 99 + n) for n in range(40)]
    model = train_on(admin, synthetic_runs(30) + strangers)
    assert model.verdict.startswith("Accepted: on 15 recent runs")
    assert quote_prediction(bo, workload="detect", work_units=1000)["basis"] == "trained"


def test_only_the_last_few_models_keep_their_text(admin):
    for seed in range(5):
        train_on(admin, synthetic_runs(3, seconds_each=2**seed, workload=str(seed)))
    assert [bool(model.text) for model in TrainedModel.objects.order_by("pk")] == [False, False, True, True, True]


def test_a_new_workloads_third_run_retrains_even_a_large_model(world, lab, admin):
    train_on(admin, synthetic_runs(200))
    due = []
    for workload in ("detect", "new", "new", "new"):
        run_for(world, lab, 10, workload=workload)
        due.append(training.is_due())
    assert due == [False, False, False, True]


def test_a_short_history_is_not_trained_on_again_after_every_run(world, lab, admin):
    train_on(admin, synthetic_runs(5))
    run_for(world, lab, 10, workload="detect")
    assert not training.is_due()

    world.jump(360)
    assert training.is_due()


@pytest.mark.parametrize("text", ["{", '{"format": 2}'])
def test_a_broken_model_never_blocks_a_booking_and_is_replaced(lab, bo, admin, text):
    train_on(admin, synthetic_runs(5))
    TrainedModel.objects.update(text=text, sha256=text)
    assert bo.book(time_seconds=None, workload="detect")["prediction"]["basis"] == "no_history"
    assert Reservation.objects.count() == 1
    assert training.is_due()

    training.train()
    assert quote_prediction(bo, workload="detect")["basis"] == "trained"


@pytest.mark.parametrize("method", ["uslgb", "usxgb"])
def test_the_papers_method_can_serve_and_its_quote_names_the_coefficient(lab, bo, admin, settings, method):
    settings.PREDICTOR = method
    train_on(admin, synthetic_runs(200))

    trained = bo.quote(time_seconds=None, workload="detect", work_units=1000)
    prediction = trained["prediction"]
    assert prediction["expected_seconds"] == pytest.approx(500, rel=0.3)
    assert prediction["reserved_seconds"] == pytest.approx(
        prediction["expected_seconds"] * prediction["coefficient"], abs=10
    )
    assert f"by {prediction['coefficient']:.2f}, its coefficient for trained variants" in trained["message"]

    untrained = bo.quote(time_seconds=None, workload="detect", variant="new", work_units=1000)
    assert "its coefficient for untrained variants" in untrained["message"]
    assert untrained["prediction"]["coefficient"] != prediction["coefficient"]


def test_a_change_of_method_is_trained_at_once_and_the_old_model_serves_until_then(lab, bo, admin, settings):
    train_on(admin, synthetic_runs(60))
    for method in ("uslgb", "default"):
        coefficient_before = quote_prediction(bo, workload="detect", work_units=1000)["coefficient"]
        settings.PREDICTOR = method
        assert training.is_due()
        assert quote_prediction(bo, workload="detect", work_units=1000)["coefficient"] == coefficient_before

        training.train()
        assert TrainedModel.objects.serving().method == method
        assert not training.is_due()
    assert quote_prediction(bo, workload="detect", work_units=1000)["coefficient"] is None


def test_the_papers_method_is_trained_again_as_runs_come(lab, admin, settings):
    settings.PREDICTOR = "uslgb"
    train_on(admin, synthetic_runs(60))
    better = train_on(admin, synthetic_runs(60, seed=1, seconds_each=2, workload="other"))
    assert better.verdict.startswith("Accepted: on 30 recent runs")
