"""The quota on stored files."""

from collections import Counter
from functools import partial

from tests.reservations.cast import Person, run_in_parallel, task_body


def stored_bytes(person):
    return person.listed("me/quotas/", "storage_bytes")[0]


def test_a_full_quota_refuses_uploads_and_tasks(lab, bo, set_quota, committed):
    set_quota(storage_bytes=100)
    task = bo.book(inputs=[{"upload": bo.upload(b"x" * 60), "path": "in"}])
    assert bo.refused("POST", "uploads/", {"sha256": "a" * 64, "size_bytes": 41}) == (409, "quota_storage")
    assert bo.upload(b"x" * 60)

    lab.run(task, {"out": b"y" * 40})
    set_quota(storage_bytes=90)
    assert "from Sun 30 May 2027" in bo.refusal_detail("POST", "tasks/", task_body())

    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert stored_bytes(bo) == 0
    assert bo.book()["state"] == "scheduled"


def test_the_same_content_counts_once(lab, bo, set_quota):
    set_quota(storage_bytes=1000)
    for _ in range(2):
        task = bo.book(inputs=[{"upload": bo.upload(b"x" * 60), "path": "in"}])
        lab.run(task, {"copy": b"x" * 60, "out": b"y" * 7, "again": b"y" * 7})
    assert stored_bytes(bo) == 67


def test_parallel_uploads_cannot_share_the_same_bytes(transactional_db, clock):
    bo = Person("bo", admin=True)
    bo.ok("PATCH", "quotas/everyone/", {"storage_bytes": 100})
    announcements = [{"sha256": digit * 64, "size_bytes": 40} for digit in "abcdef"]
    replies = run_in_parallel([partial(bo.call, "POST", "uploads/", announcement) for announcement in announcements])
    assert Counter(reply.status_code for reply in replies) == {201: 2, 409: 4}
