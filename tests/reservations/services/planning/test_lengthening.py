"""Lengthening a running task's reservation."""

from gputide.core.units import HOUR
from scheduler import Rules
from tests.reservations.cast import later, seconds_until


def book_two_in_a_row(world, bo, **fields):
    """Return a running task and one that waits behind it, which can keep its promise on a second host too."""
    here = world.machine("here")
    there = world.machine("there", lend=False)
    running = bo.book(**fields)
    here.start(running)
    behind = bo.book(latest_start=later(seconds_until(running["reserved_until"]) + 50))
    there.lend(seconds_until(behind["planned_start"]), 10 * HOUR)
    assert behind["host_name"] == "here"
    return running, behind


def test_running_on_moves_a_waiting_task_to_another_host(world, bo, settings):
    settings.RULES = Rules(default_run_seconds=100)
    running, behind = book_two_in_a_row(world, bo, time_seconds=None)
    promised = behind["promised_start"]
    world.wait(120)
    assert running["state"] == "running"
    assert seconds_until(running["reserved_until"]) > 0
    assert behind["host_name"] == "there"
    assert behind["promised_start"] == promised
    assert "promise_broken" not in behind.events


def test_extending_moves_a_waiting_task_to_another_host(world, bo):
    running, behind = book_two_in_a_row(world, bo)
    bo.ok("POST", f"{running.path}extend/", {"seconds": HOUR})
    assert behind["host_name"] == "there"
    assert seconds_until(running["reserved_until"]) == HOUR + 600


def test_a_task_runs_on_past_its_prediction_until_something_is_in_the_way(world, bo, settings):
    settings.RULES = Rules(default_run_seconds=40)
    lab = world.machine()
    task = bo.book(time_seconds=None)
    bo.book(start_at=later(240))
    lab.start(task)
    world.wait(200)
    assert task["state"] == "running"
    assert seconds_until(task["reserved_until"]) == 0

    lab.finish(task, 143, stopped=True)
    assert "outran_prediction" in task.events
    assert task["state"] == "scheduled"
    assert task["prediction"]["reserved_seconds"] == 800


def test_running_on_ends_at_the_tasks_own_cap(world, lab, bo, settings):
    settings.RULES = Rules(default_run_seconds=40)
    task = bo.book(time_seconds=None, max_time_seconds=70)
    lab.start(task)
    world.wait(70)
    assert seconds_until(task["reserved_until"]) == 0

    lab.finish(task, 143, stopped=True)
    assert task.status == ("timeout", "time_limit")
