import pytest

from reservations.models import TaskProgram
from tests.reservations.cast import body, later, plan


@pytest.fixture
def pair(world):
    return world.machine(models=["A10"] * 2)


def test_a_broken_cards_bookings_move_and_its_owner_is_told_why(pair, bo, owner):
    task = bo.book(not_before=later(5000))
    pair.gpus[0] |= {"fault": "The driver reported Xid 79.", "memory_mib": None}
    pair.beat()
    assert (task["gpu_uuids"], "gpu_fault" in task.events) == ([pair.gpus[1]["uuid"]], True)
    assert [(gpu["status"], gpu["memory_mib"]) for gpu in pair.get()["gpus"]] == [("withdrawn", 24564), ("ok", 24564)]
    assert "Xid 79" in owner.ok("GET", f"{pair.path}events/")["results"][0]["message"]


def test_a_task_that_crashes_with_its_card_starts_again(pair, bo):
    task = bo.book()
    pair.start(task)
    pair.gpus[0]["fault"] = "It does not answer."
    pair.finish(task, 1)
    assert (task["state"], task["gpu_uuids"]) == ("scheduled", [pair.gpus[1]["uuid"]])


def test_a_failed_driver_starts_nothing_but_keeps_cards_tasks_and_later_bookings(world, pair, bo, owner):
    running, tomorrow = bo.book(), bo.book(not_before=later(30000))
    pair.start(running)
    grant, cards = pair.assignment(running).grant, pair.gpus
    pair.lend(86400, 90000)
    pair.gpus, pair.report["problem"] = [], "The NVIDIA driver cannot be used."
    pair.beat()
    new = bo.book()
    assert (pair.assignment(new), pair.assignment(running).grant, tomorrow["state"]) == (None, grant, "scheduled")
    assert [(gpu["status"], gpu["power_watts"]) for gpu in pair.get()["gpus"]] == [("unknown", None)] * 2
    assert owner.ok("GET", f"{pair.path}events/")["results"][0]["kind"] == "problem"
    pair.gpus, pair.report["problem"] = cards, ""
    pair.beat()
    assert pair.assignment(new)


def test_a_reclaimed_card_is_not_free_while_a_tasks_memory_is_still_on_it(lab, owner):
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    lab.gpus[0]["settling"] = True
    lab.beat()
    lab.beat()
    assert lab.get()["reclaims"][0]["status"] == "stopping"
    lab.gpus[0]["settling"] = False
    lab.beat()
    assert lab.get()["reclaims"][0]["status"] == "free"


def test_a_task_that_its_host_never_launches_goes_elsewhere_and_in_the_end_fails(world, lab, bo):
    task, pinned = bo.book(cpus=16, time_seconds=60), bo.book(host=lab.id, not_before=later(400), time_seconds=60)
    spare = world.machine("spare")
    for _ in range(30):
        world.wait(10)
        if task["host"] == spare.id:
            break
    spare.start(task)
    for _ in range(8):
        world.jump(3000)
        world.wait(10)
    assert pinned.status == ("failed", "launch_failed")


def test_a_host_that_cannot_prepare_a_folder_passes_the_task_on(world, lab, bo):
    task, spare = bo.book(), world.machine("spare")
    token = lab.assignment(task).token
    report = {"token": token, "ended_at": 1, "lost": True, "error": "No space left on device"}
    assert lab.post(f"attempts/{token}/finish", {"report": report}).status_code == 200
    plan()
    assert (task["host"], "host_fault" in task.events) == (spare.id, True)


def test_short_tasks_whose_time_passed_in_an_outage_still_run_in_turn(world, lab, bo):
    tasks = [bo.book(time_seconds=10, grace_seconds=0) for _ in range(2)]
    first = lab.assignment(tasks[0])
    world.jump(45)
    assert lab.ask_for_grant(first).status_code in (200, 409)
    for task in tasks:
        world.wait(1)
        lab.start(task)
        lab.finish(task)
    assert [task["state"] for task in tasks] == ["completed"] * 2


def test_a_displaced_exact_booking_chooses_before_one_that_can_wait(world, lab, bo, owner):
    pair = world.machine("pair", models=["A10"] * 2)
    owner.ok("POST", f"{lab.path}reclaim/", {"mode": "now"})
    flexible, exact = bo.book(not_before=later(1000)), bo.book(start_at=later(1000))
    owner.ok("DELETE", f"{lab.path}reclaim/")
    owner.ok("POST", f"{pair.path}reclaim/", {"mode": "now"})
    plan()
    assert (exact["planned_start"], flexible["state"]) == (exact["start_at"], "scheduled")


def test_a_task_that_is_known_to_have_succeeded_is_never_run_again(world, lab, bo):
    late, never = bo.book(), bo.book()
    for task in (late, never):
        lab.start(task)
        lab.end(task)
    lab.connected = False
    world.wait(400)
    assert bo.ok("POST", f"{late.path}cancel/")["state"] == "finishing"
    lab.finish(late)
    world.jump(86400)
    world.wait(320)
    assert [(task["state"], task["attempt"]) for task in (late, never)] == [("completed", 1)] * 2
    assert b"never sent the files" in never.log().content


def test_a_task_that_would_not_start_again_is_waited_for(world, lab, bo):
    task = bo.book(requeue=False)
    lab.start(task)
    lab.connected = False
    world.wait(400)
    lab.finish(task)
    assert task["state"] == "completed"


def test_a_grant_is_only_for_the_cards_that_the_host_checked(pair, bo):
    task = bo.book()
    token = pair.start(task)
    assert pair.post(f"attempts/{token}/grant", {"gpu_uuids": [pair.gpus[1]["uuid"]]}).status_code == 409


def test_one_bad_row_does_not_stop_the_planner(lab, bo):
    TaskProgram.objects.filter(pk=bo.ok("POST", "tasks/", body())["id"]).update(command=[])
    assert bo.book()["state"] == "scheduled"
