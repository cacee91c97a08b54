"""Tasks that wait for other tasks."""

import io
import tarfile

import pytest

from tests.reservations.cast import task_body


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


def part_states(array):
    return [part["state"] for part in array.parts]


def handed_down(lab, task):
    """Return the files that the host gets for a task from the tasks before it."""
    token = lab.assignment(task).token
    data = lab.http.get(f"/agent/v1/attempts/{token}/handed-down").getvalue()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


@pytest.mark.parametrize(
    ("on", "exit_code", "state"),
    [
        ("completed", 0, "scheduled"),
        ("completed", 1, "cancelled"),
        ("failed", 0, "cancelled"),
        ("failed", 1, "scheduled"),
        ("final", 0, "scheduled"),
        ("final", 1, "scheduled"),
    ],
)
def test_a_task_waits_for_the_one_before_it_to_end_as_it_should(lab, bo, on, exit_code, state):
    earlier = bo.book()
    task = bo.book(after=[{"task": earlier.id, "on": on}])
    lab.start(earlier)
    assert task.status == ("pending", "dependency")
    assert task["promised_start"] is None

    lab.finish(earlier, exit_code)
    assert task["state"] == state


def test_a_task_can_wait_only_for_another_to_start(lab, bo):
    earlier = bo.book()
    task = bo.book(after=[{"task": earlier.id, "on": "started"}])
    lab.start(earlier)
    assert lab.assignment(task).is_handed_files is False


def test_a_task_gets_the_outputs_of_all_before_it(lab, bo):
    first = bo.book()
    second = bo.book(array={"indices": [5]})
    third = bo.book()
    after = [{"task": first.id}, {"task": second.id, "path": "sweep"}, {"task": third.id, "path": None}]
    array = bo.book(after=after, array={"indices": [0]})
    lab.run(first, {"data": b"1"})
    lab.run(second.parts[0], {"model": b"2"})
    assert part_states(array) == ["pending"]

    lab.run(third, {"noise": b"3"})
    assert handed_down(lab, array.parts[0]) == {"data": b"1", "sweep/model": b"2"}


def test_a_failure_ends_the_rest_of_a_pipeline_and_says_so(lab, bo):
    first = bo.book()
    array = bo.book(after=[{"task": first.id}], array={"indices": [0, 1]})
    last = bo.book(after=[{"task": array.id}])
    lab.run(first, exit_code=1)
    assert array.status == ("cancelled", "dependency_failed")
    assert last.status == ("cancelled", "dependency_failed")
    assert part_states(array) == ["cancelled"] * 2
    assert bo.notices == ["started", "failed", "failed", "failed"]
    assert "has ended as failed" in bo.refusal_detail("POST", "tasks/", task_body(after=[{"task": first.id}]))


def test_a_task_comes_after_only_its_users_tasks_and_takes_files_only_into_its_folder(lab, bo, outsider):
    task = bo.book()
    assert outsider.refused("POST", "tasks/", task_body(after=[{"task": task.id}])) == (400, "invalid")
    assert bo.refused("POST", "tasks/", task_body(after=[{"task": task.id, "path": "../up"}])) == (400, "invalid")
