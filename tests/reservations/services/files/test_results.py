"""What a host must send of a result, and what happens when there is no room for all of it."""

import shutil

import pytest

from gputide.core import manifests
from gputide.core.manifests import Entry
from tests.support.archives import tar
from tests.support.manifests import file_entries, sha256, unbundle

GIB = 2**30


@pytest.fixture
def quota_of_1000_bytes(admin):
    admin.ok("PATCH", "quotas/everyone/", {"storage_bytes": 1000})


def test_a_host_need_not_send_the_tasks_inputs_or_its_earlier_outputs(lab, bo):
    task = bo.book(inputs=[{"upload": bo.send_folder({"in": b"input"}), "unpack": True}])
    lab.start(task)
    lab.send_files(task, {"first": b"output"})
    lab.send_files(task, {"moved": b"input", "second": b"output"})
    assert lab.sent_contents == [b"output"]
    assert task.files == {"first": b"output", "moved": b"input", "second": b"output"}


def test_knowing_a_hash_gives_a_host_nothing_of_the_users_other_files(lab, bo, stored_files, committed):
    bo.upload(b"private")
    task = bo.book(resumable=True)
    route = f"attempts/{lab.start(task)}/"
    claim = manifests.encode(file_entries({"stolen": b"private"}))
    assert lab.put(f"{route}results?if_short=keep", claim).json()["missing"] == [sha256(b"private")]
    assert lab.put(f"{route}contents/{sha256(b'private')}/?size_bytes=7", b"a guess").status_code == 400
    assert unbundle(lab.post(f"{route}changes/contents", {"hashes": [sha256(b"private")]}).getvalue()) == []
    assert task.files == {}

    lab.send_files(task, {"made again": b"private"})
    assert task.files == {"made again": b"private"}
    assert bo.user.contents.count() == 1


def test_a_replaced_version_is_deleted_at_once_even_from_a_pack_that_it_shares(lab, bo, stored_files, committed):
    task = bo.book(resumable=True)
    lab.start(task)
    with committed():
        lab.send_files(task, {"checkpoint": b"old", "config": b"stays"})
        lab.send_files(task, {"checkpoint": b"new"})
    assert stored_files() == [b"new", b"stays"]
    assert task.files == {"checkpoint": b"new", "config": b"stays"}


def test_what_fits_in_the_quota_comes_home_and_the_rest_is_named(lab, bo, quota_of_1000_bytes):
    task = bo.book()
    lab.start(task)
    notes = lab.send_files(task, {"large": b"x" * 990, "metrics": b"y" * 20, "plot": b"z" * 500})
    assert notes == ["'large' (990 B) was not returned: your storage quota has no room for it"]
    assert task.files.keys() == {"metrics", "plot"}
    assert b"x" * 990 not in lab.sent_contents


def test_a_checkpoint_needs_no_room_beside_the_one_that_it_replaces(lab, bo, quota_of_1000_bytes, committed):
    task = bo.book(resumable=True)
    lab.start(task)
    for version in (b"1", b"2", b"3"):
        with committed():
            assert lab.send_files(task, {"checkpoint": version * 900}, if_short="refuse") == []
    assert task.files == {"checkpoint": b"3" * 900}


def test_a_snapshot_is_taken_whole_or_not_at_all(lab, bo, quota_of_1000_bytes):
    task = bo.book(resumable=True)
    lab.start(task)
    files = {"step": b"2", "weights": b"x" * 2000}
    for _ in range(2):
        reply = lab.exchange(task, "results?if_short=refuse", file_entries(files), files.values())
        assert reply.json()["code"] == "no_room"
    assert task.files == {}
    assert task.events.count("not_saved") == 1


def test_a_checkpoint_that_fits_only_in_part_does_not_replace_a_whole_one(lab, bo, quota_of_1000_bytes):
    task = bo.book(resumable=True)
    route = f"/agent/v1/attempts/{lab.start(task)}/changes/saved"
    lab.send_files(task, {"1/step": b"1", "1/weights": b"w"}, others=[Entry("latest", "link", target="1")])
    saved_before = lab.http.get(route).getvalue()

    files = {"2/step": b"2", "2/weights": b"x" * 2000}
    latest = Entry("latest", "link", target="2")
    lab.send_files(task, files, deleted=["1/step", "1/weights"], others=[latest], if_short="set_aside")
    assert lab.http.get(route).getvalue() == saved_before
    assert task.files["gputide-half-written/2/step"] == b"2"


def test_an_older_agents_tar_is_cut_down_in_the_same_way(lab, bo, quota_of_1000_bytes):
    task = bo.book()
    reply = lab.put(f"attempts/{lab.start(task)}/outputs", tar({"large": b"x" * 2000, "metrics": b"y"}))
    assert "'large' (2 KiB) was not returned" in reply.json()["detail"]
    assert task.files == {"metrics": b"y"}


@pytest.mark.parametrize(
    ("free_gib", "result_gib", "outcome"),
    [(9, 7, "all"), (9, 9, "the small file"), (1.1, 9, "a wait"), (1.5, 0.9, "a wait")],
)
def test_a_result_is_cut_down_if_it_is_too_large_and_waits_if_the_disk_is_full(
    lab, bo, monkeypatch, free_gib, result_gib, outcome
):
    task = bo.book()
    token = lab.start(task)
    usage = shutil.disk_usage("/")._replace(total=1000 * GIB, free=int(free_gib * GIB))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    entries = [Entry("large", sha256="a" * 64, size_bytes=int(result_gib * GIB)), *file_entries({"small": b"x"})]
    reply = lab.put(f"attempts/{token}/results?if_short=keep", manifests.encode(entries))
    missing_by_outcome = {"all": ["a" * 64, sha256(b"x")], "the small file": [sha256(b"x")], "a wait": None}
    assert reply.json().get("missing") == missing_by_outcome[outcome]
    assert reply.status_code == (503 if outcome == "a wait" else 200)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("leftover", ["a live copy", "a broken transfer"])
def test_what_only_helped_to_watch_a_task_makes_room_for_its_result(lab, bo, quota_of_1000_bytes, leftover):
    task = bo.book()
    token = lab.start(task)
    if leftover == "a live copy":
        copy_id = bo.ok("POST", f"{task.path}live-copies/", {})["id"]
        lab.exchange(task, f"live-copies/{copy_id}", file_entries({"model": b"1" * 600}), [b"1" * 600])
    else:
        lab.put(f"attempts/{token}/contents/{'a' * 64}/?size_bytes=600", b"a first chunk")
    assert lab.send_files(task, {"model": b"2" * 600}) == []
    assert task.files == {"model": b"2" * 600}


def test_an_older_agent_gets_room_only_for_what_a_file_replaces(lab, bo, quota_of_1000_bytes):
    route = f"attempts/{lab.start(bo.book())}/outputs"
    assert lab.put(route, tar({"first": b"1" * 600})).status_code == 200
    assert lab.put(route, tar({"second": b"2" * 600})).status_code == 409
    assert lab.put(route, tar({"first": b"3" * 600})).status_code == 200
