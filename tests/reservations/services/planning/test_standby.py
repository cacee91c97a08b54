"""Standby tasks, which run in idle time and give way to guaranteed tasks."""

import pytest
from django.utils import timezone

from gputide.core.units import HOUR
from reservations.models import Claim, HourOfDemand, Notice
from reservations.services.base.clock import round_down
from tests.reservations.cast import later, plan, seconds_until, task_body

STANDBY = {"standby": True, "resumable": True, "time_seconds": 5 * HOUR, "memory_mib": 1000}


def expect_demand(gpus):
    HourOfDemand.objects.update_or_create(at=round_down(timezone.now(), HOUR), defaults={"envelope": [gpus, 0, 0]})


def seconds_until_killed(machine, task):
    return machine.assignment(task).grant.kill_by - timezone.now().timestamp()


def test_a_standby_task_runs_with_no_promise_no_claim_and_no_quota(world, lab, bo, admin):
    admin.ok("PATCH", "quotas/everyone/", {"weekly_gpu_seconds": HOUR})
    quote = bo.quote(**STANDBY)
    assert quote["fits"] is False
    assert quote["reason"] == "standby"
    assert quote["promised_start"] is None
    assert "would start now" in quote["message"]

    task = bo.book(**STANDBY)
    lab.start(task)
    world.jump(2 * HOUR)
    assert task["state"] == "running"
    assert task["promised_start"] is None
    assert Claim.objects.count() == 0
    assert seconds_until(bo.quote()["planned_start"]) == 6
    assert "gives way to any guaranteed task" in bo.browser().get(f"/{task.path}").text

    lab.finish(task)
    assert task["state"] == "completed"
    assert bo.book(time_seconds=HOUR - 60)["state"] == "scheduled"


def test_a_standby_task_gets_its_whole_grace_before_a_task_that_was_booked_ahead_and_resumes_after_it(world, lab, bo):
    standby = bo.book(**STANDBY)
    lab.start(standby)
    guaranteed = bo.book(start_at=later(300))
    world.wait(250)
    grant = lab.assignment(standby).grant
    assert grant.kill_by - grant.stop_by == 30
    assert grant.kill_by - timezone.now().timestamp() == 45

    world.wait(20)
    lab.send_files(standby, {"checkpoint": b"1"})
    lab.finish(standby, 0, stopped=True)
    assert standby["state"] == "pending"
    assert standby["saved_seconds"] == 265
    assert "made_way" in standby.events

    world.wait(30)
    lab.run(guaranteed)
    lab.start(standby)
    assert standby["attempt"] == 2
    assert "promise_broken" not in guaranteed.events


def test_a_task_that_is_due_at_once_starts_within_its_promise_but_never_beside_a_standby_task(world, lab, bo):
    standby = bo.book(**STANDBY)
    lab.start(standby)
    guaranteed = bo.book()
    assert seconds_until_killed(lab, standby) == 1
    assert lab.ask_for_grant(lab.assignment(guaranteed)).status_code == 409

    world.jump(1)
    lab.end(standby, 137, stopped=True)
    world.jump(5)  # The driver needs this long to free the card.
    lab.start(guaranteed)
    assert guaranteed["state"] == "running"
    assert "promise_broken" not in guaranteed.events


def test_guaranteed_work_takes_an_idle_gpu_before_it_stops_anything(world, bo):
    lab = world.machine(models=["T4"] * 2)
    standby = bo.book(**STANDBY)
    lab.start(standby)
    assert bo.book()["gpu_uuids"] != standby["gpu_uuids"]
    assert lab.assignment(standby).grant.kill_by > timezone.now().timestamp() + HOUR


def test_making_way_never_uses_up_a_standby_tasks_restarts(world, lab, bo):
    standby = bo.book(**STANDBY | {"resumable": False})
    for _ in range(6):
        lab.start(standby)
        guaranteed = bo.book()
        lab.beat()
        world.jump(1)
        lab.finish(standby, 137, stopped=True)
        lab.run(guaranteed)
    assert standby["attempt"] == 6
    assert standby["final"] is False
    assert list(Notice.objects.filter(task=standby.id).values_list("kind", flat=True)) == ["started"]


def test_only_what_the_envelope_leaves_is_given_out(world, bo):
    world.machine(models=["T4"] * 4)
    expect_demand(gpus=2.2)
    tasks = [bo.book(**STANDBY) for _ in range(3)]
    assert [task["state"] for task in tasks] == ["scheduled", "scheduled", "pending"]
    assert "kept for the guaranteed work" in tasks[2]["message"]


def test_with_no_forecast_a_standby_task_keeps_off_hosts_that_have_guaranteed_work(world, bo):
    world.machine(models=["T4"] * 2)
    bo.book(start_at=later(8 * HOUR))
    task = bo.book(**STANDBY)
    assert task.status == ("pending", "standby_no_room")

    other = world.machine("other")
    plan()
    assert task["host"] == other.id


def test_a_standby_task_leaves_with_the_lent_time_and_when_the_owner_asks(world, bo, owner):
    lab = world.machine(lend=False)
    lab.lend(end=HOUR)
    task = bo.book(**STANDBY)
    lab.start(task)
    assert lab.assignment(task).grant.kill_by <= timezone.now().timestamp() + HOUR

    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    assert lab.assignment(task).grant.kill_by <= timezone.now().timestamp() + 30


@pytest.mark.parametrize("field", ["start_at", "latest_start"])
def test_a_standby_task_cannot_ask_for_a_promise(lab, bo, field):
    assert "no promise" in bo.refusal_detail("POST", "tasks/", task_body(standby=True, **{field: later(60)}))


def test_a_task_that_is_due_at_an_exact_time_is_never_granted_beside_a_standby_task(world, lab, bo):
    lab.start(bo.book(**STANDBY))
    exact = bo.book(start_at=later(0))
    assert lab.ask_for_grant(lab.assignment(exact)).status_code == 409


def test_a_task_whose_time_has_passed_in_an_outage_is_never_granted_beside_a_standby_task(world, lab, bo):
    standby = bo.book(**STANDBY)
    lab.start(standby)
    guaranteed = bo.book(not_before=later(300))
    assignment = lab.assignment(guaranteed)
    world.jump(1000)
    lab.beat()
    assert lab.ask_for_grant(assignment).status_code == 409

    world.wait(4)
    lab.finish(standby, 137, stopped=True)
    lab.start(guaranteed)


def test_a_task_that_moves_up_leaves_a_standby_task_the_usual_grace(world, bo):
    lab = world.machine(models=["T4"] * 2)
    expect_demand(0)
    first = bo.book(time_seconds=4 * HOUR, memory_mib=1000)
    lab.start(first)
    wide = bo.book(gpus=2, memory_mib=1000)
    standby = bo.book(**STANDBY)
    lab.start(standby)
    world.jump(600)
    lab.finish(first)
    assert seconds_until_killed(lab, standby) == 30
    assert seconds_until(wide["planned_start"]) == 35


def test_a_drain_does_not_wait_for_a_standby_task(lab, bo, owner):
    task = bo.book(**STANDBY)
    lab.start(task)
    reply = owner.ok("POST", f"{lab.path}reclaim/", {"mode": "drain"})
    assert seconds_until_killed(lab, task) == 30
    assert seconds_until(reply["free_by"]) == 30
    assert task["reason"] == "reclaimed"


@pytest.mark.parametrize("change", [{"lent_to": ["mine"]}, {"cpus": 4}])
def test_a_standby_task_leaves_with_its_grace_once_its_place_is_no_longer_lent_to_it(lab, bo, owner, admin, change):
    admin.create_team("mine", owner)
    task = bo.book(**STANDBY, cpus=8)
    lab.start(task)
    owner.book(start_at=later(9 * HOUR))
    owner.ok("PATCH", lab.path, change)
    assert seconds_until_killed(lab, task) == 30
    assert task["reason"] == "no_longer_lent"


def test_an_owner_who_wants_any_one_gpu_gets_the_one_on_standby(world, bo, owner):
    lab = world.machine(models=["T4"] * 2)
    expect_demand(0)
    standby = bo.book(**STANDBY | {"resumable": False})
    lab.start(standby)
    guaranteed = bo.book(time_seconds=5 * HOUR, resumable=True, memory_mib=1000)
    lab.start(guaranteed)
    world.jump(600)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now", "gpu_count": 1})
    assert standby["reason"] == "reclaimed"
    assert guaranteed["reason"] == "started"
