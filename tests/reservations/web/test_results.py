"""Previews and downloads of a task's files."""

from dataclasses import replace

import pytest

from reservations.web.borrowers.previews import Preview


@pytest.fixture
def task_url_with_files(lab, bo):
    """A function that runs a task which writes the given files, and returns the task's URL."""

    def run(files):
        task = bo.book()
        lab.run(task, files)
        return f"/tasks/{task.id}"

    return run


@pytest.mark.parametrize(
    ("name", "content", "preview"),
    [
        ("a.csv", b'\xef\xbb\xbfa,b\r\n"1,\n2",\xc3\xa9\r\n', Preview("table", rows=[["a", "b"], ["1,\n2", "é"]])),
        ("a.CSV", "a;b\n1,5;2".encode("utf-16"), Preview("table", rows=[["a", "b"], ["1,5", "2"]])),
        ("a.tsv", b"a\tb\r1\t2", Preview("table", rows=[["a", "b"], ["1", "2"]])),
        ("long.csv", b"1\n" * 101, Preview("table", rows=[["1"]] * 100, is_cut=True)),
        ("empty.csv", b"", Preview("text")),
        ("latin.txt", b"caf\xe9", Preview("text", "café")),
        ("long.txt", b"a" + "é".encode() * 40_000, Preview("text", "a" + "é" * 32_768, is_cut=True)),
        ("model.pt", b"PK\0\0", Preview("binary")),
        ("a b#?.PNG", b"", Preview("image")),
        ("a.webm", b"", Preview("video")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_previewed_according_to_its_name_and_content(bo, task_url_with_files, name, content, preview):
    path = task_url_with_files({name: content})
    page = bo.browser().get(f"{path}/results/", {"show": name})
    assert replace(page.context["preview"], plots=None) == preview


@pytest.mark.parametrize("name", ["a.svg", "a.html", "a.csv"])
def test_a_file_that_could_hold_a_script_is_only_shown_as_text_or_downloaded(bo, task_url_with_files, name):
    path = task_url_with_files({name: b"<script>alert(1)</script>"})
    client = bo.browser()
    assert "&lt;script&gt;alert" in client.get(f"{path}/results/").text
    assert client.get(f"{path}/media/{name}").status_code == 404
    assert client.get(f"{path}/outputs/{name}")["Content-Disposition"].startswith("attachment")


def test_a_player_gets_the_range_that_it_asks_for(bo, task_url_with_files):
    path = task_url_with_files({"a.mp4": b"0123456789"})
    client = bo.browser()

    def get_range(wanted):
        reply = client.get(f"{path}/media/a.mp4", headers={"Range": f"bytes={wanted}"})
        return reply.status_code, reply.getvalue(), reply.get("Content-Range")

    assert get_range("2-4") == (206, b"234", "bytes 2-4/10")
    assert get_range("8-") == (206, b"89", "bytes 8-9/10")
    assert get_range("9-99") == (206, b"9", "bytes 9-9/10")
    assert get_range("10-") == (416, b"", "bytes */10")
    assert get_range("0-1,4-5") == (200, b"0123456789", None)

    whole = client.get(f"{path}/media/a.mp4")
    assert whole["Content-Type"] == "video/mp4"
    assert whole["X-Content-Type-Options"] == "nosniff"
