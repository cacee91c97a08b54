"""Checks, which try a task for a minute before it is booked."""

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
