"""Running on, fairness, risk and shares, through the API."""

import pytest
from django.db import IntegrityError, transaction

from reservations.models import Claim, Task
from reservations.services.planning import passes
from reservations.services.prediction import estimates
from scheduler import Order, Rules
from tests.reservations.cast import Booked, body, later, plan, seconds_until

HOUR, DAY = 3600, 86400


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


def test_a_displaced_exact_booking_chooses_before_one_that_can_wait(world, lab, bo, owner):
    pair = world.machine("pair", models=["A10"] * 2)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    flexible, exact = bo.book(not_before=later(1000)), bo.book(start_at=later(1000))
    owner.ok("DELETE", f"{lab.path}reclaim/")
    owner.ok("POST", f"{pair.path}reclaim/", {"mode": "now"})
    plan()
    assert (exact["planned_start"], flexible["state"]) == (exact["start_at"], "scheduled")


def test_one_bad_row_does_not_stop_the_planner(lab, bo):
    Task.objects.filter(pk=bo.ok("POST", "tasks/", body())["id"]).update(command=[])
    assert bo.book()["state"] == "scheduled"


def test_waiting_tasks_move_up_when_one_ends_early_but_exact_ones_stay(world, lab, bo):
    first, second, exact = bo.book(), bo.book(), bo.book(start_at=later(5000))
    promised = second["promised_start"]
    lab.start(first)
    world.jump(10)
    lab.end(first)
    assert (seconds_until(second["planned_start"]), second["promised_start"]) == (0, promised)
    assert seconds_until(exact["planned_start"]) == 4990


def test_a_waiting_task_moves_to_a_new_host_of_a_new_kind(world, lab, bo):
    bo.book()
    waiting = bo.book()
    other = world.machine("other", models=["A100"])
    assert (waiting["host"], lab.assignment(waiting)) == (other.id, None)


@pytest.mark.parametrize("meanwhile", ["cancel", "taken", "withdrawn"])
def test_a_plan_is_checked_again_when_it_is_applied(lab, bo, monkeypatch, meanwhile):
    task = Booked(bo, bo.ok("POST", "tasks/", body())["id"])
    interference = {
        "cancel": lambda: bo.ok("POST", f"{task.path}cancel/"),
        "taken": lambda: bo.ok("POST", "tasks/", body(start_at=later(100))),
        "withdrawn": lambda: lab.owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"}),
    }
    forecasts = estimates.forecasts

    def interfere_after_the_snapshot(*arguments):
        monkeypatch.undo()
        interference[meanwhile]()
        return forecasts(*arguments)

    monkeypatch.setattr(estimates, "forecasts", interfere_after_the_snapshot)
    passes.plan()
    assert task["planned_start"] is None
    assert task["state"] == ("cancelled" if meanwhile == "cancel" else "pending")


@pytest.mark.parametrize("write", ["insert", "update"])
def test_the_database_itself_refuses_an_overlap(lab, bo, write):
    bo.book()
    bo.book()
    first, second = Claim.objects.order_by("starts_at")
    second.starts_at = first.starts_at
    second.pk = None if write == "insert" else second.pk
    with pytest.raises(IntegrityError, match="claim_no_overlap"), transaction.atomic():
        second.save()
