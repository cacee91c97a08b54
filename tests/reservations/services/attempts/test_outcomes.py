import time

import pytest

from reservations.models import PastRun
from scheduler import Rules
from tests.reservations.cast import later, plan, seconds_until
from tests.support.archives import tar


def test_a_task_is_final_only_once_its_log_and_files_are_in(world, lab, bo):
    task = bo.book()
    token = lab.start(task)
    assert (task["state"], seconds_until(task["reserved_until"])) == ("running", 600)
    world.jump(42)
    lab.end(task)
    assert (task["state"], task["final"], bo.quote()["planned_start"]) == ("finishing", False, task["ended_at"])
    lab.put(f"attempts/{token}/outputs", tar({"model.pt": b"weights"}))
    lab.finish(task)
    assert (task["state"], task["exit_code"], task["attempt"]) == ("completed", 0, 1)
    assert PastRun.objects.values_list("run_seconds", "outcome").get() == (42, "completed")


def test_every_message_of_an_attempt_may_come_twice(lab, bo):
    task = bo.book()
    assignment = lab.assignment(task)
    assert lab.ask_for_grant(assignment).json() == lab.ask_for_grant(assignment).json()
    token = lab.start(task)
    lab.end(task)
    for _ in range(2):
        lab.put(f"attempts/{token}/log?offset=0", b"once\n")
        lab.put(f"attempts/{token}/outputs", tar({"a": b"1"}))
    report = lab.attempts[task.id]
    assert [lab.post(f"attempts/{token}/finish", {"report": report}).status_code for _ in range(2)] == [200, 409]
    assert (task["attempt"], task.log().content, PastRun.objects.count()) == (1, b"once\n", 1)
    assert lab.ask_for_grant(assignment).status_code == 409


def test_nothing_is_granted_before_its_time(lab, bo):
    task = bo.book(not_before=later(10))
    assert lab.ask_for_grant(lab.assignment(task)).json()["code"] == "not_due"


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
def test_outcomes(lab, bo, report, status):
    task = bo.book()
    lab.start(task)
    lab.finish(task, **report)
    assert task.status == status


def test_cancelling_a_running_task_frees_its_gpu_only_when_the_host_confirms(lab, bo):
    task, behind = bo.book(), bo.book()
    lab.start(task)
    assert bo.ok("POST", f"{task.path}cancel/")["final"] is False
    grant = lab.assignment(task).grant
    assert (grant.stop_by, grant.kill_by) == (time.time(), time.time() + 30)
    assert seconds_until(behind["planned_start"]) > 600
    lab.finish(task, 0, stopped=True)
    assert (task["state"], seconds_until(behind["planned_start"])) == ("cancelled", 0)


def test_an_interrupted_task_starts_again_three_times_unless_told_not_to(lab, bo):
    once = bo.book(requeue=False)
    lab.start(once)
    lab.finish(once, lost=True)
    assert once.status == ("preempted", "host_lost")
    task = bo.book()
    for attempt in range(1, 5):
        lab.put(f"attempts/{lab.start(task)}/log?offset=0", f"run {attempt}".encode())
        lab.finish(task, lost=True)
    assert (task["state"], task["attempt"]) == ("preempted", 4)
    assert task.log().content.startswith(b"run 1\n[gputide: attempt 2, on lab]\nrun 2\n")


def test_a_late_start_still_gets_its_whole_time(world, lab, bo):
    task = bo.book()
    world.jump(12)
    lab.start(task)
    assert seconds_until(task["reserved_until"]) == 600
    assert "promise_broken" in task.events


def test_a_late_start_never_delays_another_promise(world, lab, bo):
    late, exact = bo.book(), bo.book(start_at=later(640))
    assignment = lab.assignment(late)
    world.jump(20)
    assert lab.ask_for_grant(assignment).status_code == 409
    plan()
    assert seconds_until(exact["planned_start"]) == 620
    assert seconds_until(late["planned_start"]) > 620
    assert late.events[2:4] == ["late_start", "promise_broken"]


def test_a_slow_transfer_keeps_its_place_on_the_host_and_gets_more_time(world, lab, bo):
    task = bo.book()
    token = lab.assignment(task).token
    world.wait(30)
    assert (lab.assignment(task).token, seconds_until(task["promised_start"])) == (token, 10)


def test_an_exact_booking_that_is_missed_is_preempted(world, lab, bo):
    task = bo.book(start_at=later(100))
    world.jump(200)
    world.wait(10)
    assert task["state"] == "preempted"


def test_a_task_runs_on_past_its_prediction_until_something_is_in_the_way(world, bo, settings):
    settings.RULES = Rules(default_run_seconds=40)
    lab = world.machine()
    task = bo.book(time_seconds=None)
    bo.book(start_at=later(240))
    lab.start(task)
    world.wait(200)
    assert (task["state"], seconds_until(task["reserved_until"])) == ("running", 0)
    lab.finish(task, 143, stopped=True)
    assert "outran_prediction" in task.events
    assert (task["state"], task["prediction"]["reserved_seconds"]) == ("scheduled", 800)


def test_running_on_ends_at_the_tasks_own_cap(world, lab, bo, settings):
    settings.RULES = Rules(default_run_seconds=40)
    task = bo.book(time_seconds=None, max_time_seconds=70)
    lab.start(task)
    world.wait(70)
    assert seconds_until(task["reserved_until"]) == 0
    lab.finish(task, 143, stopped=True)
    assert task.status == ("timeout", "time_limit")


def test_a_minute_of_silence_costs_a_running_task_nothing(world, lab, bo):
    task = bo.book()
    lab.start(task)
    lab.connected = False
    world.wait(60)
    assert (lab.get()["status"], task["state"]) == ("offline", "running")
    lab.finish(task)
    assert (lab.get()["status"], task["state"], task["attempt"]) == ("online", "completed", 1)


def test_a_silent_hosts_task_is_booked_again_and_its_late_report_changes_nothing(world, lab, bo):
    task = bo.book(time_seconds=3600)
    old = lab.start(task)
    spare = world.machine("spare")
    lab.connected = False
    world.wait(310)
    spare.start(task)

    assert lab.assignment(task) is None
    assert lab.put(f"attempts/{old}/log?offset=0", b"late").status_code == 409
    assert lab.put(f"attempts/{old}/outputs", tar({"late": b""})).status_code == 409
    assert lab.finish(task, 1).status_code == 409
    assert (task["state"], task["host"], task["attempt"], task.log().content) == ("running", spare.id, 2, b"")
    assert bo.book()["host"] == lab.id


def test_the_servers_own_outage_is_not_held_against_hosts(world, lab, bo):
    task = bo.book(time_seconds=7200)
    lab.start(task)
    world.wait(10)
    world.jump(3600)
    lab.connected = False
    world.wait(20)
    assert (lab.get()["status"], task["state"]) == ("online", "running")


def test_an_offline_host_keeps_its_bookings_until_they_are_near(world, lab, bo):
    soon, tonight = bo.book(not_before=later(200)), bo.book(not_before=later(20000))
    lab.connected = False
    world.wait(60)
    assert (soon.status, tonight["state"]) == (("pending", "host_offline"), "scheduled")


def test_a_task_moves_off_a_card_that_its_owner_is_using_and_both_are_told(world, bo, owner):
    lab = world.machine(models=["RTX 4090"] * 2)
    task = bo.book(start_at=later(100))
    lab.gpus[0]["in_use"] = True
    world.wait(90)
    assert task["gpu_uuids"] == [lab.gpus[0]["uuid"]]
    world.wait(10)
    assert (task["gpu_uuids"], "gpu_busy" in task.events) == ([lab.gpus[1]["uuid"]], True)
    assert owner.ok("GET", f"{lab.path}events/")["results"][0]["kind"] == "gpu_busy"


def test_a_card_that_vanishes_keeps_its_row_and_loses_its_bookings(lab, bo):
    task = bo.book(not_before=later(1000))
    cards, lab.gpus = lab.gpus, []
    lab.beat()
    assert (lab.get()["gpus"][0]["status"], task["state"]) == ("missing", "pending")
    lab.gpus = cards
    lab.beat()
    assert task["state"] == "scheduled"
