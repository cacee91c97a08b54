"""The run times that are predicted for tasks."""

import pytest

from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import (
    quote_prediction,
    run_for,
    synthetic_runs,
    train_on,
)


def test_finished_runs_train_the_quote_for_each_kind_of_gpu(world, lab, bo, outsider):
    fast = world.machine("fast", models=["H100"])
    for work in (100, 200, 400, 300):
        run_for(world, lab, work * 2, work_units=work)
        run_for(world, fast, work // 2, work_units=work)
    assert training.is_due()

    training.train()
    assert not training.is_due()

    small = bo.quote(time_seconds=None, work_units=100)
    large = bo.quote(time_seconds=None, work_units=1000)
    assert large["host"] == fast.id
    assert large["prediction"]["basis"] == "trained"
    assert large["prediction"]["runs"] == 8
    assert large["prediction"]["expected_seconds"] == pytest.approx(
        10 * small["prediction"]["expected_seconds"], rel=0.1
    )
    assert large["alternatives"][0]["prediction"]["expected_seconds"] == pytest.approx(2000, rel=0.25)

    risky = bo.quote(time_seconds=None, work_units=1000, risk=0.3)["prediction"]
    assert risky["reserved_seconds"] < large["prediction"]["reserved_seconds"]
    assert risky["chance"] >= 0.7

    stranger = outsider.quote(time_seconds=None)["prediction"]
    assert stranger["basis"] == "new_workload"
    assert stranger["reserved_seconds"] == 3600
    assert stranger["expected_seconds"] is None


def test_thirty_runs_predict_twice_the_input_and_transfer_time_stands_apart(lab, bo, admin):
    before = bo.quote(time_seconds=None, workload="detect", work_units=1000)
    assert before["prediction"]["basis"] == "no_history"
    assert before["expected_end"] is None
    assert "no history" in before["message"]

    train_on(admin, synthetic_runs(30))
    small = bo.quote(time_seconds=None, workload="detect", work_units=1500)
    large = bo.quote(time_seconds=None, workload="detect", work_units=3000, unsent_bytes=6 * 2**30)
    assert small["prediction"]["expected_seconds"] == pytest.approx(750, rel=0.1)
    assert large["prediction"]["expected_seconds"] == pytest.approx(1500, rel=0.1)
    assert large["prediction"] == quote_prediction(bo, workload="detect", work_units=3000)
    assert small["transfer_seconds"] == 0
    assert large["transfer_seconds"] == 614
    assert "10 minutes 14 seconds is allowed before the start for bringing its 6 GiB" in large["message"]


def test_a_command_that_nobody_described_is_predicted_from_its_options(world, lab, bo):
    def command(epochs, model="resnet50"):
        return ["python", "train.py", "--epochs", str(epochs), "--model", model, "--seed", str(epochs)]

    for epochs in (1, 4, 2):
        run_for(world, lab, epochs * 100, command=command(epochs))
    training.train()
    task = bo.book(time_seconds=None, command=command(20))
    assert task["workload"] == "bo: python train.py, by epochs"
    assert task["variant"] == "resnet50"
    assert task["work_units"] == 20
    assert task["prediction"]["expected_seconds"] == pytest.approx(2000, rel=0.05)
    assert quote_prediction(bo, command=command(20, "vit"))["basis"] == "new_variant"


def test_what_a_borrower_says_wins_over_their_command(lab, bo):
    command = ["python", "train.py", "--epochs=3", "--model=a", "--batch-size=8", "--lr=0.1"]
    task = bo.book(command=command, workload="mine", variant="b", work_units=7, params={"LR": 1})
    assert task["workload"] == "mine"
    assert task["variant"] == "b"
    assert task["work_units"] == 7
    assert task["params"] == {"epochs": 3, "batch_size": 8, "lr": 1}


def test_a_card_that_has_never_run_anything_is_predicted_from_its_flops(world, bo, admin):
    for seed, tflops in enumerate((10, 20, 40)):
        train_on(
            admin, synthetic_runs(12, seed=seed, seconds_each=10 / tflops, gpu_model=f"old {tflops}", gpu_tflops=tflops)
        )
    new = world.machine("new", models=["X9000"])
    new.gpus[0]["tflops"] = 80
    new.beat()
    prediction = quote_prediction(bo, workload="detect", work_units=1000)
    assert prediction["basis"] == "new_gpu"
    assert prediction["expected_seconds"] == pytest.approx(140, rel=0.3)


def test_the_latest_runs_count_before_the_next_training(world, lab, bo, admin):
    train_on(admin, synthetic_runs(100))
    before = quote_prediction(bo, workload="detect", work_units=1000)
    for _ in range(4):
        run_for(world, lab, 1000, workload="detect", work_units=1000)
    after = quote_prediction(bo, workload="detect", work_units=1000)
    assert before["reserved_seconds"] < 700
    assert after["reserved_seconds"] >= 1000


def test_batch_scripts_predict_only_their_own_kind(lab, bo):
    tasks = [
        bo.book(name="a.slurm", command=["/bin/bash", ".gputide/a.slurm"], slurm={}),
        bo.book(name="b", command=["/bin/bash", ".gputide/b"], slurm={}),
        bo.book(name="wrap", command=["/bin/sh", "-c", "python c.py"], slurm={}),
        bo.book(name="wrap", command=["/bin/sh", "-c", "python d.py --epochs 2"], slurm={}),
    ]
    assert len({task["workload"] for task in tasks}) == 4
