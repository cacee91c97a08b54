import io
import tarfile

import pytest

from reservations.models import Task
from reservations.services.planning import passes
from tests.reservations.cast import Booked, body, later, plan


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


def states(array):
    return [part["state"] for part in array.parts]


def handed_down(lab, task):
    data = lab.http.get(f"/agent/v1/attempts/{lab.assignment(task).token}/handed-down").getvalue()
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


def test_an_array_runs_no_more_at_once_than_it_may_and_sends_one_summary(lab, bo):
    upload = bo.upload(b"code")
    array = bo.book(array={"indices": "1-7:2", "max_running": 2}, inputs=[{"upload": upload, "path": "train.py"}])
    first, second, third, fourth = array.parts
    assert (states(array), bo.listed("tasks/", "id")) == (["scheduled"] * 2 + ["pending"] * 2, [array.id])
    assignment = lab.assignment(second)
    assert assignment.env == {"GPUTIDE_ARRAY_INDEX": "3"}
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{upload}").getvalue() == b"code"
    lab.put(f"attempts/{lab.start(second)}/log", b"ValueError: 3\n")
    lab.finish(second, 2)
    assert (array["state"], states(array)) == ("running", ["scheduled", "failed", "scheduled", "pending"])
    for part in (first, third, fourth):
        lab.run(part)
    assert (array.status, array["exit_code"]) == (("failed", "array_failed"), 2)
    (summary,) = bo.listed("notices/", "body")
    assert ("3 completed, 1 failed" in summary, f"index 3, task {second.id}" in summary, "ValueError" in summary) == (
        True,
    ) * 3


def test_an_arrays_files_are_gathered_with_none_lost(lab, bo):
    array = bo.book(array={"indices": [0, 1]})
    for index, part in enumerate(array.parts):
        lab.run(part, {f"out{index}": b"own", "same": b"same", "model": b"%d" % index})
    assert array.files == {"0/model": b"0", "1/model": b"1", "out0": b"own", "out1": b"own", "same": b"same"}
    assert bo.refused("DELETE", f"{array.parts[0].path}files/") == (409, "part_of_array")
    bo.ok("DELETE", f"{array.path}files/")
    assert (array.files, array.parts[0].files) == ({}, {})


def test_cancelling_an_array_ends_all_of_it_and_starts_no_more(lab, bo):
    array = bo.book(array={"indices": "0-3%2"})
    lab.start(running := array.parts[0])
    bo.ok("POST", f"{array.path}cancel/")
    plan()
    assert (array["final"], states(array)) == (False, ["running"] + ["cancelled"] * 3)
    lab.finish(running, 143, stopped=True)
    assert (array["state"], bo.notices) == ("cancelled", [])


def test_tasks_of_an_array_are_cancelled_by_their_indices(lab, bo):
    array = bo.book(array={"indices": "1-3"})
    bo.ok("POST", "tasks/cancel/", {"ids": [f"{array.id}_1", f"{array.id}_3"]})
    assert states(array) == ["cancelled", "scheduled", "cancelled"]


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
    assert (list(bo.call("POST", "tasks/", body(**fields)).json()["errors"]), Task.objects.count()) == (["array"], 0)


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
    assert (task.status, task["promised_start"]) == (("pending", "dependency"), None)
    lab.finish(earlier, exit_code)
    assert task["state"] == state


def test_a_task_can_wait_only_for_another_to_start(lab, bo):
    earlier = bo.book()
    task = bo.book(after=[{"task": earlier.id, "on": "started"}])
    lab.start(earlier)
    assert lab.assignment(task).is_handed_files is False


def test_a_task_gets_the_outputs_of_all_before_it(lab, bo):
    first, second, third = bo.book(), bo.book(array={"indices": [5]}), bo.book()
    after = [{"task": first.id}, {"task": second.id, "path": "sweep"}, {"task": third.id, "path": None}]
    array = bo.book(after=after, array={"indices": [0]})
    lab.run(first, {"data": b"1"})
    lab.run(second.parts[0], {"model": b"2"})
    assert states(array) == ["pending"]
    lab.run(third, {"noise": b"3"})
    assert handed_down(lab, array.parts[0]) == {"data": b"1", "sweep/model": b"2"}


def test_a_failure_ends_the_rest_of_a_pipeline_and_says_so(lab, bo):
    first = bo.book()
    array = bo.book(after=[{"task": first.id}], array={"indices": [0, 1]})
    last = bo.book(after=[{"task": array.id}])
    lab.run(first, exit_code=1)
    assert (array.status, last.status) == (("cancelled", "dependency_failed"),) * 2
    assert (states(array), bo.notices) == (["cancelled"] * 2, ["started", "failed", "failed", "failed"])
    assert "has ended as failed" in bo.why("POST", "tasks/", body(after=[{"task": first.id}]))


def test_a_task_comes_after_only_its_users_tasks_and_takes_files_only_into_its_folder(lab, bo, outsider):
    task = bo.book()
    assert outsider.refused("POST", "tasks/", body(after=[{"task": task.id}])) == (400, "invalid")
    assert bo.refused("POST", "tasks/", body(after=[{"task": task.id, "path": "../up"}])) == (400, "invalid")


@pytest.mark.parametrize(
    ("bad", "status"), [({"cpus": 0}, 400), ({"gpus": 9}, 422), ({"start_at": "2027-03-01T14:00Z"}, 400)]
)
def test_a_bulk_request_books_all_or_none_and_names_the_bad_one(lab, bo, bad, status):
    reply = bo.call("POST", "tasks/bulk/", {"tasks": [body(), body(**bad)]})
    assert (reply.status_code, reply.json()["detail"].startswith("tasks: [1] "), Task.objects.count()) == (
        status,
        True,
        0,
    )


def test_many_are_booked_and_cancelled_at_once(lab, bo, outsider):
    ids = [
        task["id"] for task in bo.ok("POST", "tasks/bulk/", {"tasks": [body(name=name) for name in "abc"]})["results"]
    ]
    plan()
    theirs = outsider.book()
    assert bo.refused("POST", "tasks/cancel/", {"ids": [ids[0], theirs.id]}) == (400, "invalid")
    assert bo.refused("POST", "tasks/cancel/", {}) == (400, "invalid")
    assert [len(bo.ok("POST", "tasks/cancel/", wish)["results"]) for wish in ({"ids": ids[:1]}, {"all": True})] == [
        1,
        2,
    ]
    assert (set(bo.listed("tasks/", "state")), theirs["state"]) == ({"cancelled"}, "scheduled")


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


@pytest.mark.parametrize(
    ("first", "second"),
    [({"m": b"0", "1/m": b"own"}, {"m": b"1"}), ({"out": b"0"}, {"out/x": b"1"}), ({"0": b"", "m": b"0"}, {"m": b"1"})],
)
def test_names_that_cannot_be_merged_all_go_under_their_indices(lab, bo, first, second):
    array = bo.book(array={"indices": [0, 1]})
    for part, files in zip(array.parts, (first, second), strict=True):
        lab.run(part, files)
    assert array.files == {
        f"{n}/{path}": data for n, files in enumerate((first, second)) for path, data in files.items()
    }


def test_no_task_of_a_cancelled_array_starts_even_before_a_worker_has_seen_it(lab, bo):
    array = bo.book(array={"indices": [0]})
    assignment = lab.assignment(array.parts[0])
    bo.ok("POST", f"{array.path}cancel/")
    assert lab.ask_for_grant(assignment).status_code == 409


def test_long_queues_leave_the_planner_time_for_others(lab, bo, outsider, monkeypatch):
    monkeypatch.setattr(passes, "_MAX_PENDING", 5)
    array = bo.book(array={"indices": "0-999"}, time_seconds=86400)
    assert Task.objects.filter(parent=array.id).exclude(ready_at=None).count() == 100
    task = Booked(outsider, outsider.ok("POST", "tasks/", body())["id"])
    Task.objects.update(plan_at=None)
    passes.plan()
    assert task["state"] == "scheduled"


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


def test_batch_scripts_predict_only_their_own_kind(lab, bo):
    scripts = [("a.slurm", ["/bin/bash", ".gputide/a.slurm"]), ("b", ["/bin/bash", ".gputide/b"])]
    wrapped = [("wrap", ["/bin/sh", "-c", line]) for line in ("python c.py", "python d.py --epochs 2")]
    tasks = [bo.book(name=name, command=command, slurm={}) for name, command in [*scripts, *wrapped]]
    assert len({task["workload"] for task in tasks}) == 4
