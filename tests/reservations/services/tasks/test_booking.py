"""Submitting and cancelling a task."""

import pytest

from reservations.models import Task
from tests.reservations.cast import BookedTask, later, plan, seconds_until, task_body


def test_a_task_is_stored_as_pending_and_then_gets_what_its_quote_said(lab, bo):
    quote = bo.quote()
    assert Task.objects.count() == 0

    created = bo.ok("POST", "tasks/", task_body())
    assert created["state"] == "pending"
    assert created["promised_start"] is None

    plan()
    task = BookedTask(bo, created["id"]).get()
    for field in ("host", "planned_start", "promised_start", "reserved_until", "prediction"):
        assert task[field] == quote[field], field


def test_exact_bookings_stand_back_to_back_but_never_overlap(lab, bo, owner):
    owner.ok("PATCH", lab.path, {"turnover_seconds": 0})
    hour = {"time_seconds": 3600, "grace_seconds": 0}
    assert bo.book(start_at=later(3600), **hour)["state"] == "scheduled"
    assert bo.book(start_at=later(7200), **hour)["state"] == "scheduled"
    assert bo.refused("POST", "tasks/", task_body(start_at=later(10799), **hour)) == (409, "slot_taken")
    assert Task.objects.count() == 2


def test_an_exact_time_beyond_the_horizon_is_booked_once_it_comes_in_reach(world, bo):
    world.machine(lend=False).lend(0, 30 * 86400)
    task = bo.book(start_at=later(20 * 86400))
    assert task["reason"] == "beyond_horizon"
    assert task["promised_start"] is None

    world.jump(7 * 86400)
    plan()
    assert task["planned_start"] == task["start_at"]


@pytest.mark.parametrize(
    ("need", "code"),
    [({"gpus": 2}, "gpu_count"), ({"gpu_model": "H100"}, "gpu_model"), ({"network": True}, "network")],
)
def test_a_task_that_no_host_could_ever_run_is_refused(lab, bo, need, code):
    assert bo.refused("POST", "tasks/", task_body(**need)) == (422, code)

    quote = bo.quote(**need)
    assert quote["reason"] == code
    assert quote["runnable"] is False


def test_a_task_waits_with_its_reason_until_time_is_lent(world, bo):
    lab = world.machine(lend=False)
    task = bo.book()
    assert task.status == ("pending", "no_lent_time")

    lab.lend(0, 300)
    assert task.status == ("pending", "too_long")

    lab.lend(300, 900)
    assert task["state"] == "scheduled"


def test_cancelling_gives_the_place_to_the_next_task(lab, bo):
    first = bo.book()
    second = bo.book()
    assignment = lab.assignment(first)
    cancelled = bo.ok("POST", f"{first.path}cancel/")
    assert cancelled["state"] == "cancelled"

    plan()
    assert seconds_until(second["planned_start"]) == 0
    assert lab.ask_for_grant(assignment).status_code == 409

    cancelled_again = bo.ok("POST", f"{first.path}cancel/")
    assert cancelled_again["state"] == "cancelled"
