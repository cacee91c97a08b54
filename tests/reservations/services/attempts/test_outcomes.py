"""How an attempt ends, and what then becomes of its task."""

import time

import pytest

from reservations.models import PastRun
from tests.reservations.cast import seconds_until
from tests.support.archives import tar


def test_a_task_is_final_only_once_its_log_and_files_are_in(world, lab, bo):
    task = bo.book()
    token = lab.start(task)
    assert task["state"] == "running"
    assert seconds_until(task["reserved_until"]) == 600

    world.jump(42)
    lab.end(task)
    assert task["state"] == "finishing"
    assert task["final"] is False
    assert bo.quote()["planned_start"] == task["ended_at"]

    lab.put(f"attempts/{token}/outputs", tar({"model.pt": b"weights"}))
    lab.finish(task)
    assert task["state"] == "completed"
    assert task["exit_code"] == 0
    assert task["attempt"] == 1

    past_run = PastRun.objects.get()
    assert past_run.run_seconds == 42
    assert past_run.outcome == "completed"


def test_every_message_of_an_attempt_may_come_twice(lab, bo):
    task = bo.book()
    assignment = lab.assignment(task)
    first_grant = lab.ask_for_grant(assignment).json()
    second_grant = lab.ask_for_grant(assignment).json()
    assert second_grant == first_grant

    token = lab.start(task)
    lab.end(task)
    for _ in range(2):
        lab.put(f"attempts/{token}/log?offset=0", b"once\n")
        lab.put(f"attempts/{token}/outputs", tar({"a": b"1"}))
    report = lab.attempts[task.id]
    first_reply = lab.post(f"attempts/{token}/finish", {"report": report})
    second_reply = lab.post(f"attempts/{token}/finish", {"report": report})
    assert first_reply.status_code == 200
    assert second_reply.status_code == 409
    assert task["attempt"] == 1
    assert task.log().content == b"once\n"
    assert PastRun.objects.count() == 1
    assert lab.ask_for_grant(assignment).status_code == 409


@pytest.mark.parametrize(
    ("report", "status"),
    [
        ({"exit_code": 3}, ("failed", "exit_code")),
        ({"exit_code": 137}, ("failed", "signal")),
        ({"exit_code": 1, "out_of_memory": True, "peak_memory_mib": 4096}, ("failed", "out_of_memory")),
        ({"exit_code": 0, "out_of_memory": True}, ("completed", "exited")),
        ({"exit_code": 0, "stopped": True}, ("timeout", "time_limit")),
        ({"exit_code": None, "lost": True}, ("scheduled", "booked")),
        ({"exit_code": None, "error": "No space left on device"}, ("failed", "launch_failed")),
    ],
)
def test_the_hosts_report_decides_the_state_and_the_reason(lab, bo, report, status):
    task = bo.book()
    lab.start(task)
    lab.finish(task, **report)
    assert task.status == status


def test_cancelling_a_running_task_frees_its_gpu_only_when_the_host_confirms(lab, bo):
    task = bo.book()
    behind = bo.book()
    lab.start(task)
    cancelling = bo.ok("POST", f"{task.path}cancel/")
    assert cancelling["final"] is False

    grant = lab.assignment(task).grant
    assert grant.stop_by == time.time()
    assert grant.kill_by == time.time() + 30
    assert seconds_until(behind["planned_start"]) > 600

    lab.finish(task, 0, stopped=True)
    assert task["state"] == "cancelled"
    assert seconds_until(behind["planned_start"]) == 0


def test_an_interrupted_task_starts_again_three_times_unless_told_not_to(lab, bo):
    once = bo.book(requeue=False)
    lab.start(once)
    lab.finish(once, lost=True)
    assert once.status == ("preempted", "host_lost")

    task = bo.book()
    for attempt in range(1, 5):
        token = lab.start(task)
        lab.put(f"attempts/{token}/log?offset=0", f"run {attempt}".encode())
        lab.finish(task, lost=True)
    assert task["state"] == "preempted"
    assert task["attempt"] == 4
    assert task.log().content.startswith(b"run 1\n[gputide: attempt 2, on lab]\nrun 2\n")
