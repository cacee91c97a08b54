"""Running on, fairness, risk and shares, through the API."""

import csv
import io

import pytest
from django.db import IntegrityError, transaction

from reservations.models import Claim
from scheduler import Order, Rules
from tests.reservations.cast import Booked, body, later, plan, seconds_until

HOUR, DAY = 3600, 86400


def crowded_out(world, bo, **first):
    """A running task, and behind it one whose promise leaves it only a host that has come free since."""
    here, there = world.machine("here"), world.machine("there", lend=False)
    running = bo.book(**first)
    here.start(running)
    behind = bo.book(latest_start=later(seconds_until(running["reserved_until"]) + 50))
    there.lend(seconds_until(behind["planned_start"]), 10 * HOUR)
    assert behind["host_name"] == "here"
    return running, behind


def test_running_on_moves_a_waiting_task_to_another_host(world, bo, settings):
    settings.RULES = Rules(default_run_seconds=100)
    running, behind = crowded_out(world, bo, time_seconds=None)
    promised = behind["promised_start"]
    world.wait(120)
    assert (running["state"], seconds_until(running["reserved_until"]) > 0) == ("running", True)
    assert (behind["host_name"], behind["promised_start"]) == ("there", promised)
    assert "promise_broken" not in behind.events


def test_so_does_extending(world, bo):
    running, behind = crowded_out(world, bo)
    bo.ok("POST", f"{running.path}extend/", {"seconds": HOUR})
    assert (behind["host_name"], seconds_until(running["reserved_until"])) == ("there", HOUR + 600)


@pytest.mark.parametrize(("order", "first"), [(Order.FIFO, 0), (Order.SRTF, 1)])
def test_the_order_decides_who_gets_time_that_comes_free(world, bo, settings, order, first):
    settings.RULES = Rules(order=order)
    lab, tasks = world.machine(lend=False), []
    for seconds in (900, 100):
        tasks.append(bo.book(time_seconds=seconds))
        world.jump(1)
    lab.lend(0, HOUR)
    assert seconds_until(tasks[first]["planned_start"]) == 0


def test_past_a_fair_share_tasks_wait_with_that_reason_and_still_fill_idle_gpus(world, bo, outsider):
    world.machine(lend=False).lend(0, 60 * DAY)
    flood = [Booked(bo, bo.ok("POST", "tasks/", body(time_seconds=12 * HOUR))["id"]) for _ in range(20)]
    plan()
    waiting = [task for task in flood if task.status == ("pending", "fair_share")]
    assert 5 < len(waiting) < 19
    assert (waiting[0]["promised_start"], bo.quote()["reason"]) == (None, "fair_share")
    assert bo.book(start_at=later(12 * DAY)).status == ("pending", "fair_share")
    assert bo.refused("POST", "tasks/", body(latest_start=later(13 * DAY))) == (409, "fair_share")
    assert seconds_until(outsider.book()["planned_start"]) < 7 * DAY

    spare = world.machine("spare", lend=False)
    spare.lend(0, 13 * HOUR)
    assert [task["host_name"] for task in flood].count("spare") == 1


def test_a_host_that_is_often_taken_back_gets_the_short_and_resumable_tasks(world, bo):
    risky, safe = world.machine("risky"), world.machine("safe")
    for _ in range(3):
        world.owner.ok("POST", f"{risky.path}reclaim/", {"mode": "now", "until": later(60)})
        world.jump(900)
    for machine in (risky, safe):
        machine.beat()
    asked = [{"time_seconds": 6 * HOUR}, {"time_seconds": 600}, {"time_seconds": 6 * HOUR, "resumable": True}]
    assert [bo.quote(**fields)["host_name"] for fields in asked] == ["safe", "risky", "risky"]


def test_an_owner_who_names_no_gpus_gets_those_that_lose_least(world, bo):
    lab = world.machine(models=["A100"] * 4)
    resumable, wide = bo.book(time_seconds=9000, resumable=True), bo.book(time_seconds=9000, gpus=2)
    for task in (resumable, wide):
        lab.start(task)
    world.jump(HOUR)
    lab.start(recent := bo.book())
    world.jump(300)

    def affected(count):
        reclaim = {"mode": "notice", "gpu_count": count, "dry_run": True}
        return set(world.owner.ok("POST", f"{lab.path}reclaim/", reclaim)["affected"])

    assert [affected(1), affected(2), affected(3)] == [
        {resumable.id},
        {resumable.id, recent.id},
        {resumable.id, wide.id},
    ]


def test_shares_need_the_owners_leave_add_up_to_the_card_and_are_labelled(world, bo, client):
    lab = world.machine(cpus=64)
    lab.gpus[0]["memory_mib"] = 46068
    lab.beat()
    assert bo.refused("POST", "tasks/", body(gpu_share_mib=2000)) == (422, "share")
    world.owner.ok("PATCH", lab.path, {"gpu_shares": True})
    assert bo.refused("POST", "tasks/", body(gpu_share_mib=46069)) == (422, "gpu_memory")
    tasks = [bo.book(gpu_share_mib=2000) for _ in range(24)]
    assert [seconds_until(task["planned_start"]) for task in tasks] == [0] * 23 + [640]
    assert seconds_until(bo.book()["planned_start"]) == 1280

    client.force_login(bo.user)
    assert "cooperative" in tasks[0]["message"]
    assert "not enforced by the card" in client.get(f"/tasks/{tasks[0].id}/").text
    assert "the card does not enforce them" in client.get(f"/hosts/{lab.id}/").text
    with pytest.raises(IntegrityError, match="claim_no_overlap"), transaction.atomic():
        Claim.objects.filter(reservation__task=tasks[0].id).update(is_share=False)


def test_an_owner_exports_what_ran_on_their_host_without_learning_whose_it_was(world, lab, bo, outsider):
    lab.start(task := bo.book(workload="=secret()", params={"rate": 0.1}))
    world.jump(42)
    lab.finish(task)

    def rows(person, query=""):
        text = b"".join(person.call("GET", f"history.csv{query}").streaming_content).decode()
        return [
            (row["user"], row["workload"], row.get("param.rate"), row["run_seconds"])
            for row in csv.DictReader(io.StringIO(text))
        ]

    assert rows(bo) == [("bo", "'=secret()", "0.1", "42")]
    assert rows(world.owner, "?host=lab") == [("user 1", "workload 1", None, "42")]
    assert rows(outsider) == []
