import io
import zipfile
from datetime import timedelta

import pytest
from django.conf import settings as live_settings
from django.core.files.uploadedfile import SimpleUploadedFile

from reservations.models import LogChunk, Upload
from reservations.services.periodic import cleanup
from tests.reservations.cast import body
from tests.support.archives import tar

MIB = 2**20


def test_an_agent_gets_the_inputs_of_its_attempt(lab, bo):
    upload = bo.upload(b"data")
    assignment = lab.assignment(bo.book(inputs=[{"upload": upload, "path": "./in//a.txt"}]))
    assert assignment.inputs[0].path == "in/a.txt"
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{upload}").getvalue() == b"data"
    assert lab.http.get(f"/agent/v1/attempts/{assignment.token}/inputs/{bo.upload(b'other')}").status_code == 409


def test_the_same_content_is_one_upload_for_each_user(bo, outsider):
    assert bo.upload(b"data") == bo.upload(b"data") != outsider.upload(b"data")


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        (b"x", {"path": "../x"}, "leaves the task's folder"),
        (b"x", {"path": "/etc/passwd"}, "leaves the task's folder"),
        (b"x", {}, "needs a path"),
        (b"x", {"unpack": True}, "not a tar or zip"),
        (tar({"../x": b""}), {"unpack": True}, "leaves the task's folder"),
        (tar({"x": b""}), {"unpack": True, "path": "a/../.."}, "leaves the task's folder"),
    ],
    ids=range(6),
)
def test_bad_inputs_are_refused_when_the_task_is(lab, bo, content, place, cause):
    response = bo.call("POST", "tasks/", body(inputs=[{"upload": bo.upload(content)} | place]))
    assert (response.status_code, cause in response.json()["errors"]["inputs"][0]) == (400, True)


def test_a_file_over_the_limit_is_refused(bo, settings):
    settings.MAX_UPLOAD_BYTES = 10
    for size in (11, 2 * MIB):
        response = bo.http.post("/api/v1/uploads/", {"file": SimpleUploadedFile("f", bytes(size))})
        assert (response.status_code, "at most 10 B" in response.json()["detail"]) == (413, True)


def test_outputs_come_one_by_one_or_as_a_zip_and_never_as_a_page(lab, bo):
    files = {"a b/é%?.html": b"<script>", "empty": b"", "line\nbreak": b"x" * 600_000}
    task = bo.book()
    assert lab.put(f"attempts/{lab.start(task)}/outputs", tar(files)).status_code == 200
    listed = bo.ok("GET", f"{task.path}outputs/")["results"]
    assert {row["path"]: row["size_bytes"] for row in listed} == {name: len(data) for name, data in files.items()}
    page = bo.call("GET", f"{task.path}outputs/a%20b/%C3%A9%25%3F.html")
    assert (page.getvalue(), page["Content-Type"]) == (b"<script>", "application/octet-stream")
    assert page["Content-Disposition"].startswith("attachment")
    assert bo.call("GET", f"{task.path}outputs/line%0Abreak").getvalue() == files["line\nbreak"]
    archive = zipfile.ZipFile(io.BytesIO(bo.call("GET", f"{task.path}outputs.zip").getvalue()))
    assert {name: archive.read(name) for name in archive.namelist()} == files


def test_a_later_attempt_replaces_only_the_files_that_it_makes_again(lab, bo):
    task = bo.book()
    for files in ({"checkpoint": b"1", "metrics": b"1"}, {"metrics": b"22"}, {}):
        lab.put(f"attempts/{lab.start(task)}/outputs", tar(files))
        lab.finish(task, lost=True)
    assert [bo.call("GET", f"{task.path}outputs/{name}").getvalue() for name in ("checkpoint", "metrics")] == [
        b"1",
        b"22",
    ]


@pytest.mark.parametrize("sent", [tar({"../x": b""}), tar(links={"x": "/etc/passwd"}), b"junk"], ids=range(3))
def test_bad_outputs_are_refused_and_leave_nothing(lab, bo, sent):
    token, stored = lab.start(bo.book()), set(live_settings.MEDIA_ROOT.rglob("*.tar"))
    assert lab.put(f"attempts/{token}/outputs", sent).status_code == 400
    assert set(live_settings.MEDIA_ROOT.rglob("*.tar")) == stored


def test_a_log_is_bytes_and_overlapping_parts_are_stored_once(lab, bo):
    task = bo.book()
    token, printed = lab.start(task), b"\x00\xff" + "é<script>".encode()
    for start, end in ((0, 3), (0, 3), (2, len(printed))):
        lab.put(f"attempts/{token}/log?offset={start}", printed[start:end])
    assert (task.log().content, task.log(3).content) == (printed, printed[3:])
    assert (task.log()["Next-Offset"], task.log()["X-Content-Type-Options"]) == (str(len(printed)), "nosniff")


def test_a_long_log_keeps_its_beginning_and_end_and_its_offsets(lab, bo):
    task = bo.book()
    token = lab.start(task)
    for number in range(14):
        lab.put(f"attempts/{token}/log?offset={number * MIB}", bytes([65 + number]) * MIB)
    assert sum(len(chunk.data) for chunk in LogChunk.objects.all()) == 9 * MIB
    whole = task.log()
    assert whole.content[MIB - 1 : MIB + 56] == b"A\n[gputide: 5,242,880 bytes of a long log are not kept]\nG"
    assert (whole["Next-Offset"], task.log(13 * MIB).content) == (str(14 * MIB), b"N" * MIB)
    assert task.log(2 * MIB).content.startswith(b"\n[gputide: 4,194,304 bytes")


def test_tidying_deletes_only_what_nothing_needs(django_capture_on_commit_callbacks, lab, bo, clock):
    used, unused = bo.upload(b"used"), Upload.objects.get(pk=bo.upload(b"unused"))
    bo.book(inputs=[{"upload": used, "path": "a"}])
    clock.shift(timedelta(days=8))
    with django_capture_on_commit_callbacks(execute=True):
        cleanup.tidy()
    assert (Upload.objects.get().pk, unused.file.storage.exists(unused.file.name)) == (used, False)
