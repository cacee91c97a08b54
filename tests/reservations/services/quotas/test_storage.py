from collections import Counter
from functools import partial

from tests.reservations.cast import Person, at_once, body


def taken(person, rule="weekly_gpu_seconds"):
    return person.listed("me/quotas/", rule)[0]


def test_storage_refuses_uploads_and_tasks_but_never_results(lab, bo, limit):
    limit(storage_bytes=100)
    task = bo.book(inputs=[{"upload": bo.upload(b"x" * 60), "path": "in"}])
    assert bo.refused("POST", "uploads/", {"sha256": "a" * 64, "size_bytes": 41}) == (409, "quota_storage")
    assert bo.upload(b"x" * 60)
    lab.run(task, {"out": b"y" * 500})
    assert (len(task.files["out"]), taken(bo, "storage_bytes")) == (500, 560)
    assert "from Sun 30 May 2027" in bo.why("POST", "tasks/", body())
    bo.ok("DELETE", f"{task.path}files/")
    assert (taken(bo, "storage_bytes"), bo.book()["state"]) == (0, "scheduled")


def test_parallel_uploads_cannot_share_the_same_bytes(transactional_db, clock):
    bo = Person("bo", admin=True)
    bo.ok("PATCH", "quotas/everyone/", {"storage_bytes": 100})
    replies = at_once([partial(bo.call, "POST", "uploads/", {"sha256": d * 64, "size_bytes": 40}) for d in "abcdef"])
    assert Counter(reply.status_code for reply in replies) == {201: 2, 409: 4}
