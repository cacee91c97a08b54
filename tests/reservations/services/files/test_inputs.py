import pytest

from tests.reservations.cast import body
from tests.support.archives import tar


def test_an_agent_gets_the_inputs_of_its_attempt(lab, bo):
    upload = bo.upload(b"data")
    assignment = lab.assignment(bo.book(inputs=[{"upload": upload, "path": "./in//a.txt"}]))
    assert assignment.inputs[0].path == "in/a.txt"
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{upload}").getvalue() == b"data"
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{bo.upload(b'other')}").status_code == 409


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
def test_bad_inputs_are_refused_when_the_task_is(lab, bo, content, place, cause):
    response = bo.call("POST", "tasks/", body(inputs=[{"upload": bo.upload(content)} | place]))
    assert (response.status_code, cause in response.json()["errors"]["inputs"][0]) == (400, True)
