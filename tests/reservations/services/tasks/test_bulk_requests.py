import pytest

from reservations.models import Task
from tests.reservations.cast import body, plan


@pytest.fixture
def lab(world):
    return world.machine(models=["RTX 4090"] * 4)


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
