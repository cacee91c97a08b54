"""The files that a task starts with."""

import pytest

from tests.reservations.cast import task_body
from tests.support.archives import tar


def test_an_agent_gets_the_inputs_of_its_attempt(lab, bo):
    upload = bo.upload(b"data")
    task = bo.book(inputs=[{"upload": upload, "path": "./in//a.txt"}])
    assignment = lab.assignment(task)
    assert assignment.inputs[0].path == "in/a.txt"
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{upload}").getvalue() == b"data"

    other_upload = bo.upload(b"other")
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{other_upload}").status_code == 409


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        (b"x", {"path": "../x"}, "leaves the task's folder"),
        (b"x", {"path": "/etc/passwd"}, "leaves the task's folder"),
        (b"x", {}, "needs a path"),
        (b"x", {"unpack": True}, "not a tar or zip"),
        (tar({"../x": b""}), {"unpack": True}, "leaves the task's folder"),
        (tar({"x": b""}), {"unpack": True, "path": "a/../.."}, "leaves the task's folder"),
    ],
    ids=range(6),
)
def test_bad_inputs_are_refused_at_submission(lab, bo, content, place, cause):
    response = bo.call("POST", "tasks/", task_body(inputs=[{"upload": bo.upload(content)} | place]))
    assert response.status_code == 400
    assert cause in response.json()["errors"]["inputs"][0]
