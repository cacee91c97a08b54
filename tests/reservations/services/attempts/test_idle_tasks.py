"""Releasing an interactive task that sits idle while others wait."""

import time

import pytest

from reservations.models import PastRun, Task, User
from reservations.services.tasks import cancelling
from tests.reservations.cast import later, seconds_until

IDLE_SECONDS = 90
NOTICE_SECONDS = 30


@pytest.fixture
def lab(world, settings):
    settings.IDLE_SECONDS = IDLE_SECONDS
    return world.machine(sessions=True)


@pytest.fixture
def shell(lab, bo):
    task = bo.book(interactive=True, time_seconds=3600)
    lab.start(task)
    lab.attempts[task.id]["idle_since"] = time.time()
    return task


def was_warned(bo, task):
    return "idle" in [event["kind"] for event in bo.ok("GET", f"{task.path}events/")["results"]]


def test_it_is_warned_and_then_released_for_a_task_that_waits(world, lab, bo, outsider, shell):
    waiting = outsider.book(time_seconds=600)
    world.wait(IDLE_SECONDS + 10)
    assert was_warned(bo, shell)
    assert shell.status == ("running", "started")

    world.wait(NOTICE_SECONDS + 10)
    lab.finish(shell, 143, stopped=True)
    assert shell.status == ("cancelled", "idle")
    assert seconds_until(waiting["planned_start"]) <= 5
    assert PastRun.objects.count() == 0


def test_it_stays_if_it_is_used_after_the_warning(world, lab, outsider, shell):
    outsider.book(time_seconds=600)
    world.wait(IDLE_SECONDS + 10)
    del lab.attempts[shell.id]["idle_since"]
    world.wait(NOTICE_SECONDS + 10)
    assert shell.status == ("running", "started")


def test_it_stays_while_no_task_could_take_its_place(world, bo, outsider, shell):
    outsider.book(time_seconds=600, not_before=later(9000))
    outsider.book(time_seconds=600, standby=True)
    elsewhere = world.machine("elsewhere", lend=False, models=("A100",))
    outsider.book(time_seconds=600, gpu_model="A100")
    world.wait(IDLE_SECONDS + NOTICE_SECONDS + 20)
    assert elsewhere.orders.assignments == []
    assert not was_warned(bo, shell)


def test_it_has_completed_if_its_user_ends_it(lab, bo, shell):
    bo.ok("POST", f"{shell.path}cancel/")
    lab.finish(shell, 143, stopped=True)
    assert shell.status == ("completed", "session_over")


def test_it_is_cancelled_if_an_admin_ends_it(lab, admin, shell):
    cancelling.cancel(User.objects.get(is_superuser=True), Task.objects.get(pk=shell.id))
    lab.finish(shell, 143, stopped=True)
    assert shell.status == ("cancelled", "cancelled")
