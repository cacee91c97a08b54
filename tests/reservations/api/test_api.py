import email
import io
import json
import zipfile
from importlib import metadata

import pytest
from django.core.management import call_command
from django.test import Client

from reservations.api.installer import WHEEL_NAME
from reservations.models import Task
from tests.reservations.cast import Person, body, later
from tests.support.archives import tar


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"command": "python train.py"}, "command"),
        ({"command": []}, "command"),
        ({"command": [""]}, "command"),
        ({"command": ["a\0b"]}, "command"),
        ({"gpus": 0}, "gpus"),
        ({"cpus": 10**30}, "cpus"),
        ({"time_secnds": 5}, "time_secnds"),
        ({"max_time_seconds": 5}, "max_time_seconds"),
        ({"time_seconds": 10**9}, "time_seconds"),
        ({"work_units": "nan"}, "work_units"),
        ({"start_at": "2027-03-02T10:00"}, "start_at"),
        ({"start_at": "2027-02-01T10:00Z"}, "start_at"),
        ({"deadline": "9999-12-31T23:59-12:00"}, "deadline"),
        ({"deadline": "2027-03-02T10:00Z", "not_before": "2027-03-03T10:00Z"}, "deadline"),
        ({"env": {"A=B": "c"}}, "env"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0,1"}}, "env"),
        ({"params": {"a": [1]}}, "params"),
        ({"params": {"a": 10**400}}, "params"),
        ({"host": "nowhere"}, "host"),
        ({"inputs": [{"upload": "x", "pth": "a"}]}, "inputs"),
        ({"inputs": [None]}, "inputs"),
    ],
)
def test_a_bad_field_is_a_400_that_names_it(lab, bo, change, field):
    for route in ("tasks/", "quotes/"):
        response = bo.call("POST", route, body(**change))
        assert (response.status_code, list(response.json()["errors"])) == (400, [field])
        assert field in response.json()["detail"]
    assert not Task.objects.exists()


@pytest.mark.parametrize(
    "raw", [b"{", b"[]", b"null", b"\xff", b"[" * 100_000, b'{"name": "\\ud800"}', b'{"risk": NaN}'], ids=range(7)
)
def test_a_malformed_body_is_a_400(bo, raw):
    assert bo.http.post("/api/v1/tasks/", raw, content_type="application/json").status_code == 400


@pytest.mark.parametrize(
    ("method", "path", "problem"),
    [
        ("GET", "nowhere/", (404, "not_found")),
        ("POST", "tasks", (404, "not_found")),
        ("PUT", "tasks/", (405, "method_not_allowed")),
        ("GET", "tasks/?state=asleep", (400, "invalid")),
        ("GET", "tasks/?cursor=cD14", (404, "not_found")),
        ("GET", "tasks/%00/", (400, "invalid")),
        ("POST", "uploads/", (400, "invalid")),
    ],
)
def test_every_error_is_a_problem_document(bo, method, path, problem):
    assert bo.refused(method, path) == problem


def test_an_oversized_request_is_refused_unread(bo):
    assert bo.refused("POST", "tasks/", body(name="x" * 3 * 2**20)) == (413, "too_large")


def test_a_repeated_post_with_a_key_books_once(lab, bo, outsider):
    def post(person, **fields):
        return person.call("POST", "tasks/", body(**fields), headers={"Idempotency-Key": "k"})

    first, again = post(bo), post(bo)
    assert (again.status_code, again.json(), Task.objects.count()) == (201, first.json(), 1)
    assert post(bo, cpus=2).json()["code"] == "idempotency_key_reused"
    assert post(outsider).json()["id"] != first.json()["id"]


def test_lists_come_in_pages_with_a_fixed_number_of_queries(world, lab, bo, django_assert_max_num_queries):
    ids = []
    for _ in range(5):
        world.jump(1)
        ids.append(bo.book().id)
    with django_assert_max_num_queries(2):
        page = bo.ok("GET", "tasks/?limit=3")
    rest = bo.http.get(page["next"]).json()
    assert ([task["id"] for task in page["results"] + rest["results"]], rest["next"]) == (ids[::-1], None)


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic Ym86eA==", "Bearer é"])
def test_a_token_is_needed(db, header):
    response = Client().get("/api/v1/tasks/", headers={"Authorization": header})
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")


def test_a_closed_account_has_no_access(bo):
    bo.user.is_active = False
    bo.user.save()
    assert bo.refused("GET", "tasks/") == (401, "bad_token")


def test_a_task_is_hidden_from_other_users_and_from_the_hosts_owner(lab, bo, owner, outsider):
    task = bo.book(command=["secret-program"], env={"KEY": "secret-value"})
    lab.put(f"attempts/{lab.start(task)}/outputs", tar({"a": b"x"}))
    for person in (owner, outsider):
        assert person.ok("GET", "tasks/")["results"] == []
        for route in ("", "log/", "events/", "outputs/", "outputs/a", "outputs.zip"):
            assert person.refused("GET", task.path + route) == (404, "not_found")
        for route in ("cancel/", "extend/"):
            assert person.refused("POST", task.path + route, {"seconds": 1}) == (404, "not_found")
    seen = json.dumps([owner.ok("GET", lab.path + route) for route in ("", "reservations/", "events/")])
    assert ('"user": "bo"' in seen, "secret" in seen) == (True, False)


def test_another_users_upload_cannot_be_used(lab, bo, outsider):
    assert outsider.refused("POST", "tasks/", body(inputs=[{"upload": bo.upload(b"x"), "path": "x"}])) == (
        400,
        "invalid",
    )


def test_only_its_owner_manages_a_host(lab, bo, outsider):
    window = lab.lend()
    hour = {"host": lab.id, "timezone": "UTC", "start": later(0), "end": later(3600)}
    assert bo.refused("POST", "hosts/", {"name": "mine"}) == (403, "not_owner")
    for person in (bo, outsider):
        assert person.refused("POST", "windows/", hour) == (403, "not_owner")
        assert person.ok("GET", "windows/")["results"] == []
        for method in ("GET", "PATCH", "DELETE"):
            assert person.refused(method, f"windows/{window['id']}/", {}) == (404, "not_found")
        for method, route in (
            *(("PATCH", ""), ("DELETE", ""), ("POST", "reclaim/"), ("DELETE", "reclaim/"), ("POST", "join-token/")),
            *(("GET", "telemetry/"), ("GET", "reservations/"), ("GET", "events/")),
        ):
            assert person.refused(method, lab.path + route, {}) == (403, "not_owner")
    assert Person("root", admin=True).ok("PATCH", lab.path, {"turnover_seconds": 9})["turnover_seconds"] == 9


def test_an_agent_reaches_only_its_own_hosts_work(world, lab, bo):
    upload = bo.upload(b"x")
    task = bo.book(inputs=[{"upload": upload, "path": "x"}])
    token, other = lab.start(task), world.machine("other")
    other.attempts[task.id] = lab.attempts[task.id] | {"ended_at": 1, "exit_code": 1}
    assert other.beat().assignments == []
    replies = [
        other.http.get(f"/agent/v1/attempts/{token}/inputs/{upload}"),
        other.ask_for_grant(lab.assignment(task)),
        other.put(f"attempts/{token}/log", b"x"),
        other.put(f"attempts/{token}/outputs", tar()),
        other.finish(task),
    ]
    assert ({reply.status_code for reply in replies}, task["state"]) == ({409}, "running")
    assert other.http.get("/api/v1/tasks/").status_code == bo.http.get("/agent/v1/version").status_code == 401


def test_a_join_token_works_once_but_the_same_agent_may_repeat_itself(owner, client):
    token = owner.ok("POST", "hosts/", {"name": "new"})["join_token"]

    def join(secret):
        message = {"join_token": token, "secret": secret * 32, "from_a_later_release": 1}
        return client.post("/agent/v1/join", message, content_type="application/json").status_code

    assert [join("a"), join("a"), join("b")] == [200, 200, 403]
    assert owner.refused("POST", "hosts/", {"name": "new"}) == (409, "name_taken")


def test_unknown_readings_are_null_and_simulated_cards_say_so(world, lab, bo, owner):
    lab.gpus[0] |= {"simulated": True, "utilisation_percent": 0, "processes": [{"pid": 7, "user": "olga"}]}
    lab.beat()
    (card,) = lab.get()["gpus"]
    assert (card["simulated"], card["utilisation_percent"], card["power_watts"]) == (True, 0, None)
    assert (card["processes"][0]["user"], bo.ok("GET", lab.path)["gpus"][0]["processes"]) == ("olga", None)
    assert "(simulated)" in bo.quote()["gpu_kind"]
    assert owner.ok("GET", f"{lab.path}telemetry/")["results"][0]["power_watts"] is None
    lab.connected = False
    world.wait(60)
    assert lab.get()["gpus"][0]["utilisation_percent"] is None


def test_the_schema_is_valid_and_served_with_its_docs(db, client):
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=io.StringIO())
    assert "/api/v1/tasks/{id}/outputs/{path}" in client.get("/api/v1/schema/?format=json").json()["paths"]
    assert b"https://" not in client.get("/api/v1/docs/").content


def test_a_new_host_gets_the_agent_without_the_server_and_with_every_requirement_of_the_project(client):
    with zipfile.ZipFile(io.BytesIO(client.get(f"/agent/v1/{WHEEL_NAME}").content)) as wheel:
        names = wheel.namelist()
        headers = email.message_from_bytes(wheel.read(next(name for name in names if name.endswith("METADATA"))))
    assert "gputide/agent/supervisor/main.py" in names
    assert not any(name.startswith("reservations/") for name in names)
    assert headers.get_all("Requires-Dist") == [*metadata.requires("gputide"), "gputide[host]"]


def test_a_join_token_can_be_checked_without_spending_it(owner, client):
    token = owner.ok("POST", "hosts/", {"name": "new"})["join_token"]
    headers = {"Authorization": f"Bearer {token}"}
    assert client.get("/agent/v1/join-token", headers=headers).status_code == 204
    joined = client.post("/agent/v1/join", {"join_token": token, "secret": "s" * 32}, content_type="application/json")
    assert joined.status_code == 200
    assert client.get("/agent/v1/join-token", headers=headers).status_code == 403


def test_the_migrations_match_the_models(db):
    output = io.StringIO()
    call_command("makemigrations", "--check", "--dry-run", stdout=output)
    assert "No changes" in output.getvalue()


def test_a_list_past_its_limit_is_refused_before_its_items_are_looked_up(bo, django_assert_max_num_queries):
    inputs = [{"upload": bo.upload(b""), "path": "a"}] * 1001
    with django_assert_max_num_queries(10):
        assert "no more than 1000" in bo.why("POST", "tasks/", {"command": ["true"], "inputs": inputs})
