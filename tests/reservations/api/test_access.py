"""Who may see and change what through the API."""

import json

import pytest
from django.test import Client

from tests.reservations.cast import later, task_body
from tests.support.archives import tar


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic Ym86eA==", "Bearer é"])
def test_a_token_is_needed(db, header):
    response = Client().get("/api/v1/tasks/", headers={"Authorization": header})
    assert response.status_code == 401
    assert response["WWW-Authenticate"] == "Bearer"


def test_a_closed_account_has_no_access(bo):
    bo.user.is_active = False
    bo.user.save()
    assert bo.refused("GET", "tasks/") == (401, "bad_token")


def test_a_task_is_hidden_from_other_users_and_from_the_hosts_owner(lab, bo, owner, outsider):
    task = bo.book(command=["secret-program"], env={"KEY": "secret-value"})
    token = lab.start(task)
    lab.put(f"attempts/{token}/outputs", tar({"a": b"x"}))
    for person in (owner, outsider):
        assert person.ok("GET", "tasks/")["results"] == []
        for route in ("", "log/", "events/", "outputs/", "outputs/a", "outputs.zip"):
            assert person.refused("GET", task.path + route) == (404, "not_found")
        for route in ("cancel/", "extend/"):
            assert person.refused("POST", task.path + route, {"seconds": 1}) == (404, "not_found")
    shown_to_owner = json.dumps([owner.ok("GET", lab.path + route) for route in ("", "reservations/", "events/")])
    assert '"user": "bo"' in shown_to_owner
    assert "secret" not in shown_to_owner


def test_another_users_upload_cannot_be_used(lab, bo, outsider):
    inputs = [{"upload": bo.upload(b"x"), "path": "x"}]
    assert outsider.refused("POST", "tasks/", task_body(inputs=inputs)) == (400, "invalid")


def test_only_its_owner_manages_a_host(lab, bo, outsider, admin):
    window = lab.lend()
    hour = {"host": lab.id, "timezone": "UTC", "start": later(0), "end": later(3600)}
    assert bo.refused("POST", "hosts/", {"name": "mine"}) == (403, "not_owner")

    for person in (bo, outsider):
        assert person.refused("POST", "windows/", hour) == (403, "not_owner")
        assert person.ok("GET", "windows/")["results"] == []
        for method in ("GET", "PATCH", "DELETE"):
            assert person.refused(method, f"windows/{window['id']}/", {}) == (404, "not_found")
        for method, route in (
            ("PATCH", ""),
            ("DELETE", ""),
            ("POST", "reclaim/"),
            ("DELETE", "reclaim/"),
            ("POST", "join-token/"),
            ("GET", "telemetry/"),
            ("GET", "reservations/"),
            ("GET", "events/"),
        ):
            assert person.refused(method, lab.path + route, {}) == (403, "not_owner")
    changed = admin.ok("PATCH", lab.path, {"turnover_seconds": 9})
    assert changed["turnover_seconds"] == 9


def test_an_agent_reaches_only_its_own_hosts_work(world, lab, bo):
    upload = bo.upload(b"x")
    task = bo.book(inputs=[{"upload": upload, "path": "x"}])
    token = lab.start(task)
    other = world.machine("other")
    other.attempts[task.id] = lab.attempts[task.id] | {"ended_at": 1, "exit_code": 1}
    assert other.beat().assignments == []

    replies = [
        other.http.get(f"/agent/v1/attempts/{token}/inputs/{upload}"),
        other.ask_for_grant(lab.assignment(task)),
        other.put(f"attempts/{token}/log", b"x"),
        other.put(f"attempts/{token}/outputs", tar()),
        other.finish(task),
    ]
    assert {reply.status_code for reply in replies} == {409}
    assert task["state"] == "running"
    assert other.http.get("/api/v1/tasks/").status_code == 401
    assert bo.http.get("/agent/v1/version").status_code == 401
