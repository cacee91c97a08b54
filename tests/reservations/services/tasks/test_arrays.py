"""Arrays, which run one command for many indices."""

import pytest

from reservations.models import Task
from reservations.services.planning import due_tasks, passes
from tests.reservations.cast import plan, task_body


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


def part_states(array):
    return [part["state"] for part in array.parts]


def test_an_array_runs_no_more_at_once_than_it_may_and_sends_one_summary(lab, bo):
    upload = bo.upload(b"code")
    array = bo.book(array={"indices": "1-7:2", "max_running": 2}, inputs=[{"upload": upload, "path": "train.py"}])
    first, second, third, fourth = array.parts
    assert part_states(array) == ["scheduled", "scheduled", "pending", "pending"]
    assert bo.listed("tasks/", "id") == [array.id]

    assignment = lab.assignment(second)
    assert assignment.env == {"GPUTIDE_ARRAY_INDEX": "3"}
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{upload}").getvalue() == b"code"

    lab.put(f"attempts/{lab.start(second)}/log", b"ValueError: 3\n")
    lab.finish(second, 2)
    assert array["state"] == "running"
    assert part_states(array) == ["scheduled", "failed", "scheduled", "pending"]

    for part in (first, third, fourth):
        lab.run(part)
    assert array.status == ("failed", "array_failed")
    assert array["exit_code"] == 2

    (summary,) = bo.listed("notices/", "body")
    assert "3 completed, 1 failed" in summary
    assert f"index 3, task {second.id}" in summary
    assert "ValueError" in summary


def test_cancelling_an_array_ends_all_of_it_and_starts_no_more(lab, bo):
    array = bo.book(array={"indices": "0-3%2"})
    running = array.parts[0]
    lab.start(running)
    bo.ok("POST", f"{array.path}cancel/")
    plan()
    assert array["final"] is False
    assert part_states(array) == ["running", "cancelled", "cancelled", "cancelled"]

    lab.finish(running, 143, stopped=True)
    assert array["state"] == "cancelled"
    assert bo.notices == []


def test_tasks_of_an_array_are_cancelled_by_their_indices(lab, bo):
    array = bo.book(array={"indices": "1-3"})
    bo.ok("POST", "tasks/cancel/", {"ids": [f"{array.id}_1", f"{array.id}_3"]})
    assert part_states(array) == ["cancelled", "scheduled", "cancelled"]


def test_an_array_that_cannot_be_placed_says_why(lab, bo):
    assert bo.book(array={"indices": [1, 2]}, time_seconds=86400).status == ("pending", "too_long")


@pytest.mark.parametrize(
    "fields",
    [
        {"array": {"indices": []}},
        {"array": {"indices": "3-1"}},
        {"array": {"indices": "0-99999999"}},
        {"array": {"indices": [-1]}},
        {"array": {"indices": [1], "max_running": 0}},
        {"array": {"indices": [1]}, "start_at": "2027-03-01T14:00Z"},
        {"array": {"indices": "1-9999"}, "env": {"A": "x" * 20_000}},
    ],
)
def test_a_bad_array_is_refused(lab, bo, fields):
    response = bo.call("POST", "tasks/", task_body(**fields))
    assert list(response.json()["errors"]) == ["array"]
    assert Task.objects.count() == 0


def test_no_task_of_a_cancelled_array_starts_even_before_a_worker_has_seen_it(lab, bo):
    array = bo.book(array={"indices": [0]})
    assignment = lab.assignment(array.parts[0])
    bo.ok("POST", f"{array.path}cancel/")
    assert lab.ask_for_grant(assignment).status_code == 409


def test_long_queues_leave_the_planner_time_for_others(lab, bo, outsider, monkeypatch):
    monkeypatch.setattr(due_tasks, "_MAX_PENDING", 5)
    array = bo.book(array={"indices": "0-999"}, time_seconds=86400)
    assert Task.objects.filter(parent=array.id).exclude(ready_at=None).count() == 100

    task = outsider.submit()
    Task.objects.update(plan_at=None)
    passes.plan()
    assert task["state"] == "scheduled"
