"""Submitting and cancelling many tasks in one request."""

import pytest

from reservations.models import Task
from tests.reservations.cast import plan, task_body


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


@pytest.mark.parametrize(
    ("bad", "status"), [({"cpus": 0}, 400), ({"gpus": 9}, 422), ({"start_at": "2027-03-01T14:00Z"}, 400)]
)
def test_a_bulk_request_books_all_or_none_and_names_the_bad_one(lab, bo, bad, status):
    reply = bo.call("POST", "tasks/bulk/", {"tasks": [task_body(), task_body(**bad)]})
    assert reply.status_code == status
    assert reply.json()["detail"].startswith("tasks: [1] ")
    assert Task.objects.count() == 0


def test_many_are_booked_and_cancelled_at_once(lab, bo, outsider):
    created = bo.ok("POST", "tasks/bulk/", {"tasks": [task_body(name=name) for name in "abc"]})
    first_id = created["results"][0]["id"]
    plan()
    outsiders_task = outsider.book()
    assert bo.refused("POST", "tasks/cancel/", {"ids": [first_id, outsiders_task.id]}) == (400, "invalid")
    assert bo.refused("POST", "tasks/cancel/", {}) == (400, "invalid")

    cancelled = bo.ok("POST", "tasks/cancel/", {"ids": [first_id]})
    assert len(cancelled["results"]) == 1

    cancelled = bo.ok("POST", "tasks/cancel/", {"all": True})
    assert len(cancelled["results"]) == 2
    assert set(bo.listed("tasks/", "state")) == {"cancelled"}
    assert outsiders_task["state"] == "scheduled"
