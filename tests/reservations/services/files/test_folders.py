"""Sending a folder as a manifest, and handing it to hosts of every age."""

import io
import tarfile

import pytest

from gputide.core import manifests
from gputide.core.manifests import Entry
from reservations.services.files import input_archives
from tests.reservations.cast import task_body
from tests.support.manifests import by_hash, file_entries, pages_of, send_contents, sha256, unbundle

MANY_FILES = {f"samples/{number}": b"%d" % number for number in range(3000)}
LINK_AND_FOLDER = [Entry("latest", "link", target="a"), Entry("out", "folder")]


def offer_pages(person, page_by_hash):
    """Send a manifest's pages, and return the reply to the offer that follows."""
    send_contents(person.http, "/api/v1/contents/", page_by_hash.values())
    return person.call("POST", "folders/", {"pages": list(page_by_hash)})


def book_with(person, upload_id):
    return person.book(inputs=[{"upload": upload_id, "unpack": True}])


def test_an_edit_sends_one_page_and_the_edited_file(bo):
    first = bo.send_folder(MANY_FILES | {"train.py": b"old"})
    bo.sent_contents.clear()
    second = bo.send_folder(MANY_FILES | {"train.py": b"new"})
    page, file = bo.sent_contents
    assert file == b"new"
    assert len(manifests.decode(page)) < len(MANY_FILES) / 2
    assert second != first
    assert bo.send_folder(MANY_FILES | {"train.py": b"old"}) == first


def test_a_promise_allows_for_creating_many_small_files(lab, bo):
    inputs = [{"upload": bo.send_folder(MANY_FILES), "unpack": True}]
    assert bo.quote(inputs=inputs)["transfer_seconds"] == 3
    assert bo.quote(unsent_files=len(MANY_FILES))["transfer_seconds"] == 3


def test_another_users_contents_are_still_missing(bo, outsider):
    bo.send_folder({"a": b"private"})
    reply = offer_pages(outsider, pages_of(file_entries({"a": b"private"})))
    assert reply.json()["missing"] == [sha256(b"private")]


def test_a_folder_cannot_be_used_until_all_its_contents_are_in(lab, bo):
    upload_id = offer_pages(bo, pages_of(file_entries({"a": b"x"}))).json()["id"]
    body = task_body(inputs=[{"upload": upload_id, "unpack": True}])
    assert "still missing" in bo.refusal_detail("POST", "tasks/", body)

    bo.send_folder({"a": b"x"})
    assert bo.ok("POST", "tasks/", body)["state"] == "pending"


def test_the_quota_refuses_a_folder_before_any_of_its_files_is_sent(bo, admin):
    admin.ok("PATCH", "quotas/everyone/", {"storage_bytes": 5000})
    reply = offer_pages(bo, pages_of(file_entries({"a": bytes(3000), "b": bytes(3001)})))
    assert reply.json()["code"] == "quota_storage"
    assert bo.http.put("/api/v1/contents/" + "a" * 64 + "/?size_bytes=6000", b"x").json()["code"] == "quota_storage"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (manifests.encode([Entry("../a", "folder")]), "leaves the task's folder"),
        (manifests.encode([Entry("a//b", "folder")]), "not a name inside"),
        (manifests.encode([Entry("a", "link", target="/etc")]), "points outside"),
        (manifests.encode([Entry("b", "folder"), Entry("a", "folder")]), "not sorted"),
        (manifests.encode([Entry("a", "folder"), Entry("a", "folder")]), "comes twice"),
        (manifests.encode([Entry("a")]), "neither a file with a hash"),
        (manifests.encode([Entry("a", sha256=sha256(b"x"), size_bytes=2)]), "another size"),
        (manifests.encode([Entry("a", sha256="a" * 64, size_bytes=2**40)]), "at most 100 GiB"),
        (b"no JSON", "Line 1 of the manifest cannot be read"),
        (b"", "A page has from 1 byte"),
    ],
    ids=range(10),
)
def test_a_bad_page_is_refused_with_its_cause(bo, page, cause):
    bo.upload(b"x")
    reply = offer_pages(bo, by_hash([page]))
    assert reply.status_code == 400
    assert cause in reply.json()["detail"]


def test_bytes_with_another_hash_are_not_stored(bo, stored_files, committed):
    wrong_hash = sha256(b"right")
    bundle = bytes.fromhex(wrong_hash) + (5).to_bytes(8) + b"wrong"
    assert bo.http.put("/api/v1/contents/", bundle).json() == {"damaged": [wrong_hash]}
    with committed():
        assert bo.http.put(f"/api/v1/contents/{wrong_hash}/?size_bytes=5", b"wrong").status_code == 400
    assert stored_files() == []


def test_a_large_content_goes_on_from_where_the_server_says(bo):
    route = f"/api/v1/contents/{sha256(b'0123456789')}/?size_bytes=10"
    assert bo.http.put(route, b"012345").json() == {"received_bytes": 6}
    assert bo.http.put(route, b"012").json() == {"received_bytes": 6}
    assert bo.http.put(f"{route}&offset=8", b"89").json() == {"received_bytes": 6}
    assert bo.http.put(f"{route}&offset=6", b"6789").json() == {"received_bytes": 10}


def test_a_host_fetches_only_what_its_attempts_manifest_names(lab, bo):
    other_page_hash = next(iter(pages_of(file_entries({"b": b"other"}))))
    bo.send_folder({"b": b"other"})
    (page_hash,) = pages_of(file_entries({"a": b"own"}))
    upload_id = bo.send_folder({"a": b"own"})
    token = lab.assignment(book_with(bo, upload_id)).token

    def fetch(named_in):
        wanted = {"hashes": [sha256(b"own"), sha256(b"other")], "named_in": named_in}
        return unbundle(lab.post(f"attempts/{token}/inputs/{upload_id}/contents", wanted).getvalue())

    assert fetch(page_hash) == [b"own"]
    assert fetch(other_page_hash) == []
    assert fetch(None) == []


@pytest.fixture
def older_host(world):
    return world.machine(takes_manifests=False)


def test_an_older_agent_gets_a_folder_as_a_tar_that_has_the_same_bytes_each_time(older_host, bo):
    upload_id = bo.send_folder({"a": b"x" * 700, "empty": b"", "é/" + "long" * 40: b"y"}, LINK_AND_FOLDER)
    task = book_with(bo, upload_id)
    assert older_host.assignment(task) is None

    input_archives.hash_awaited_folders(large=False)
    assignment = older_host.assignment(task)
    route = f"/agent/v1/attempts/{assignment.token}/inputs/{upload_id}"
    archive = older_host.http.get(route).getvalue()
    assert sha256(archive) == assignment.inputs[0].sha256
    # Hashes are stored, so the bytes may not change with a release of gputide or of Python either.
    assert sha256(archive) == "7813ea1679bec6df0b9bf232f4f3b2a0ff31eab8fe8a19a60eb23b0fdb226bc7"
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert tar.extractfile("latest").read() == b"x" * 700
        assert tar.getmember("out").isdir()
    for offset in range(0, len(archive), 333):
        assert older_host.http.get(route, {"offset": offset}).getvalue() == archive[offset:]
