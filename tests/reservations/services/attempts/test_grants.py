"""Giving a host permission to start a task, on time or late."""

from tests.reservations.cast import later, plan, seconds_until


def test_nothing_is_granted_before_its_time(lab, bo):
    task = bo.book(not_before=later(10))
    assert lab.ask_for_grant(lab.assignment(task)).json()["code"] == "not_due"


def test_a_late_start_still_gets_its_whole_time(world, lab, bo):
    task = bo.book()
    world.jump(12)
    lab.start(task)
    assert seconds_until(task["reserved_until"]) == 600
    assert "promise_broken" in task.events


def test_a_late_start_never_delays_another_promise(world, lab, bo):
    late = bo.book()
    exact = bo.book(start_at=later(640))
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
    assert lab.assignment(task).token == token
    assert seconds_until(task["promised_start"]) == 10


def test_short_tasks_whose_time_passed_in_an_outage_still_run_in_turn(world, lab, bo):
    tasks = []
    for _ in range(2):
        tasks.append(bo.book(time_seconds=10, grace_seconds=0))
        world.jump(1)
    first_assignment = lab.assignment(tasks[0])
    world.jump(43)
    assert lab.ask_for_grant(first_assignment).status_code in (200, 409)

    for task in tasks:
        world.wait(1)
        lab.start(task)
        lab.finish(task)
    assert [task["state"] for task in tasks] == ["completed"] * 2


def test_a_grant_is_only_for_the_cards_that_the_host_checked(world, bo):
    pair = world.machine(models=["A10"] * 2)
    task = bo.book()
    token = pair.start(task)
    assert pair.post(f"attempts/{token}/grant", {"gpu_uuids": [pair.gpus[1]["uuid"]]}).status_code == 409
