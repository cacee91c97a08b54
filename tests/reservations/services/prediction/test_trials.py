"""Predicting a task that has never run from a trial of it."""

import math

import pytest
from django.utils import timezone

from reservations.models import Gpu, PastRun, Task, Trial
from reservations.services.prediction import training
from tests.reservations.services.prediction.past_runs import quote_prediction, run_for

STARTUP_SECONDS = 20
STEPS = 5000


def train(epochs=10, *options):
    return ["python", "train.py", "--epochs", str(epochs), *options]


def watch(world, machine, task, *, seconds=60, seconds_per_step=2):
    """Start a task, and have its host report a start-up and then a steady pace."""
    machine.start(task)
    ends_at = timezone.now().timestamp() + STARTUP_SECONDS + STEPS * seconds_per_step
    world.jump(STARTUP_SECONDS)
    machine.attempts[task.id]["progress"] = {"done": 0, "total": STEPS}
    machine.beat()
    for run_seconds in range(STARTUP_SECONDS + 10, seconds + 1, 10):
        world.jump(10)
        done = (run_seconds - STARTUP_SECONDS) / seconds_per_step
        machine.attempts[task.id]["progress"] = {"done": done, "total": STEPS, "ends_at": ends_at}
        machine.beat()


def check(world, machine, *, seconds_per_step=2, **fields):
    task = world.borrower.book(**{"check": True, "command": train(), "host": machine.id} | fields)
    watch(world, machine, task, seconds_per_step=seconds_per_step)
    machine.finish(task, 143, stopped=True, peak_memory_mib=3072)
    return task


def test_a_quote_with_no_history_offers_a_trial_and_starts_none(lab, bo):
    assert "add --check to `gputide run`" in bo.quote(time_seconds=None)["message"]
    assert "--check" not in bo.quote(time_seconds=600)["message"]
    assert "--check" not in bo.quote(check=True)["message"]
    assert not Task.objects.exists()


def test_a_check_says_what_it_has_measured(world, lab):
    assert check(world, lab)["message"] == (
        "The check passed: it was still running after 1 minute. "
        "Its start-up took 20 seconds. It counts up to 5,000, at 2.0 seconds each. "
        "If that is its main loop, the whole run takes 2 hours 47 minutes. Quotes now go by that."
    )


def test_a_later_quote_goes_by_the_trial(world, lab, bo):
    check(world, lab)
    quote = bo.quote(time_seconds=None, command=train())
    assert quote["prediction"]["basis"] == "trial"
    assert quote["prediction"]["expected_seconds"] == pytest.approx(10_020)
    assert 10_020 < quote["prediction"]["reserved_seconds"] < 2 * 10_020
    assert quote["message"].startswith("Predicted from a trial of this command: likely 2 hours 47 minutes.")
    assert "--check" not in quote["message"]


def test_a_stated_time_is_set_against_the_trial(world, lab, bo):
    check(world, lab)
    quote = bo.quote(time_seconds=3600, command=train())
    assert quote["prediction"]["basis"] == "stated"
    assert quote["prediction"]["chance"] == 0
    assert quote["message"].startswith("Predicted from a trial of this command")


def test_more_epochs_lengthen_the_work_but_not_the_start_up(world, lab, bo):
    check(world, lab)
    assert quote_prediction(bo, command=train(20))["expected_seconds"] == pytest.approx(20_020)


def test_a_trial_tells_only_of_its_own_user_project_and_options(world, lab, bo, outsider):
    check(world, lab, project_name="birds")
    assert quote_prediction(bo, command=train(10, "--seed", "7"), project_name="birds")["basis"] == "trial"
    assert quote_prediction(bo, command=train(10, "--batch-size", "8"), project_name="birds")["basis"] == "no_history"
    assert quote_prediction(bo, command=train(), project_name="whales")["basis"] == "no_history"
    assert quote_prediction(outsider, command=train(), project_name="birds")["basis"] == "no_history"


def test_quick_runs_of_one_project_do_not_predict_another(world, lab, bo):
    for _ in range(3):
        run_for(world, lab, 5, command=train(), project_name="birds")
    training.train()
    assert quote_prediction(bo, command=train(), project_name="birds")["basis"] == "trained"
    other_project = quote_prediction(bo, command=train(), project_name="whales")
    assert other_project["basis"] == "new_workload"
    assert other_project["reserved_seconds"] == 3600


@pytest.mark.parametrize(("gpu_percent", "work_seconds"), [(100, 5000), (50, 7500), (0, 10_000)])
def test_a_faster_gpu_shortens_the_time_in_which_the_gpu_was_busy(world, lab, bo, gpu_percent, work_seconds):
    fast = world.machine("fast", models=["H100"])
    lab.gpus[0] |= {"utilisation_percent": gpu_percent, "tflops": 20}
    fast.gpus[0] |= {"tflops": 80}
    lab.beat()
    fast.beat()
    assert sorted(Gpu.objects.values_list("tflops", flat=True)) == [20, 80]
    check(world, lab)

    same = quote_prediction(bo, command=train(), host=lab.id)
    other = quote_prediction(bo, command=train(), host=fast.id)
    assert other["expected_seconds"] == pytest.approx(STARTUP_SECONDS + work_seconds)
    assert other["reserved_seconds"] / other["expected_seconds"] > same["reserved_seconds"] / same["expected_seconds"]


def test_a_check_that_got_other_resources_measures_nothing(world, lab):
    task = check(world, lab, cpus=500)
    assert "the resources that it asks for were not free" in task["message"]
    assert not Trial.objects.exists()


def test_a_check_that_shows_no_progress_says_how_to_get_a_pace(world, lab, bo):
    task = bo.book(check=True)
    lab.start(task)
    world.jump(60)
    lab.finish(task, 143, stopped=True)
    assert "--check-time" in task["message"]
    assert not Trial.objects.exists()


def test_a_check_that_finishes_has_measured_the_whole_run(world, lab, bo):
    run_for(world, lab, 40, check=True)
    assert quote_prediction(bo)["expected_seconds"] == pytest.approx(40)


def test_loading_the_data_counts_as_start_up_although_it_has_a_bar(world, lab, bo):
    task = bo.book(check=True, command=train())
    lab.start(task)
    started_at = timezone.now().timestamp()
    lab.attempts[task.id]["progress"] = {"done": 1, "total": 300, "ends_at": started_at + 30}
    lab.beat()
    world.jump(30)
    lab.attempts[task.id]["progress"] = {"done": 0, "total": 100}
    lab.beat()
    world.jump(10)
    lab.attempts[task.id]["progress"] = {"done": 1, "total": 100, "ends_at": started_at + 1030}
    lab.beat()
    world.jump(20)
    lab.finish(task, 143, stopped=True)
    assert Trial.objects.get().startup_seconds == pytest.approx(30)


@pytest.mark.parametrize(("seconds", "basis"), [(20, "no_history"), (60, "trial")])
def test_an_attempt_that_is_cut_off_counts_once_it_has_warmed_up(world, lab, bo, seconds, basis):
    task = bo.book(time_seconds=None, command=train())
    watch(world, lab, task, seconds=seconds)
    lab.finish(task, 1)
    assert quote_prediction(bo, command=train())["basis"] == basis


def test_a_task_that_starts_again_is_booked_by_the_pace_of_its_lost_attempt(world, lab, bo, owner):
    world.machine("other")
    task = bo.book(time_seconds=None, command=train())
    machine = next(machine for machine in world.machines if machine.id == task["host"])
    watch(world, machine, task)
    owner.ok("POST", f"{machine.path}reclaim/", {"mode": "now"})
    machine.finish(task, 143, stopped=True)
    assert task["state"] == "scheduled"
    assert task["prediction"]["basis"] == "trial"
    assert task["prediction"]["reserved_seconds"] > 10_020


def test_the_first_task_of_an_array_predicts_those_that_are_booked_after_it(world, lab, bo):
    array = bo.book(time_seconds=None, array={"indices": "0-2", "max_running": 1})
    first, second, _ = array.parts
    assert first["prediction"]["basis"] == "no_history"
    lab.start(first)
    world.jump(200)
    lab.finish(first)
    assert second["prediction"]["basis"] == "trial"
    assert second["prediction"]["expected_seconds"] == pytest.approx(200)
    assert second["prediction"]["reserved_seconds"] >= 3 * 200


def test_the_whole_run_corrects_its_trial_and_is_recorded_with_the_measurements(world, lab, bo):
    lab.gpus[0]["utilisation_percent"] = 80
    check(world, lab)
    run_for(world, lab, 11_022, command=train())
    assert Trial.objects.first().error == pytest.approx(math.log(1.1))
    assert quote_prediction(bo, command=train())["expected_seconds"] == pytest.approx(11_022)
    assert PastRun.objects.get().job["params"] == pytest.approx(
        {"trial_steps_per_second": 0.5, "trial_gpu_percent": 80, "trial_memory_mib": 3072}
    )


def test_a_run_from_the_files_of_a_crash_says_nothing_of_the_whole_run(world, lab, bo):
    crashed = bo.book(time_seconds=None, command=train())
    watch(world, lab, crashed)
    lab.send_files(crashed, {"checkpoint": b"nearly done"})
    lab.finish(crashed, 1)
    run_for(world, lab, 100, command=train(), after=[{"task": crashed.id, "on": "final"}])
    assert Trial.objects.get().error is None
    assert quote_prediction(bo, command=train())["expected_seconds"] == pytest.approx(10_020)


def test_the_model_takes_over_once_it_knows_the_job_until_the_job_is_checked_again(world, lab, bo):
    check(world, lab, seconds_per_step=0.1)
    for _ in range(3):
        run_for(world, lab, 520, command=train())
    training.train()
    assert quote_prediction(bo, command=train())["basis"] == "trained"

    check(world, lab, seconds_per_step=1)
    assert quote_prediction(bo, command=train())["expected_seconds"] == pytest.approx(5020)


def test_a_check_keeps_outranking_the_model_while_its_run_is_cut_off(world, lab, bo):
    for _ in range(3):
        run_for(world, lab, 520, command=train())
    training.train()
    check(world, lab)
    task = bo.book(time_seconds=None, command=train())
    watch(world, lab, task)
    lab.finish(task, 1)
    assert quote_prediction(bo, command=train())["expected_seconds"] == pytest.approx(10_020)


def test_a_check_that_crashes_in_its_warm_up_is_no_trial(world, lab, bo):
    task = bo.book(check=True)
    lab.start(task)
    lab.attempts[task.id]["progress"] = {"done": 2, "total": STEPS, "ends_at": timezone.now().timestamp() + 9000}
    world.jump(3)
    lab.finish(task, 1)
    assert not Trial.objects.exists()


def test_an_absurd_amount_of_work_does_not_keep_a_task_from_ending(world, lab):
    check(world, lab, command=train(1e-320))
    run_for(world, lab, 100, command=train(), max_time_seconds=600)
    assert PastRun.objects.get().outcome == "completed"


def test_one_trial_that_turns_out_badly_does_not_make_others_ask_for_more_than_they_can_get(world, lab, bo):
    check(world, lab, seconds_per_step=0.01, project_name="misread")
    run_for(world, lab, 700, command=train(), project_name="misread")
    check(world, lab)
    assert quote_prediction(bo, command=train(), risk=0.2)["reserved_seconds"] < 1.25 * 10_020


@pytest.mark.parametrize(("real_seconds", "least_factor", "most_factor"), [(520, 1.1, 1.38), (1040, 2, 4.1)])
def test_the_margin_follows_how_other_trials_have_turned_out(world, bo, real_seconds, least_factor, most_factor):
    lab = world.machine()
    for number in range(6):
        check(world, lab, seconds_per_step=0.1, project_name=f"earlier {number}")
        run_for(world, lab, real_seconds, command=train(), project_name=f"earlier {number}")
    check(world, lab, seconds_per_step=0.1)
    prediction = quote_prediction(bo, command=train())
    assert least_factor < prediction["reserved_seconds"] / prediction["expected_seconds"] < most_factor
