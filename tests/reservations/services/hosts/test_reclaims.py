"""Owners taking lent GPUs back early."""

import time

import pytest

from gputide.core.units import HOUR
from tests.reservations.cast import later, plan, seconds_until


@pytest.fixture
def two_tasks(lab, bo):
    """A running task, and one that waits behind it. Tomorrow is lent too."""
    lab.lend(86400, 100000)
    running = bo.book(time_seconds=3600)
    waiting = bo.book()
    lab.start(running)
    return running, waiting


def reclaim(machine, mode, **fields):
    effect = machine.owner.ok("POST", f"{machine.path}reclaim/", {"mode": mode} | fields)
    plan()
    return effect


def test_a_preview_names_who_is_affected_and_changes_nothing(lab, two_tasks):
    tasks_before = [task.get() for task in two_tasks]
    assignments_before = lab.beat().assignments
    preview = reclaim(lab, "now", dry_run=True)
    assert preview["affected"] == [task.id for task in two_tasks]
    assert [(task["user"], task["running"]) for task in preview["tasks"]] == [("bo", True), ("bo", False)]
    assert [task.get() for task in two_tasks] == tasks_before
    assert lab.beat().assignments == assignments_before
    assert lab.get()["reclaims"] == []


@pytest.mark.parametrize(("mode", "stop_in", "kill_in"), [("drain", 3605, 3635), ("notice", 120, 150), ("now", 0, 0)])
def test_the_mode_sets_when_a_running_task_is_stopped_and_killed(lab, two_tasks, mode, stop_in, kill_in):
    running, waiting = two_tasks
    effect = reclaim(lab, mode, notice_seconds=120)
    grant = lab.assignment(running).grant
    assert grant.stop_by - time.time() == stop_in
    assert grant.kill_by - time.time() == kill_in
    assert seconds_until(effect["free_by"]) == kill_in
    assert seconds_until(effect["until"]) == 36000
    assert seconds_until(waiting["planned_start"]) == 86400


def test_only_the_host_can_say_that_it_is_free(lab, two_tasks):
    def status():
        return lab.get()["reclaims"][0]["status"]

    running, _ = two_tasks
    effect = reclaim(lab, "now")
    assert effect["status"] == "unconfirmed"

    orders = lab.beat()
    assert orders.confirm is True
    assert status() == "unconfirmed"

    orders = lab.beat()
    assert orders.confirm is False
    assert status() == "stopping"

    lab.end(running, 137, stopped=True)
    assert status() == "free"


def test_a_stopped_task_is_booked_again_ahead_of_tasks_with_no_promise(world, bo):
    lab = world.machine()
    stopped = bo.book()
    lab.start(stopped)
    reclaim(lab, "now")
    newcomer = bo.book()
    lab.finish(stopped, 137, stopped=True)
    lab.owner.ok("DELETE", f"{lab.path}reclaim/")
    plan()
    assert seconds_until(stopped["planned_start"]) == 0
    assert seconds_until(newcomer["planned_start"]) > 0


def test_a_drained_task_cannot_be_extended_and_survives_other_changes(lab, bo, two_tasks):
    running, _ = two_tasks
    reclaim(lab, "drain")
    assert bo.refused("POST", f"{running.path}extend/", {"seconds": 60}) == (409, "no_room")

    kill_by = lab.assignment(running).grant.kill_by
    lab.lend(200000, 300000)
    assert lab.assignment(running).grant.kill_by == kill_by


def test_a_reclaim_ends_at_the_time_given(lab, bo):
    reclaim(lab, "drain", until=later(500))
    assert seconds_until(bo.book()["planned_start"]) == 500


def test_a_count_takes_idle_cards_first(world, bo):
    lab = world.machine(models=["RTX 4090"] * 3)
    task = bo.book()
    lab.start(task)
    effect = reclaim(lab, "now", gpu_count=2)
    assert effect["affected"] == []
    assert set(effect["gpu_uuids"]) & set(task["gpu_uuids"]) == set()


def test_a_host_is_removed_only_when_nothing_runs_on_it(lab, owner, two_tasks):
    running, waiting = two_tasks
    assert owner.refused("DELETE", lab.path) == (409, "host_in_use")

    lab.finish(running)
    owner.ok("DELETE", lab.path)
    assert waiting["state"] == "pending"
    assert lab.post("heartbeat", {}).status_code == 401
    assert owner.ok("POST", "hosts/", {"name": "lab"})["name"] == "lab"


def test_an_owner_who_names_no_gpus_gets_those_that_lose_least(world, bo):
    lab = world.machine(models=["A100"] * 4)
    resumable = bo.book(time_seconds=9000, resumable=True)
    wide = bo.book(time_seconds=9000, gpus=2)
    for task in (resumable, wide):
        lab.start(task)
    world.jump(HOUR)
    recent = bo.book()
    lab.start(recent)
    world.jump(300)

    def affected(count):
        request = {"mode": "notice", "gpu_count": count, "dry_run": True}
        preview = world.owner.ok("POST", f"{lab.path}reclaim/", request)
        return set(preview["affected"])

    assert affected(1) == {resumable.id}
    assert affected(2) == {resumable.id, recent.id}
    assert affected(3) == {resumable.id, wide.id}
