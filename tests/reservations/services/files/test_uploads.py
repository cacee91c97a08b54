"""Uploading files, whole or in chunks."""

import hashlib
import io

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from reservations.models import Upload
from reservations.services.files import uploads
from tests.reservations.cast import task_body

CONTENT = b"0123456789"


def announce(person, content=CONTENT):
    return person.ok("POST", "uploads/", {"sha256": hashlib.sha256(content).hexdigest(), "size_bytes": len(content)})


def send_chunk(person, upload, offset, chunk):
    """Return how many bytes the server now has, or the problem's code if it refuses the chunk."""
    reply = person.http.put(f"/api/v1/uploads/{upload['id']}/?offset={offset}", chunk).json()
    return reply.get("code") or reply["received_bytes"]


def test_chunks_may_repeat_and_overlap_but_leave_no_gap(lab, bo, stored_files):
    upload = announce(bo)
    assert send_chunk(bo, upload, 0, b"0123") == 4
    assert send_chunk(bo, upload, 0, b"0123") == 4
    assert send_chunk(bo, upload, 6, b"67") == "wrong_offset"
    assert send_chunk(bo, upload, 2, b"2345") == 6
    assert bo.refused("POST", "tasks/", task_body(inputs=[{"upload": upload["id"], "path": "a"}])) == (400, "invalid")
    assert announce(bo) == upload | {"received_bytes": 6}

    assert send_chunk(bo, upload, 6, b"67890") == "invalid"
    assert send_chunk(bo, upload, 6, b"6789") == 10
    assert send_chunk(bo, upload, 0, b"xxxx") == 10
    assert bo.upload(CONTENT) == upload["id"]
    assert stored_files() == [b"0123", b"45", b"6789"]


def test_what_arrived_of_a_broken_chunk_is_kept(bo):
    upload = Upload.objects.get(pk=announce(bo)["id"])
    uploads.receive(upload, 0, io.BytesIO(CONTENT[:3]), len(CONTENT))
    assert announce(bo)["received_bytes"] == 3


def test_content_with_another_hash_is_dropped_and_can_be_sent_again(bo):
    upload = announce(bo)
    assert send_chunk(bo, upload, 0, b"x" * 10) == "invalid"
    assert announce(bo)["received_bytes"] == 0
    assert send_chunk(bo, upload, 0, CONTENT) == 10


def test_a_whole_file_completes_an_upload_that_was_begun(bo, stored_files, committed):
    upload = announce(bo)
    send_chunk(bo, upload, 0, b"xx")
    with committed():
        assert bo.upload(CONTENT) == upload["id"]
    assert stored_files() == [CONTENT]


def test_knowing_a_hash_opens_nobody_elses_file(bo, outsider):
    theirs = bo.upload(CONTENT)
    guess = announce(outsider)
    assert guess["id"] != theirs
    assert guess["received_bytes"] == 0
    assert announce(bo, b"")["received_bytes"] == 0


@pytest.mark.parametrize(
    ("announcement", "problem"),
    [
        ({"sha256": "abc", "size_bytes": 1}, (400, "invalid")),
        ({"sha256": "a" * 64, "size_bytes": 0}, (400, "invalid")),
        ({"sha256": "a" * 64, "size_bytes": 2**50}, (413, "too_large")),
        ({"sha256": "a" * 10_000, "size_bytes": 1}, (413, "too_large")),
    ],
)
def test_a_bad_announcement_is_refused(bo, announcement, problem):
    assert bo.refused("POST", "uploads/", announcement) == problem


MIB = 2**20


def test_the_same_content_is_one_upload_for_each_user(bo, outsider):
    upload_id = bo.upload(b"data")
    assert bo.upload(b"data") == upload_id
    assert outsider.upload(b"data") != upload_id


def test_a_file_over_the_limit_is_refused(bo, settings):
    settings.MAX_UPLOAD_BYTES = 10
    for size in (11, 2 * MIB):
        response = bo.http.post("/api/v1/uploads/", {"file": SimpleUploadedFile("f", bytes(size))})
        assert response.status_code == 413
        assert "at most 10 B" in response.json()["detail"]
