"""What all of the API has in common: validation, errors, idempotency, paging and the schema."""

import io

import pytest
from django.core.management import call_command

from reservations.models import Task
from tests.reservations.cast import task_body


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"command": "python train.py"}, "command"),
        ({"command": []}, "command"),
        ({"command": [""]}, "command"),
        ({"command": ["a\0b"]}, "command"),
        ({"gpus": -1}, "gpus"),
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
        response = bo.call("POST", route, task_body(**change))
        assert response.status_code == 400
        assert list(response.json()["errors"]) == [field]
        assert field in response.json()["detail"]
    assert not Task.objects.exists()


def test_a_cause_says_where_in_a_field_the_bad_value_is(lab, bo):
    response = bo.call("POST", "tasks/", task_body(inputs=[{"upload": "nothing"}]))
    cause = {"field": "inputs", "path": [0, "upload"], "message": "You have no upload 'nothing'."}
    assert response.json()["causes"] == [cause]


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
    assert bo.refused("POST", "tasks/", task_body(name="x" * 3 * 2**20)) == (413, "too_large")


def test_a_repeated_post_with_a_key_books_once(lab, bo, outsider):
    def post(person, **fields):
        return person.call("POST", "tasks/", task_body(**fields), headers={"Idempotency-Key": "k"})

    first = post(bo)
    again = post(bo)
    assert again.status_code == 201
    assert again.json() == first.json()
    assert Task.objects.count() == 1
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
    assert [task["id"] for task in page["results"] + rest["results"]] == ids[::-1]
    assert rest["next"] is None


def test_unknown_readings_are_null_and_simulated_cards_say_so(world, lab, bo, owner):
    lab.gpus[0] |= {"simulated": True, "utilisation_percent": 0, "processes": [{"pid": 7, "user": "olga"}]}
    lab.beat()
    (card,) = lab.get()["gpus"]
    assert card["simulated"] is True
    assert card["utilisation_percent"] == 0
    assert card["power_watts"] is None
    assert card["processes"][0]["user"] == "olga"
    assert bo.ok("GET", lab.path)["gpus"][0]["processes"] is None
    assert "(simulated)" in bo.quote()["gpu_kind"]
    assert owner.ok("GET", f"{lab.path}telemetry/")["results"][0]["power_watts"] is None

    lab.connected = False
    world.wait(60)
    assert lab.get()["gpus"][0]["utilisation_percent"] is None


def test_the_schema_is_valid_and_served_with_its_docs(db, client):
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=io.StringIO())
    assert "/api/v1/tasks/{id}/outputs/{path}" in client.get("/api/v1/schema/?format=json").json()["paths"]
    assert b"https://" not in client.get("/api/v1/docs/").content


def test_a_list_past_its_limit_is_refused_before_its_items_are_looked_up(bo, django_assert_max_num_queries):
    inputs = [{"upload": bo.upload(b""), "path": "a"}] * 1001
    with django_assert_max_num_queries(10):
        assert "no more than 1000" in bo.refusal_detail("POST", "tasks/", {"command": ["true"], "inputs": inputs})
