"""What follows from the progress that a running task reports."""

import pytest
from django.utils import timezone

from tests.reservations.cast import later, seconds_until


def report_progress(world, machine, task, *, done, seconds_left):
    """Report that `done` of 200 steps are done, and let 30 seconds pass."""
    ends_at = None if seconds_left is None else timezone.now().timestamp() + seconds_left
    machine.attempts[task.id]["progress"] = {"done": done, "total": 200, "ends_at": ends_at}
    machine.beat()
    world.wait(30)


def test_progress_gives_the_expected_end(world, lab, bo):
    task = bo.book()
    lab.start(task)
    assert task["progress"] is None
    assert task["expected_end"] is None

    report_progress(world, lab, task, done=57, seconds_left=330)
    assert task["progress"] == {"done": 57, "total": 200}
    assert seconds_until(task["expected_end"]) == 300
    assert task.status == ("running", "started")

    lab.finish(task)
    assert task["progress"]["done"] == 57
    assert task["expected_end"] is None


def test_a_slow_task_is_extended_before_others_can_book_the_time_after_it(world, lab, bo):
    task = bo.book(time_seconds=None)
    lab.start(task)
    report_progress(world, lab, task, done=1, seconds_left=6000)
    assert 6000 < seconds_until(task["reserved_until"]) < 7000
    assert task.status == ("running", "started")
    assert task.events.count("runs_on") == 1
    assert seconds_until(bo.book()["planned_start"]) > 6000


def test_an_early_pace_is_believed_only_so_far(world, lab, bo):
    task = bo.book(time_seconds=None)
    lab.start(task)
    report_progress(world, lab, task, done=1, seconds_left=30_000)
    assert seconds_until(task["reserved_until"]) == 7170
    assert task["reason"] == "started"

    world.jump(3000)
    world.wait(20)
    assert seconds_until(task["reserved_until"]) == pytest.approx(9100, abs=100)


def test_a_task_that_will_pass_its_limit_is_warned_once_and_told_when_it_is_on_course_again(world, lab, bo):
    task = bo.book()
    lab.start(task)
    for seconds_left in (900, 800, 545):
        report_progress(world, lab, task, done=10, seconds_left=seconds_left)
    assert task.status == ("running", "running_late")
    assert task.events.count("running_late") == 1
    assert f"stopped 5 minutes before it is done. Ask for more with `gputide extend {task.id} 7m`" in task["message"]
    assert task.log().headers["Task-Reason"] == "running_late"

    bo.ok("POST", f"{task.path}extend/", {"seconds": 420})
    world.wait(10)
    assert task.status == ("running", "on_time")


def test_a_task_is_warned_when_the_owner_needs_the_host_first(world, bo):
    machine = world.machine(lend=False)
    machine.lend(end=5000)
    task = bo.book(time_seconds=None)
    machine.start(task)
    report_progress(world, machine, task, done=1, seconds_left=9000)
    assert task.status == ("running", "running_late")
    assert "cannot have more time" in task["message"]
    assert 4800 < seconds_until(task["reserved_until"]) < 4970


def test_a_warning_does_not_replace_word_of_a_cancellation(world, lab, bo):
    task = bo.book()
    lab.start(task)
    bo.ok("POST", f"{task.path}cancel/")
    report_progress(world, lab, task, done=1, seconds_left=9000)
    assert task["reason"] == "cancelling"


def stop_and_resume(world, machine, *, done):
    """Return a task that was stopped at step 120, and whose second attempt has reached step `done`."""
    task = world.borrower.book(resumable=True, time_seconds=30_000)
    machine.start(task)
    report_progress(world, machine, task, done=120, seconds_left=600)
    world.owner.ok("POST", f"{machine.path}reclaim/", {"mode": "now", "until": later(20)})
    machine.end(task, 0, stopped=True)
    machine.send_files(task, {"checkpoint": b"120"})
    machine.finish(task)
    world.wait(30)
    machine.start(task)
    report_progress(world, machine, task, done=0, seconds_left=None)
    report_progress(world, machine, task, done=done, seconds_left=600)
    return task


def test_a_resumed_task_whose_progress_starts_over_is_flagged(world, lab):
    task = stop_and_resume(world, lab, done=2)
    assert task["attempt"] == 2
    assert task.status == ("running", "started_over")
    assert "had reached 120 of 200, and is now at 2 of 200" in task["message"]


def test_a_resumed_task_that_goes_on_from_its_last_checkpoint_is_not_flagged(world, lab):
    task = stop_and_resume(world, lab, done=100)
    assert task.status == ("running", "started")
