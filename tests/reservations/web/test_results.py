import pytest

from reservations.web.borrowers.previews import Preview


@pytest.fixture
def returned(lab, bo):
    def returned(files):
        lab.run(task := bo.book(), files)
        return f"/tasks/{task.id}"

    return returned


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
def test_previews(bo, returned, name, content, preview):
    assert bo.browser().get(f"{returned({name: content})}/results/", {"show": name}).context["preview"] == preview


@pytest.mark.parametrize("name", ["a.svg", "a.html", "a.csv"])
def test_a_file_that_could_hold_a_script_is_only_shown_as_text_or_downloaded(bo, returned, name):
    path, client = returned({name: b"<script>alert(1)</script>"}), bo.browser()
    assert "&lt;script&gt;alert" in client.get(f"{path}/results/").text
    assert client.get(f"{path}/media/{name}").status_code == 404
    assert client.get(f"{path}/outputs/{name}")["Content-Disposition"].startswith("attachment")


def test_a_player_gets_the_range_that_it_asks_for(bo, returned):
    path, client = returned({"a.mp4": b"0123456789"}), bo.browser()

    def ask(wanted):
        reply = client.get(f"{path}/media/a.mp4", headers={"Range": f"bytes={wanted}"})
        return reply.status_code, reply.getvalue(), reply.get("Content-Range")

    assert (ask("2-4"), ask("8-"), ask("9-99")) == (
        (206, b"234", "bytes 2-4/10"),
        (206, b"89", "bytes 8-9/10"),
        (206, b"9", "bytes 9-9/10"),
    )
    assert (ask("10-"), ask("0-1,4-5")) == ((416, b"", "bytes */10"), (200, b"0123456789", None))
    whole = client.get(f"{path}/media/a.mp4")
    assert (whole["Content-Type"], whole["X-Content-Type-Options"]) == ("video/mp4", "nosniff")
