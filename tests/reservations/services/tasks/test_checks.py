"""Checks, which try a task for a minute before it is booked."""

import pytest

from reservations.models import PastRun
from tests.reservations.cast import later, seconds_until, task_body


def test_a_check_starts_now_on_whatever_gpu_is_free_and_passes_by_lasting_a_minute(world, lab, bo):
    task = bo.book(check=True, gpus=8, gpu_model="H100", not_before=later(9000), time_seconds=36000)
    assert task["gpus"] == 1
    assert seconds_until(task["planned_start"]) == 0
    assert task["time_seconds"] == 60

    lab.start(task)
    assert bo.refused("POST", f"{task.path}extend/", {"seconds": 60}) == (409, "not_extendable")

    world.jump(60)
    lab.finish(task, 143, stopped=True)
    assert task.status == ("completed", "check_passed")
    assert PastRun.objects.count() == 0


def test_with_no_gpu_free_a_check_is_refused_unless_the_owner_allows_it_to_run_without_one(world, bo):
    world.machine(lend=False, checks=False)
    assert bo.refused("POST", "tasks/", task_body(check=True)) == (409, "nothing_free")


def test_with_no_gpu_free_a_check_runs_without_one_where_the_owner_allows(world, bo, owner):
    lab = world.machine(lend=False, checks=True)
    task = bo.book(check=True)
    lab.start(task)
    kill_by = lab.assignment(task).grant.kill_by
    lab.lend(5000, 9000)
    assert task["gpu_uuids"] == []
    assert task["gpu_kind"] == "no GPU"
    assert lab.assignment(task).grant.kill_by == kill_by

    reclaim = owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    assert reclaim["affected"] == [task.id]
    assert bo.refused("POST", "tasks/", task_body(check=True)) == (409, "nothing_free")


def test_the_quote_of_a_check_says_that_other_times_do_not_count(lab, bo):
    message = bo.quote(check=True, not_before=later(9000))["message"]
    assert message == "A check starts now and runs for 1 minute, whatever other times are given."


def test_a_check_may_be_longer_on_the_resources_that_it_asks_for(lab, bo):
    assert bo.book(check=True, check_seconds=300)["time_seconds"] == 300


def test_a_check_on_other_resources_keeps_to_a_minute_and_its_quote_says_so(lab, bo):
    quote = bo.quote(check=True, check_seconds=300, gpus=8)
    assert quote["prediction"]["reserved_seconds"] == 60
    assert quote["notes"] == [
        "What the task asks for is not available for 5 minutes now, so the check gets one GPU of any kind and one CPU. "
        "It can show a mistake, but it cannot measure the run time."
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"check_seconds": 300}, "this task is not one"),
        ({"check": True, "check_seconds": 300, "gpus": 0}, "one minute at most"),
        ({"check": True, "check_seconds": 3600}, "at most 30 minutes"),
    ],
)
def test_a_length_that_a_check_cannot_have_is_refused(lab, bo, fields, cause):
    assert cause in bo.refusal_detail("POST", "tasks/", task_body(**fields))


def test_a_check_of_any_length_can_be_run_again_as_the_real_task(lab, bo):
    check = bo.book(check=True, check_seconds=300, time_seconds=7200)
    assert bo.ok("POST", f"{check.path}rerun/", {"check": False})["time_seconds"] == 7200
