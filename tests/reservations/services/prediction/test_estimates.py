import pytest

from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import (
    learn,
    made_up,
    predicted,
    run_for,
)


def test_finished_runs_train_the_quote_for_each_kind_of_gpu(world, lab, bo, outsider):
    fast = world.machine("fast", models=["H100"])
    for work in (100, 200, 400, 300):
        run_for(world, lab, work * 2, work_units=work)
        run_for(world, fast, work // 2, work_units=work)
    assert training.is_due()
    training.train()
    assert not training.is_due()

    small, large = (bo.quote(time_seconds=None, work_units=work) for work in (100, 1000))
    assert (large["host"], large["prediction"]["basis"], large["prediction"]["runs"]) == (fast.id, "trained", 8)
    assert large["prediction"]["expected_seconds"] == pytest.approx(
        10 * small["prediction"]["expected_seconds"], rel=0.1
    )
    assert large["alternatives"][0]["prediction"]["expected_seconds"] == pytest.approx(2000, rel=0.25)
    risky = bo.quote(time_seconds=None, work_units=1000, risk=0.3)["prediction"]
    assert risky["reserved_seconds"] < large["prediction"]["reserved_seconds"]
    assert risky["chance"] >= 0.7
    stranger = outsider.quote(time_seconds=None)["prediction"]
    assert (stranger["basis"], stranger["reserved_seconds"], stranger["expected_seconds"]) == (
        "new_workload",
        3600,
        None,
    )


def test_thirty_runs_predict_twice_the_input_and_transfer_time_stands_apart(lab, bo, admin):
    before = bo.quote(time_seconds=None, workload="detect", work_units=1000)
    assert (before["prediction"]["basis"], before["expected_end"]) == ("no_history", None)
    assert "no history" in before["message"]

    learn(admin, made_up(30))
    small = bo.quote(time_seconds=None, workload="detect", work_units=1500)
    large = bo.quote(time_seconds=None, workload="detect", work_units=3000, unsent_bytes=6 * 2**30)
    assert small["prediction"]["expected_seconds"] == pytest.approx(750, rel=0.1)
    assert large["prediction"]["expected_seconds"] == pytest.approx(1500, rel=0.1)
    assert large["prediction"] == predicted(bo, workload="detect", work_units=3000)
    assert (small["transfer_seconds"], large["transfer_seconds"]) == (0, 614)
    assert "10 minutes 14 seconds is allowed before the start for bringing its 6 GiB" in large["message"]


def test_a_command_that_nobody_described_is_predicted_from_its_options(world, lab, bo):
    def command(epochs, model="resnet50"):
        return ["python", "train.py", "--epochs", str(epochs), "--model", model, "--seed", str(epochs)]

    for epochs in (1, 4, 2):
        run_for(world, lab, epochs * 100, command=command(epochs))
    training.train()
    task = bo.book(time_seconds=None, command=command(20))
    assert (task["workload"], task["variant"], task["work_units"]) == ("bo: python train.py, by epochs", "resnet50", 20)
    assert task["prediction"]["expected_seconds"] == pytest.approx(2000, rel=0.05)
    assert predicted(bo, command=command(20, "vit"))["basis"] == "new_variant"


def test_what_a_borrower_says_wins_over_their_command(lab, bo):
    command = ["python", "train.py", "--epochs=3", "--model=a", "--batch-size=8", "--lr=0.1"]
    task = bo.book(command=command, workload="mine", variant="b", work_units=7, params={"LR": 1})
    assert [task[name] for name in ("workload", "variant", "work_units")] == ["mine", "b", 7]
    assert task["params"] == {"epochs": 3, "batch_size": 8, "lr": 1}


def test_a_card_that_has_never_run_anything_is_predicted_from_its_flops(world, bo, admin):
    for seed, tflops in enumerate((10, 20, 40)):
        learn(admin, made_up(12, seed=seed, seconds_each=10 / tflops, gpu_model=f"old {tflops}", gpu_tflops=tflops))
    new = world.machine("new", models=["X9000"])
    new.gpus[0]["tflops"] = 80
    new.beat()
    prediction = predicted(bo, workload="detect", work_units=1000)
    assert (prediction["basis"], prediction["expected_seconds"]) == ("new_gpu", pytest.approx(140, rel=0.3))


def test_the_latest_runs_count_before_the_next_training(world, lab, bo, admin):
    learn(admin, made_up(100))
    before = predicted(bo, workload="detect", work_units=1000)
    for _ in range(4):
        run_for(world, lab, 1000, workload="detect", work_units=1000)
    after = predicted(bo, workload="detect", work_units=1000)
    assert (before["reserved_seconds"] < 700, after["reserved_seconds"] >= 1000) == (True, True)


def test_batch_scripts_predict_only_their_own_kind(lab, bo):
    scripts = [("a.slurm", ["/bin/bash", ".gputide/a.slurm"]), ("b", ["/bin/bash", ".gputide/b"])]
    wrapped = [("wrap", ["/bin/sh", "-c", line]) for line in ("python c.py", "python d.py --epochs 2")]
    tasks = [bo.book(name=name, command=command, slurm={}) for name, command in [*scripts, *wrapped]]
    assert len({task["workload"] for task in tasks}) == 4
