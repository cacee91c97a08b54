"""Telling borrowers when a task does not use its GPU."""

import pytest

UNUSED = {"processes": [], "utilisation_percent": 0}


def start_task(bo, lab, **fields):
    task = bo.book(time_seconds=7200, **fields)
    lab.start(task)
    return task


def test_a_borrower_is_told_once_after_ten_minutes_and_the_task_runs_on(world, bo, lab):
    lab.gpus[0] |= UNUSED
    task = start_task(bo, lab)
    world.wait(590)
    assert bo.notices == ["started"]

    world.wait(10)
    assert bo.notices == ["started", "unused"]
    assert task.status == ("running", "gpu_unused")
    assert "may be computing on the CPU" in task["message"]

    lab.gpus[0]["processes"] = [{"pid": 7, "task_id": task.id}]
    world.wait(10)
    assert task.status == ("running", "running")

    lab.gpus[0] |= UNUSED
    world.wait(610)
    assert bo.notices == ["started", "unused"]


def test_the_ten_minutes_count_from_the_last_use(world, bo, lab):
    lab.gpus[0] |= UNUSED | {"utilisation_percent": 90}
    start_task(bo, lab)
    world.wait(100)
    lab.gpus[0] |= UNUSED
    world.wait(590)
    assert "unused" not in bo.notices

    world.wait(10)
    assert "unused" in bo.notices


@pytest.mark.parametrize(
    "card",
    [{"processes": [{"pid": 7}]}, {"utilisation_percent": 3}, {"processes": None}, {"simulated": True}],
    ids=["it has a process", "it has load", "it does not say", "it is simulated"],
)
def test_nobody_is_told_unless_a_real_card_is_surely_unused(world, bo, lab, card):
    lab.gpus[0] |= UNUSED | card
    lab.beat()
    start_task(bo, lab)
    world.wait(610)
    assert "unused" not in bo.notices


def test_a_neighbours_work_on_a_shared_card_is_not_the_tasks(world, owner, bo, lab):
    owner.ok("PATCH", lab.path, {"gpu_shares": True})
    lab.gpus[0] |= {"processes": [{"pid": 7, "task_id": "other"}], "utilisation_percent": 90}
    start_task(bo, lab, gpu_share_mib=4096)
    world.wait(610)
    assert "unused" in bo.notices
