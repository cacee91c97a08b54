"""Unused contents are deleted, but never those of a transfer or a backup in progress."""

import pytest
from django.core.files.storage import storages

from gputide.core.units import DAY
from reservations.services.periodic import cleanup
from reservations.services.store import collection, packs
from reservations.services.store.readers import Reader
from tests.support.manifests import file_entries, pages_of, send_contents, sha256


@pytest.fixture
def clean_up_after(world, committed):
    def clean_up_after(seconds):
        world.jump(seconds)
        with committed():
            cleanup.clean_up()

    return clean_up_after


@pytest.fixture
def running_task(lab, bo, stored_files):
    task = bo.book(resumable=True)
    lab.start(task)
    lab.send_files(task, {"checkpoint": b"old"})
    return task


def test_a_download_gets_its_file_although_a_snapshot_replaces_it(lab, bo, running_task, stored_files, committed):
    download = bo.call("GET", f"{running_task.path}outputs/checkpoint")
    with committed():
        lab.send_files(running_task, {"checkpoint": b"new"})
    assert download.getvalue() == b"old"
    assert stored_files() == [b"new"]


def test_a_later_download_keeps_no_earlier_version(lab, bo, running_task, stored_files, committed):
    earlier = bo.call("GET", f"{running_task.path}outputs/checkpoint")
    with committed():
        lab.send_files(running_task, {"checkpoint": b"new"})
    later = bo.call("GET", f"{running_task.path}outputs/checkpoint")
    earlier.getvalue()
    assert stored_files() == [b"new"]
    assert later.getvalue() == b"new"


def test_nothing_is_deleted_during_a_backup(lab, running_task, stored_files, committed):
    with Reader(user_id=None):
        with committed():
            lab.send_files(running_task, {"checkpoint": b"new"})
        collection.delete_retired_packs()
        assert stored_files() == [b"new", b"old"]
    collection.delete_retired_packs()
    assert stored_files() == [b"new"]


def test_the_lease_of_a_killed_server_expires(world, lab, bo, running_task, stored_files, committed):
    Reader(bo.user.pk)
    with committed():
        lab.send_files(running_task, {"checkpoint": b"new"})
    world.jump(601)
    collection.delete_retired_packs()
    assert stored_files() == [b"new"]


def test_what_a_sender_was_told_is_there_stays_when_its_earlier_use_ends(lab, bo, committed):
    task = bo.book()
    lab.run(task, {"model": b"model"})
    page_by_hash = pages_of(file_entries({"model": b"model", "script": b"new"}))
    send_contents(bo.http, "/api/v1/contents/", page_by_hash.values())
    assert bo.ok("POST", "folders/", {"pages": list(page_by_hash)})["missing"] == [sha256(b"new")]

    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert bo.ok("POST", "folders/", {"pages": list(page_by_hash)})["missing"] == [sha256(b"new")]


def test_whatever_an_abandoned_transfer_has_left_goes_after_a_day(lab, bo, stored_files, clean_up_after):
    send_contents(bo.http, "/api/v1/contents/", [b"never named"])
    bo.http.put(f"/api/v1/contents/{'a' * 64}/?size_bytes=99", b"a first chunk")
    bo.send_folder({"a": b"never booked"})
    packs.write(bo.user.pk, b"of a killed server")
    files_before = stored_files()
    clean_up_after(DAY - 1)
    assert stored_files() == files_before

    clean_up_after(2)
    assert stored_files() == []
    assert bo.user.contents.count() == 0


def test_what_a_lost_host_has_half_sent_goes_with_its_attempt(lab, bo, stored_files, clean_up_after):
    task = bo.book()
    route = f"/agent/v1/attempts/{lab.start(task)}/contents/"
    send_contents(lab.http, route, [b"small"])
    lab.http.put(f"{route}{'a' * 64}/?size_bytes=99", b"a first chunk")
    clean_up_after(1)
    assert len(stored_files()) == 2

    lab.finish(task, lost=True)
    bo.ok("POST", f"{task.path}cancel/")
    clean_up_after(1)
    assert stored_files() == []


def test_deleting_one_version_of_a_folder_keeps_what_another_shares(lab, bo, stored_files, committed):
    tasks = []
    for script in (b"first", b"second"):
        upload_id = bo.send_folder({"data": b"shared", "script": script})
        tasks.append(bo.book(inputs=[{"upload": upload_id, "unpack": True}]))
    bo.ok("POST", "tasks/cancel/", {"all": True})
    with committed():
        bo.ok("DELETE", f"{tasks[0].path}files/")
    assert b"shared" in stored_files()
    assert b"second" in stored_files()
    assert b"first" not in b"".join(stored_files())


def test_a_storage_that_fails_is_an_outage_and_loses_nothing(lab, bo, running_task, monkeypatch):
    def refuse(*arguments):
        raise OSError("The disk has gone.")

    monkeypatch.setattr(storages["default"], "save", refuse)
    reply = bo.http.put(f"/api/v1/contents/{sha256(b'x')}/?size_bytes=1", b"x")
    assert reply.status_code == 503
    assert running_task.files == {"checkpoint": b"old"}


def test_a_request_leaves_most_of_a_large_deletion_to_a_worker(lab, bo, stored_files, committed):
    task = bo.book()
    lab.run(task, {f"frames/{number}": b"%d" % number for number in range(3000)})
    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert bo.user.contents.count() == 500

    cleanup.delete_unused_contents()
    assert stored_files() == []
