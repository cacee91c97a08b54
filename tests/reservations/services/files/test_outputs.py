"""Storing and downloading the files that a task writes."""

import io
import zipfile

import pytest

from tests.support.archives import tar

CUT_BETWEEN_TWO_FILES = tar({"a": b"x", "b": b"x"})[:1024]


def test_outputs_come_one_by_one_or_as_a_zip_and_never_as_a_page(lab, bo):
    files = {"a b/é%?.html": b"<script>", "empty": b"", "line\nbreak": b"x" * 600_000}
    task = bo.book()
    token = lab.start(task)
    assert lab.put(f"attempts/{token}/outputs", tar(files)).status_code == 200

    listed = bo.ok("GET", f"{task.path}outputs/")["results"]
    assert {row["path"]: row["size_bytes"] for row in listed} == {name: len(data) for name, data in files.items()}

    page = bo.call("GET", f"{task.path}outputs/a%20b/%C3%A9%25%3F.html")
    assert page.getvalue() == b"<script>"
    assert page["Content-Type"] == "application/octet-stream"
    assert page["Content-Disposition"].startswith("attachment")
    assert bo.call("GET", f"{task.path}outputs/line%0Abreak").getvalue() == files["line\nbreak"]

    archive = zipfile.ZipFile(io.BytesIO(bo.call("GET", f"{task.path}outputs.zip").getvalue()))
    assert {name: archive.read(name) for name in archive.namelist()} == files


def test_a_later_attempt_replaces_only_the_files_that_it_makes_again(lab, bo):
    task = bo.book()
    for files in ({"checkpoint": b"1", "metrics": b"1"}, {"metrics": b"22"}, {}):
        token = lab.start(task)
        lab.put(f"attempts/{token}/outputs", tar(files))
        lab.finish(task, lost=True)
    assert bo.call("GET", f"{task.path}outputs/checkpoint").getvalue() == b"1"
    assert bo.call("GET", f"{task.path}outputs/metrics").getvalue() == b"22"


@pytest.mark.parametrize(
    "sent",
    [
        tar({"a": bytes(2**21), "../x": b""}),
        tar(links={"x": "/etc/passwd"}),
        b"junk",
        CUT_BETWEEN_TWO_FILES,
    ],
    ids=range(4),
)
def test_a_bad_tar_of_outputs_is_refused_and_leaves_nothing(lab, bo, sent, stored_files, committed):
    token = lab.start(bo.book())
    with committed():
        assert lab.put(f"attempts/{token}/outputs", sent).status_code == 400
    assert stored_files() == []
