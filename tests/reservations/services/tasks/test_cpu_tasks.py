"""Tasks with no GPU, which run while their host lends any."""

import pytest

from tests.reservations.cast import later, seconds_until, task_body


@pytest.fixture
def lab(world):
    return world.machine(lend=False, models=("RTX 4090", "RTX 4090"), projects={})


def test_it_waits_for_lent_time_and_takes_its_cpus_share_of_the_memory(lab, bo):
    lab.lend(5000, 9000)
    task = bo.book(gpus=0, cpus=4, time_seconds=600)
    assert seconds_until(task["planned_start"]) == 5000
    assert task["gpu_uuids"] == []
    assert task["reserved_memory_mib"] == 65536 // 4
    assert bo.ok("POST", "quotes/", task_body(gpus=0, time_seconds=5000))["reason"] == "too_long"


def test_it_leaves_the_gpus_to_others(lab, bo):
    lab.lend()
    bo.book(gpus=0, time_seconds=600, resumable=True)
    assert seconds_until(bo.book(gpus=2, memory_mib=1024)["planned_start"]) == 0


def test_it_is_stopped_when_the_last_lent_gpu_is_taken_back(lab, bo, owner):
    lab.lend()
    task = bo.book(gpus=0, time_seconds=600)
    lab.start(task)
    assert lab.assignment(task).is_cpu_task
    first, second = ({"mode": "now", "gpu_uuids": [gpu["uuid"]]} for gpu in lab.gpus)
    assert owner.ok("POST", f"{lab.path}reclaim/", first)["affected"] == []
    assert owner.ok("POST", f"{lab.path}reclaim/", second)["affected"] == [task.id]


def test_it_ends_with_a_window_that_is_cut_short(lab, bo):
    lab.lend()
    task = bo.book(gpus=0, time_seconds=6000)
    lab.start(task)
    lab.lend(1000, 2000, kind="blackout")
    assert seconds_until(task["reserved_until"]) < 1000


def test_a_gpu_that_has_been_taken_back_no_longer_keeps_it_running(lab, bo, owner):
    lab.lend()
    task = bo.book(gpus=0, time_seconds=6000)
    lab.start(task)
    first, second = (gpu["uuid"] for gpu in lab.gpus)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now", "gpu_uuids": [first]})
    lab.lend(1000, 2000, kind="blackout", gpu_uuids=[second])
    assert seconds_until(task["reserved_until"]) < 1000


def test_an_older_agent_gets_none(world, bo):
    world.machine()
    assert bo.refused("POST", "tasks/", task_body(gpus=0)) == (422, "upgrade")


@pytest.mark.parametrize("fields", [{"gpu_model": "A100"}, {"min_gpu_memory_mib": 1024}, {"gpu_share_mib": 1024}])
def test_it_cannot_ask_for_a_kind_of_gpu(lab, bo, fields):
    status, _ = bo.refused("POST", "tasks/", task_body(gpus=0, not_before=later(60), **fields))
    assert status == 400
