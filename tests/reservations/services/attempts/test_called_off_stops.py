"""An owner who lends again before a stop has begun."""

import time

import pytest


@pytest.fixture
def warned(lab, bo, owner):
    """A task of an hour that has been given five minutes' notice."""
    task = bo.book(time_seconds=3600)
    lab.start(task)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "notice"})
    return task


def seconds_to_stop(lab, task):
    return lab.assignment(task).grant.stop_by - time.time()


def test_a_warned_task_goes_on_and_its_borrower_is_told(lab, bo, owner, warned):
    owner.ok("DELETE", f"{lab.path}reclaim/")
    assert seconds_to_stop(lab, warned) == 3605
    assert warned.status == ("running", "started")
    assert "goes on after all" in bo.listed("notices/", "title")[0]


def test_a_stop_that_is_due_stays(world, lab, owner, warned):
    world.wait(298)
    owner.ok("DELETE", f"{lab.path}reclaim/")
    assert seconds_to_stop(lab, warned) == 2


def test_a_cancelled_task_does_not_go_on(lab, bo, owner, warned):
    bo.ok("POST", f"{warned.path}cancel/")
    owner.ok("DELETE", f"{lab.path}reclaim/")
    assert seconds_to_stop(lab, warned) == 0


def test_a_blackout_keeps_the_stop_until_it_is_deleted(lab, owner, warned):
    blackout = lab.lend(kind="blackout", start=1800)
    owner.ok("DELETE", f"{lab.path}reclaim/")
    assert seconds_to_stop(lab, warned) == 300

    owner.ok("DELETE", f"windows/{blackout['id']}/")
    assert seconds_to_stop(lab, warned) == 3605


def test_a_task_starts_again_if_its_host_never_heard(world, lab, owner, warned):
    lab.beat()
    owner.ok("DELETE", f"{lab.path}reclaim/")
    world.jump(300)
    lab.finish(warned, 143, stopped=True)
    assert warned["state"] == "scheduled"


def test_a_later_exit_on_the_usual_warning_is_no_take_back(world, lab, bo, owner):
    task = bo.book(time_seconds=3600, resumable=True, signal={"name": "USR1", "lead_seconds": 60})
    lab.start(task)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "notice"})
    owner.ok("DELETE", f"{lab.path}reclaim/")
    world.jump(3545)
    lab.finish(task, 0, warned=True)
    assert task.events.count("reclaimed") == 1
