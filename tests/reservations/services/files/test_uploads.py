import hashlib
import io

import pytest

from reservations.models import Task, Upload
from reservations.services.files import uploads
from reservations.services.periodic import cleanup
from tests.reservations.cast import body, later, seconds_until
from tests.support.archives import tar

CONTENT = b"0123456789"
DAY = 86400


def announce(person, content=CONTENT):
    return person.ok("POST", "uploads/", {"sha256": hashlib.sha256(content).hexdigest(), "size_bytes": len(content)})


def send(person, upload, offset, chunk):
    reply = person.http.put(f"/api/v1/uploads/{upload['id']}/?offset={offset}", chunk).json()
    return reply.get("code") or reply["received_bytes"]


@pytest.fixture
def stored(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    return lambda: sorted(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.fixture
def committed(django_capture_on_commit_callbacks):
    return lambda: django_capture_on_commit_callbacks(execute=True)


def test_chunks_may_repeat_and_overlap_but_leave_no_gap(lab, bo, stored):
    upload = announce(bo)
    assert [send(bo, upload, *chunk) for chunk in [(0, b"0123"), (0, b"0123"), (6, b"67"), (2, b"2345")]] == [
        4,
        4,
        "wrong_offset",
        6,
    ]
    assert bo.refused("POST", "tasks/", body(inputs=[{"upload": upload["id"], "path": "a"}])) == (400, "invalid")
    assert announce(bo) == upload | {"received_bytes": 6}
    assert [send(bo, upload, *chunk) for chunk in [(6, b"67890"), (6, b"6789"), (0, b"xxxx")]] == ["invalid", 10, 10]
    assert (bo.upload(CONTENT), stored()) == (upload["id"], [CONTENT])


def test_what_arrived_of_a_broken_chunk_is_kept(bo):
    upload = Upload.objects.get(pk=announce(bo)["id"])
    uploads.receive(upload, 0, io.BytesIO(CONTENT[:3]), len(CONTENT))
    assert announce(bo)["received_bytes"] == 3


def test_content_with_another_hash_is_dropped_and_can_be_sent_again(bo):
    upload = announce(bo)
    assert (send(bo, upload, 0, b"x" * 10), announce(bo)["received_bytes"]) == ("invalid", 0)
    assert send(bo, upload, 0, CONTENT) == 10


def test_a_whole_file_completes_an_upload_that_was_begun(bo, stored):
    send(bo, upload := announce(bo), 0, b"xx")
    assert (bo.upload(CONTENT), stored()) == (upload["id"], [CONTENT])


def test_knowing_a_hash_opens_nobody_elses_file(bo, outsider):
    theirs, guess = bo.upload(CONTENT), announce(outsider)
    assert (guess["id"] != theirs, guess["received_bytes"], announce(bo, b"")["received_bytes"]) == (True, 0, 0)


@pytest.mark.parametrize(
    ("wish", "problem"),
    [
        ({"sha256": "abc", "size_bytes": 1}, (400, "invalid")),
        ({"sha256": "a" * 64, "size_bytes": 0}, (400, "invalid")),
        ({"sha256": "a" * 64, "size_bytes": 2**50}, (413, "too_large")),
        ({"sha256": "a" * 10_000, "size_bytes": 1}, (413, "too_large")),
    ],
)
def test_a_bad_announcement_is_refused(bo, wish, problem):
    assert bo.refused("POST", "uploads/", wish) == problem


def dataset(person, content=b"x", **more):
    upload = person.upload(tar({"file": content}))
    return person.ok("POST", "datasets/", {"name": "birds", "upload": upload} | more) | {"upload": upload}


def test_a_host_that_has_a_data_set_is_preferred(world, bo):
    hosts, birds = [world.machine(name) for name in "abc"], dataset(bo)
    for holder in hosts:
        for host in hosts:
            host.report["datasets"] = {birds["upload"]: host is holder}
            host.beat()
        task = bo.book(datasets=["birds"])
        assert task["host"] == holder.id
        bo.ok("POST", f"{task.path}cancel/")


def test_a_start_waits_for_the_data_books_no_gpu_for_that_and_moves_up_when_it_is_there(lab, bo):
    birds = dataset(bo)
    Upload.objects.update(unpacked_bytes=60 * 2**30)
    task, other = bo.book(datasets=["birds"]), bo.book(time_seconds=60)
    assert (seconds_until(task["planned_start"]), seconds_until(other["planned_start"])) == (6144, 0)
    assert [item.name for item in lab.assignment(task).datasets] == ["birds"]
    lab.report["datasets"] = {birds["upload"]: True}
    lab.beat()
    assert seconds_until(task["planned_start"]) == 100


def test_a_data_set_is_its_users_and_their_teams(lab, admin, bo, owner, outsider):
    admin.team("vision", bo, owner)
    shared = dataset(bo, team="vision")
    assert (owner.book(datasets=["birds"])["state"], outsider.listed("datasets/", "id")) == ("scheduled", [])
    assert outsider.refused("POST", "tasks/", body(datasets=["birds"])) == (400, "invalid")
    assert owner.refused("DELETE", f"datasets/{shared['id']}/") == (403, "not_yours")
    assert outsider.refused("POST", "datasets/", {"name": "../x", "upload": outsider.upload(tar())})[0] == 400
    assert outsider.refused("POST", "datasets/", {"name": "x", "upload": outsider.upload(b"no archive")})[0] == 400


def test_a_booked_task_keeps_its_version_and_hosts_drop_what_nothing_needs(lab, bo, stored, committed):
    old, task = dataset(bo, b"old"), bo.book(datasets=["birds"])
    new = dataset(bo, b"new")
    lab.report["datasets"] = {old["upload"]: True, new["upload"]: False}
    assert (lab.assignment(task).datasets[0].id, lab.orders.deleted_datasets) == (old["upload"], [])
    lab.run(task)
    assert lab.beat().deleted_datasets == [old["upload"]]
    again = bo.book(datasets=["birds"])
    assert bo.refused("DELETE", f"datasets/{new['id']}/") == (409, "dataset_in_use")
    bo.ok("POST", f"{again.path}cancel/")
    with committed():
        bo.ok("DELETE", f"datasets/{new['id']}/")
    assert (len(lab.beat().deleted_datasets), tar({"file": b"new"}) in stored()) == (2, False)


def test_deleting_a_tasks_files_leaves_nothing_but_what_another_task_has(lab, bo, stored, committed):
    inputs = [{"upload": bo.upload(content), "path": content.decode()} for content in (b"own", b"shared")]
    task, _ = bo.book(inputs=inputs, secrets={"KEY": "value"}), bo.book(inputs=inputs[1:])
    assert bo.refused("DELETE", f"{task.path}files/") == (409, "not_final")
    lab.put(f"attempts/{lab.start(task)}/log", b"private")
    lab.send_files(task, {"out": b"result"})
    lab.finish(task, 1)
    with committed():
        bo.ok("DELETE", f"{task.path}files/")
    assert (stored(), task.files, task.log().content, task["state"]) == ([b"shared"], {}, b"", "failed")
    assert (Task.objects.get(pk=task.id).program.sealed_secrets, "private" in str(bo.ok("GET", "notices/"))) == (
        "",
        False,
    )
    assert bo.refused("POST", f"{task.path}rerun/", {}) == (409, "files_deleted")


def test_files_go_on_the_day_that_is_shown_unless_a_task_waits_for_them(world, lab, bo, stored, committed):
    plain, awaited = bo.book(inputs=[{"upload": bo.upload(b"in"), "path": "in"}]), bo.book()
    lab.run(plain, {"out": b"1"})
    lab.run(awaited, {"out": b"2"})
    bo.book(after=[{"task": awaited.id}], not_before=later(200 * DAY))
    dataset(bo)
    assert seconds_until(plain["files_kept_until"]) == 90 * DAY
    for seconds, left in ((90 * DAY, {"out": b"1"}), (1, {})):
        world.jump(seconds)
        with committed():
            cleanup.tidy()
        assert plain.files == left
    assert (awaited.files, len(stored())) == ({"out": b"2"}, 2)
    assert bo.refused("DELETE", f"{awaited.path}files/") == (409, "files_in_use")


def test_a_shared_name_that_is_ambiguous_is_refused_and_sharing_outlasts_a_new_version(lab, admin, bo, owner, outsider):
    admin.team("vision", bo, owner, outsider)
    dataset(outsider, team="vision")
    dataset(owner, team="vision")
    newer = dataset(owner, b"newer")
    assert "olga/birds" in bo.why("POST", "tasks/", body(datasets=["birds"]))
    (mounted,) = lab.assignment(bo.book(datasets=["olga/birds"])).datasets
    assert (mounted.id, mounted.name) == (newer["upload"], "birds")
