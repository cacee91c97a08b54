import hashlib
import io

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from reservations.models import Upload
from reservations.services.files import uploads
from tests.reservations.cast import body

CONTENT = b"0123456789"


def announce(person, content=CONTENT):
    return person.ok("POST", "uploads/", {"sha256": hashlib.sha256(content).hexdigest(), "size_bytes": len(content)})


def send(person, upload, offset, chunk):
    reply = person.http.put(f"/api/v1/uploads/{upload['id']}/?offset={offset}", chunk).json()
    return reply.get("code") or reply["received_bytes"]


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


MIB = 2**20


def test_the_same_content_is_one_upload_for_each_user(bo, outsider):
    assert bo.upload(b"data") == bo.upload(b"data") != outsider.upload(b"data")


def test_a_file_over_the_limit_is_refused(bo, settings):
    settings.MAX_UPLOAD_BYTES = 10
    for size in (11, 2 * MIB):
        response = bo.http.post("/api/v1/uploads/", {"file": SimpleUploadedFile("f", bytes(size))})
        assert (response.status_code, "at most 10 B" in response.json()["detail"]) == (413, True)
