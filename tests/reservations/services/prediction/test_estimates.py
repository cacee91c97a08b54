import csv
import io
import random

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

import predictor
from gputide.core.history.csv_format import history_lines
from gputide.core.history.runs import Job, Run
from reservations.models import PastRun, Reservation, TrainedModel
from reservations.services.prediction import training
from tests.reservations.cast import Person


@pytest.fixture
def admin(world):
    return Person("ada", admin=True)


def send(person, text):
    return person.http.post("/api/v1/history/imports/", {"file": SimpleUploadedFile("runs.csv", text.encode())})


def learn(admin, runs):
    send(admin, "".join(history_lines(runs)))
    return training.train()


def made_up(count, *, seed=0, seconds_each=0.5, **fields):
    rng = random.Random(seed)
    works = [rng.uniform(500, 1500) for _ in range(count)]
    job = {"user": "bo", "workload": "detect", "gpu_model": "RTX 4090", "gpus": 1, "cpus": 1} | fields
    return [Run(Job(**job, work_units=work), work * seconds_each * rng.lognormvariate(0, 0.05)) for work in works]


def predicted(person, **fields):
    return person.quote(time_seconds=None, **fields)["prediction"]


def run_for(world, machine, seconds, **fields):
    task = world.borrower.book(time_seconds=None, host=machine.id, **fields)
    machine.start(task)
    world.jump(seconds)
    machine.finish(task)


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


def test_each_prediction_is_kept_beside_its_outcome(world, lab, bo, admin):
    version = learn(admin, made_up(30)).pk
    booked = predicted(bo, workload="detect", work_units=1000)
    run_for(world, lab, 480, workload="detect", work_units=1000)
    kept = PastRun.objects.get(is_imported=False).prediction
    assert kept == booked | {"model": version}
    exported = next(row for row in exported_rows(bo) if row["basis"])
    assert (exported["run_seconds"], exported["reserved_seconds"]) == ("480", str(booked["reserved_seconds"]))


def export(person):
    return b"".join(person.call("GET", "history.csv").streaming_content).decode()


def exported_rows(person):
    return list(csv.DictReader(io.StringIO(export(person))))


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


SACCT = """JobID|JobName|User|Submit|End|Elapsed|State
7_1|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|00:10:00|COMPLETED
7_2|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|00:10:00|COMPLETED
8|sweep|bo|2027-02-01T10:00:00|2027-02-01T10:10:00|soon|COMPLETED
9|sweep|bo|2027-02-01T10:00:00|Unknown|00:01:00|RUNNING
"""


def test_importing_twice_adds_nothing_and_nor_does_the_servers_own_export(world, lab, admin):
    run_for(world, lab, 12.3456, params={"note": "=1"})
    first, again = (send(admin, SACCT).json() for _ in range(2))
    assert (first["added"], first["known"], first["unfinished"], again["added"], again["known"]) == (2, 0, 1, 0, 2)
    assert first["problems"] == ["runs.csv, line 4: elapsed 'soon' is not a duration like 1-02:30:00."]
    assert send(admin, export(admin)).json()["added"] == 0
    assert send(admin, SACCT.replace("|soon|", "|00:10:00|")).json()["added"] == 1


def test_runs_with_no_times_are_told_apart_by_what_they_ran(admin):
    files = [f"workload,gpu_model,run_seconds\nx,{model},600\n" for model in ("A100", "H100", "A100")]
    assert [send(admin, text).json()["added"] for text in files] == [1, 1, 0]


def test_an_imported_job_is_found_by_its_name(lab, bo, outsider, admin):
    send(admin, SACCT.replace("|soon|", "|00:10:00|"))
    assert training.is_due()
    training.train()
    assert predicted(bo, name="sweep")["expected_seconds"] == pytest.approx(600, rel=0.05)
    assert predicted(outsider, name="sweep")["basis"] == "new_workload"


def test_only_admins_import_and_a_file_of_another_kind_is_named(owner, admin):
    assert (send(owner, SACCT).status_code, PastRun.objects.count()) == (403, 0)
    refusal = send(admin, "a,b\n1,2\n")
    assert (refusal.status_code, "run_seconds" in refusal.json()["detail"]) == (400, True)
