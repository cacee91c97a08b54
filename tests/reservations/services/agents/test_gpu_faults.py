"""What happens when a host reports a GPU as broken, busy or missing."""

import pytest

from tests.reservations.cast import later


@pytest.fixture
def pair(world):
    """A host with two GPUs."""
    return world.machine(models=["A10"] * 2)


def test_a_broken_cards_bookings_move_and_its_owner_is_told_why(pair, bo, owner):
    task = bo.book(not_before=later(5000))
    pair.gpus[0] |= {"fault": "The driver reported Xid 79.", "memory_mib": None}
    pair.beat()
    assert task["gpu_uuids"] == [pair.gpus[1]["uuid"]]
    assert "gpu_fault" in task.events

    gpus = pair.get()["gpus"]
    assert [gpu["status"] for gpu in gpus] == ["withdrawn", "ok"]
    assert [gpu["memory_mib"] for gpu in gpus] == [24564, 24564]
    assert "Xid 79" in owner.ok("GET", f"{pair.path}events/")["results"][0]["message"]


def test_a_task_that_crashes_with_its_card_starts_again(pair, bo):
    task = bo.book()
    pair.start(task)
    pair.gpus[0]["fault"] = "It does not answer."
    pair.finish(task, 1)
    assert task["state"] == "scheduled"
    assert task["gpu_uuids"] == [pair.gpus[1]["uuid"]]


def test_a_failed_driver_starts_nothing_but_keeps_cards_tasks_and_later_bookings(world, pair, bo, owner):
    running = bo.book()
    tomorrow = bo.book(not_before=later(30000))
    pair.start(running)
    grant = pair.assignment(running).grant
    cards = pair.gpus
    pair.lend(86400, 90000)
    pair.gpus = []
    pair.report["problem"] = "The NVIDIA driver cannot be used."
    pair.beat()
    new = bo.book()
    assert pair.assignment(new) is None
    assert pair.assignment(running).grant.kill_by == grant.kill_by
    assert tomorrow["state"] == "scheduled"

    gpus = pair.get()["gpus"]
    assert [gpu["status"] for gpu in gpus] == ["unknown", "unknown"]
    assert [gpu["power_watts"] for gpu in gpus] == [None, None]
    assert owner.ok("GET", f"{pair.path}events/")["results"][0]["kind"] == "problem"

    pair.gpus = cards
    pair.report["problem"] = ""
    pair.beat()
    assert pair.assignment(new)


def test_a_reclaimed_card_is_not_free_while_a_tasks_memory_is_still_on_it(lab, owner):
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    lab.gpus[0]["settling"] = True
    lab.beat()
    lab.beat()
    assert lab.get()["reclaims"][0]["status"] == "stopping"

    lab.gpus[0]["settling"] = False
    lab.beat()
    assert lab.get()["reclaims"][0]["status"] == "free"


def test_a_task_moves_off_a_card_that_its_owner_is_using_and_both_are_told(world, bo, owner):
    lab = world.machine(models=["RTX 4090"] * 2)
    task = bo.book(start_at=later(100))
    lab.gpus[0]["in_use"] = True
    world.wait(90)
    assert task["gpu_uuids"] == [lab.gpus[0]["uuid"]]

    world.wait(10)
    assert task["gpu_uuids"] == [lab.gpus[1]["uuid"]]
    assert "gpu_busy" in task.events
    assert owner.ok("GET", f"{lab.path}events/")["results"][0]["kind"] == "gpu_busy"


def test_a_card_that_vanishes_keeps_its_row_and_loses_its_bookings(lab, bo):
    task = bo.book(not_before=later(1000))
    cards = lab.gpus
    lab.gpus = []
    lab.beat()
    assert lab.get()["gpus"][0]["status"] == "missing"
    assert task["state"] == "pending"

    lab.gpus = cards
    lab.beat()
    assert task["state"] == "scheduled"
