"""Planning passes: order, fairness, moving tasks up, and storing a plan safely."""

import pytest
from django.db import IntegrityError, transaction

from gputide.core.units import DAY, HOUR
from reservations.models import Claim, TaskProgram
from reservations.services.planning import passes
from reservations.services.prediction import estimates
from scheduler import Order, Rules
from tests.reservations.cast import later, plan, seconds_until, task_body


@pytest.mark.parametrize(("order", "first_index"), [(Order.FIFO, 0), (Order.SRTF, 1)])
def test_the_order_decides_who_gets_time_that_comes_free(world, bo, settings, order, first_index):
    settings.RULES = Rules(order=order)
    lab = world.machine(lend=False)
    tasks = []
    for seconds in (900, 100):
        tasks.append(bo.book(time_seconds=seconds))
        world.jump(1)
    lab.lend(0, HOUR)
    assert seconds_until(tasks[first_index]["planned_start"]) == 0


def test_past_a_fair_share_tasks_wait_with_that_reason_and_still_fill_idle_gpus(world, bo, outsider):
    world.machine(lend=False).lend(0, 60 * DAY)
    flood = [bo.submit(time_seconds=12 * HOUR) for _ in range(20)]
    plan()
    waiting = [task for task in flood if task.status == ("pending", "fair_share")]
    assert 5 < len(waiting) < 19
    assert waiting[0]["promised_start"] is None
    assert bo.quote()["reason"] == "fair_share"
    assert bo.book(start_at=later(12 * DAY)).status == ("pending", "fair_share")
    assert bo.refused("POST", "tasks/", task_body(latest_start=later(13 * DAY))) == (409, "fair_share")
    assert seconds_until(outsider.book()["planned_start"]) < 7 * DAY

    spare = world.machine("spare", lend=False)
    spare.lend(0, 13 * HOUR)
    assert [task["host_name"] for task in flood].count("spare") == 1


def test_a_host_that_is_often_taken_back_gets_the_short_and_resumable_tasks(world, bo):
    risky = world.machine("risky")
    safe = world.machine("safe")
    for _ in range(3):
        world.owner.ok("POST", f"{risky.path}reclaim/", {"mode": "now", "until": later(60)})
        world.jump(900)
    for machine in (risky, safe):
        machine.beat()
    assert bo.quote(time_seconds=6 * HOUR)["host_name"] == "safe"
    assert bo.quote(time_seconds=600)["host_name"] == "risky"
    assert bo.quote(time_seconds=6 * HOUR, resumable=True)["host_name"] == "risky"


def test_a_displaced_exact_booking_chooses_before_one_that_can_wait(world, lab, bo, owner):
    pair = world.machine("pair", models=["A10"] * 2)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    start = later(1000)
    flexible = bo.book(not_before=start)
    world.jump(1)  # The flexible task is the older one, so age alone would let it choose first.
    exact = bo.book(start_at=start)
    owner.ok("DELETE", f"{lab.path}reclaim/")
    owner.ok("POST", f"{pair.path}reclaim/", {"mode": "now"})
    plan()
    assert exact["planned_start"] == exact["start_at"]
    assert flexible["state"] == "scheduled"


def test_one_bad_row_does_not_stop_the_planner(lab, bo):
    broken = bo.submit()
    TaskProgram.objects.filter(pk=broken.id).update(command=[])
    assert bo.book()["state"] == "scheduled"


def test_waiting_tasks_move_up_when_one_ends_early_but_exact_ones_stay(world, lab, bo):
    first = bo.book()
    second = bo.book()
    exact = bo.book(start_at=later(5000))
    promised = second["promised_start"]
    lab.start(first)
    world.jump(10)
    lab.end(first)
    assert seconds_until(second["planned_start"]) == 0
    assert second["promised_start"] == promised
    assert seconds_until(exact["planned_start"]) == 4990


def test_a_waiting_task_moves_to_a_new_host_of_a_new_kind(world, lab, bo):
    bo.book()
    waiting = bo.book()
    other = world.machine("other", models=["A100"])
    assert waiting["host"] == other.id
    assert lab.assignment(waiting) is None


@pytest.mark.parametrize("meanwhile", ["cancel", "taken", "withdrawn"])
def test_a_plan_is_checked_again_when_it_is_applied(lab, bo, monkeypatch, meanwhile):
    task = bo.submit()
    interference = {
        "cancel": lambda: bo.ok("POST", f"{task.path}cancel/"),
        "taken": lambda: bo.ok("POST", "tasks/", task_body(start_at=later(100))),
        "withdrawn": lambda: lab.owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"}),
    }
    real_forecasts = estimates.forecasts

    def interfere_after_the_fleet_is_read(*arguments):
        monkeypatch.undo()
        interference[meanwhile]()
        return real_forecasts(*arguments)

    monkeypatch.setattr(estimates, "forecasts", interfere_after_the_fleet_is_read)
    passes.plan()
    assert task["planned_start"] is None
    assert task["state"] == ("cancelled" if meanwhile == "cancel" else "pending")


@pytest.mark.parametrize("write", ["insert", "update"])
def test_the_database_itself_refuses_an_overlap(lab, bo, write):
    bo.book()
    bo.book()
    first, second = Claim.objects.order_by("starts_at")
    second.starts_at = first.starts_at
    if write == "insert":
        second.pk = None
    with pytest.raises(IntegrityError, match="claim_no_overlap"), transaction.atomic():
        second.save()
