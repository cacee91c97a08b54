"""Running a task again."""

import pytest

from tests.reservations.cast import BookedTask, later, plan


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


def rerun(person, task_id, changes):
    created = person.ok("POST", f"tasks/{task_id}/rerun/", changes)
    plan()
    return BookedTask(person, created["id"])


def test_running_again_changes_only_what_is_given(lab, bo):
    upload = bo.upload(b"code")
    inputs = [{"upload": upload, "path": "a"}]
    task = bo.book(inputs=inputs, env={"A": "1", "B": "2", "C": "3"}, secrets={"S": "s"}, cpus=2, start_at=later(600))
    again = rerun(bo, task.id, {"env": {"B": "two", "C": None}, "max_time_seconds": 900, "cpus": None})
    assignment = lab.assignment(again)
    assert assignment.env == {"A": "1", "B": "two"}
    assert assignment.secrets == {"S": "s"}
    assert assignment.inputs[0].id == upload
    assert assignment.cpus == 1
    assert again["time_seconds"] is None
    assert again["max_time_seconds"] == 900
    assert again["start_at"] is None

    for bad_changes in ({"cpsu": 1}, [1]):
        status, _ = bo.refused("POST", f"{task.path}rerun/", bad_changes)
        assert status == 400


def test_one_task_of_an_array_runs_again_with_its_index(lab, bo):
    array = bo.book(array={"indices": [4, 9]})
    again = rerun(bo, array.parts[1].id, {})
    assert [part["array_index"] for part in again.parts] == [9]


def test_indices_that_run_again_stay_part_of_their_array(lab, bo):
    array = bo.book(array={"indices": "0-2"}, slurm={})
    for index, part in enumerate(array.parts):
        lab.run(part, {"model": b"%d" % index}, exit_code=int(index == 1))
    again = rerun(bo, f"{array.id}_1", {})
    env = lab.assignment(again.parts[0]).env
    lab.run(again.parts[0], {"model": b"mended"})
    assert env["SLURM_ARRAY_TASK_ID"] == "1"
    assert env["SLURM_ARRAY_TASK_COUNT"] == "3"
    assert again.files == {"1/model": b"mended"}
