"""A running task's files as they are now."""

import io
import zipfile

import pytest

from gputide.core import manifests
from gputide.core.manifests import Entry
from reservations.services.periodic import cleanup
from tests.support.manifests import file_entries, sha256, unbundle


@pytest.fixture
def task(lab, bo):
    task = bo.book(resumable=True)
    lab.start(task)
    return task


def take_copy(lab, task, files, others=()):
    """Ask for a copy, have the host answer, and return the copy's path."""
    copy_id = task.person.ok("POST", f"{task.path}live-copies/", {})["id"]
    lab.exchange(task, f"live-copies/{copy_id}", [*file_entries(files), *others], files.values())
    return f"{task.path}live-copies/{copy_id}/"


def test_a_host_is_asked_only_when_someone_asks_and_only_until_it_answers(lab, bo, task):
    assert lab.assignment(task).live_copies == []
    copy = bo.ok("POST", f"{task.path}live-copies/", {"paths": ["loss.csv"]})
    assert bo.ok("POST", f"{task.path}live-copies/", {"paths": ["loss.csv"]}) == copy
    (order,) = lab.assignment(task).live_copies
    assert order.paths == ["loss.csv"]

    lab.exchange(task, f"live-copies/{order.id}", [], [])
    assert lab.assignment(task).live_copies == []
    assert bo.ok("GET", f"{task.path}live-copies/{order.id}/")["taken_at"]


def test_a_copy_has_the_saved_files_with_the_changes_since_and_alters_none_of_them(lab, bo, task):
    lab.send_files(task, {"config": b"same", "gone": b"x", "weights": b"whole"})
    path = take_copy(lab, task, {"weights": b"half"}, others=[Entry("gone", "deleted")])
    archive = zipfile.ZipFile(io.BytesIO(bo.call("GET", f"{path}outputs.zip").getvalue()))
    assert {name: archive.read(name) for name in archive.namelist()} == {"config": b"same", "weights": b"half"}
    assert task.files == {"config": b"same", "gone": b"x", "weights": b"whole"}


def test_a_copy_gives_only_its_own_contents(lab, bo, task):
    bo.upload(b"other")
    path = take_copy(lab, task, {"a": b"own"})
    wanted = {"hashes": [sha256(b"own"), sha256(b"other")]}
    assert unbundle(bo.call("POST", f"{path}contents/", wanted).getvalue()) == [b"own"]
    assert unbundle(bo.call("POST", f"{task.path}contents/", wanted).getvalue()) == []
    assert [entry.path for entry in manifests.decode(bo.call("GET", f"{path}manifest/").getvalue())] == ["a"]


def test_copies_do_not_pile_up(world, lab, task, stored_files, committed):
    for version in (b"1", b"2", b"3"):
        with committed():
            take_copy(lab, task, {"weights": version})
        world.jump(1)
    assert stored_files() == [b"2", b"3"]

    world.jump(3601)
    with committed():
        cleanup.clean_up()
    assert stored_files() == []


def test_a_copy_that_will_not_come_says_why(lab, bo, task):
    copy_id = bo.ok("POST", f"{task.path}live-copies/", {})["id"]
    lab.finish(task)
    assert bo.refusal_detail("GET", f"{task.path}live-copies/{copy_id}/") == "The task is not running."
    assert bo.refused("POST", f"{task.path}live-copies/", {}) == (409, "no_live_copy")


def test_an_older_agent_is_not_asked(world, bo):
    host = world.machine(takes_manifests=False)
    task = bo.book()
    host.start(task)
    assert "too old" in bo.refusal_detail("POST", f"{task.path}live-copies/", {})


def test_a_host_that_cannot_make_a_copy_is_not_waited_for(lab, bo, task):
    copy_id = bo.ok("POST", f"{task.path}live-copies/", {})["id"]
    token = lab.attempts[task.id]["token"]
    lab.post(f"attempts/{token}/live-copies/{copy_id}/failure", {"cause": "No space left on device."})
    assert "No space left on device." in bo.refusal_detail("GET", f"{task.path}live-copies/{copy_id}/")
    assert lab.assignment(task).live_copies == []
