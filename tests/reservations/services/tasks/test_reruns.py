import pytest

from tests.reservations.cast import Booked, later, plan


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


def test_running_again_changes_only_what_is_given(lab, bo):
    inputs, upload = [{"upload": bo.upload(b"code"), "path": "a"}], bo.upload(b"code")
    task = bo.book(inputs=inputs, env={"A": "1", "B": "2", "C": "3"}, secrets={"S": "s"}, cpus=2, start_at=later(600))
    changes = {"env": {"B": "two", "C": None}, "max_time_seconds": 900, "cpus": None}
    again = Booked(bo, bo.ok("POST", f"{task.path}rerun/", changes)["id"])
    plan()
    sent = lab.assignment(again)
    assert (sent.env, sent.secrets, sent.inputs[0].id, sent.cpus) == ({"A": "1", "B": "two"}, {"S": "s"}, upload, 1)
    assert (again["time_seconds"], again["max_time_seconds"], again["start_at"]) == (None, 900, None)
    assert [bo.refused("POST", f"{task.path}rerun/", bad)[0] for bad in ({"cpsu": 1}, [1])] == [400, 400]


def test_one_task_of_an_array_runs_again_with_its_index(lab, bo):
    again = Booked(bo, bo.ok("POST", f"{bo.book(array={'indices': [4, 9]}).parts[1].path}rerun/", {})["id"])
    assert [part["array_index"] for part in again.parts] == [9]


def test_indices_that_run_again_stay_part_of_their_array(lab, bo):
    array = bo.book(array={"indices": "0-2"}, slurm={})
    for index, part in enumerate(array.parts):
        lab.run(part, {"model": b"%d" % index}, exit_code=int(index == 1))
    again = Booked(bo, bo.ok("POST", f"tasks/{array.id}_1/rerun/", {})["id"])
    plan()
    env = lab.assignment(again.parts[0]).env
    lab.run(again.parts[0], {"model": b"mended"})
    assert (env["SLURM_ARRAY_TASK_ID"], env["SLURM_ARRAY_TASK_COUNT"], again.files) == (
        "1",
        "3",
        {"1/model": b"mended"},
    )
