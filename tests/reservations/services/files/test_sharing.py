"""Letting others read a task's log and results."""

import pytest

from tests.reservations.cast import task_body


@pytest.fixture
def task(lab, bo):
    private = {"command": ["train", "--key=hidden"], "env": {"A": "hidden"}, "secrets": {"KEY": "hidden too"}}
    task = bo.book(setup="login hidden", params={"key": "hidden"}, **private)
    lab.put(f"attempts/{lab.start(task)}/log", b"loss 0.5")
    lab.send_files(task, {"result": b"42"})
    return task


def test_a_colleague_reads_the_log_and_the_results_until_that_is_withdrawn(bo, outsider, task):
    share = bo.ok("POST", f"{task.path}shares/", {"user": "OTTO@example.org"})
    assert share["user"] == "otto"
    assert outsider.listed("tasks/shared/", "shared_by") == ["bo"]
    assert outsider.listed("tasks/", "id") == []
    assert outsider.call("GET", f"{task.path}log/").content == b"loss 0.5"
    assert outsider.call("GET", f"{task.path}outputs/result").getvalue() == b"42"

    bo.ok("DELETE", f"{task.path}shares/{share['id']}/")
    assert outsider.refused("GET", f"{task.path}log/") == (404, "not_found")
    assert task.events[-2:] == ["shared", "unshared"]


def test_a_team_reads_it_for_as_long_as_one_is_a_member(admin, bo, outsider, task):
    admin.create_team("vision", bo, outsider)
    bo.ok("POST", f"{task.path}shares/", {"team": "vision"})
    assert outsider.ok("GET", task.path)["shared_by"] == "bo"
    assert bo.listed("tasks/shared/", "id") == []

    admin.ok("DELETE", "teams/vision/members/otto/")
    assert outsider.refused("GET", task.path) == (404, "not_found")


def test_a_reader_sees_nothing_of_the_program(bo, outsider, task):
    bo.ok("POST", f"{task.path}shares/", {"user": "otto"})
    for path in (task.path, "tasks/shared/"):
        assert "hidden" not in str(outsider.ok("GET", path))
    for page in ("shared/", f"{task.id}/", f"{task.id}/results/", f"{task.id}/now/"):
        response = outsider.browser().get(f"/tasks/{page}")
        assert response.status_code == 200
        assert "key=" not in response.text
        assert "login hidden" not in response.text


def test_a_reader_can_do_nothing_else_with_it(bo, outsider, task):
    bo.ok("POST", f"{task.path}shares/", {"user": "otto"})
    for route in ("POST cancel/", "POST extend/", "POST rerun/", "DELETE files/", "GET events/", "POST shares/"):
        method, path = route.split()
        assert outsider.refused(method, task.path + path, {}) == (404, "not_found")
    assert outsider.refused("POST", "tasks/", task_body(after=[{"task": task.id}])) == (400, "invalid")
    assert outsider.refused("POST", "datasets/", {"name": "x", "task": task.id}) == (400, "invalid")
    assert outsider.browser().post(f"/tasks/{task.id}/", {"seconds": "1h"}).status_code == 404


def test_an_array_is_shared_with_its_tasks(lab, bo, outsider):
    array = bo.book(array={"indices": [0, 1]})
    bo.ok("POST", f"{array.path}shares/", {"user": "otto"})
    assert outsider.ok("GET", f"tasks/{array.id}_1/")["array_index"] == 1
    assert outsider.listed("tasks/shared/", "id") == [array.id]


@pytest.mark.parametrize(
    ("body", "cause"),
    [({}, "either a user or a team"), ({"user": "nobody"}, "no user 'nobody'"), ({"user": "bo"}, "yours already")],
)
def test_a_bad_reader_is_refused(bo, task, body, cause):
    assert cause in bo.refusal_detail("POST", f"{task.path}shares/", body)


def test_a_task_is_shared_and_withdrawn_on_its_page(admin, bo, task):
    admin.create_team("vision", bo)
    browser = bo.browser()
    page = browser.post(f"/tasks/{task.id}/share/", {"team": "vision"}, follow=True)
    assert "The team vision" in page.text

    (share_id,) = bo.listed(f"{task.path}shares/", "id")
    page = browser.post(f"/tasks/{task.id}/share/{share_id}/withdraw/", follow=True)
    assert "no longer shared with the team vision" in page.text
    assert bo.listed(f"{task.path}shares/", "id") == []
