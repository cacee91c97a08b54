"""The job around the model, with a detector of bright squares. `make test-pytorch` runs it with a real model."""

import csv
from pathlib import Path

import av
import pytest

from gputide.templates.shipped.detect_objects import Job
from tests.support.videos import video


class Stopped(Exception):
    pass


class Squares:
    def __init__(self, stop_after=None):
        self.seen, self.stop_after = 0, stop_after

    def __call__(self, images):
        if self.seen == self.stop_after:
            raise Stopped
        self.seen += len(images)
        return [[["square", 1.0, *image.convert("L").point(lambda v: v > 128).getbbox()]] for image in images]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUTIDE_PROGRESS_FILE", str(tmp_path / "progress"))
    monkeypatch.setenv("GPUTIDE_TASK_ID", "first")
    Path("Été 1").mkdir()
    Path("=a.mp4").write_bytes(video(20))
    Path("Été 1/b.MKV").write_bytes(video(40, container="matroska"))


def table(name):
    with Path("detections", name).open(encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def test_it_writes_what_it_finds_where_and_when():
    assert Job(Squares(), stride=10, batch=3, annotates=True).run() == 0
    assert table("Été 1/b.MKV.csv")[2] == ["20", "2.0", "square", "1.0", "20", "8", "36", "24"]
    assert table("summary.csv") == [["'=a.mp4", "20", "2", "2 square", ""], ["Été 1/b.MKV", "40", "4", "4 square", ""]]
    with av.open("detections/=a.mp4.annotated.mp4") as annotated:
        images = [frame.to_image() for frame in annotated.decode(video=0)]
    red, _, blue = images[15].getpixel((10, 22))
    assert (len(images), red > blue + 60, Path("progress").read_text()) == (20, True, "60/60")


def test_a_resumed_task_looks_at_no_frame_twice_and_a_new_task_starts_afresh(monkeypatch):
    with pytest.raises(Stopped):
        Job(Squares(stop_after=30), stride=1).run()
    assert Path("progress").read_text() == "30/60"
    with Path("detections/.journal-first").open("a") as journal:
        journal.write('["Été 1/b.MKV", 11, [[10,')  # killed in mid-line
    monkeypatch.setenv("GPUTIDE_TASK_ID", "second")
    Job(afresh := Squares(), stride=1, annotates=True).run()
    whole = table("Été 1/b.MKV.csv")
    monkeypatch.setenv("GPUTIDE_TASK_ID", "first")
    Job(resumed := Squares(), stride=1).run()
    assert (afresh.seen, resumed.seen, table("Été 1/b.MKV.csv"), len(whole)) == (60, 30, whole, 40)


def test_a_corrupt_video_does_not_fail_the_rest():
    Path("cut.avi").write_bytes((whole := video(100, container="avi"))[: len(whole) // 2])
    Path("junk.mp4").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n=a.mp4\n#EXT-X-ENDLIST\n")
    assert Job(Squares(), stride=100).run() == 0
    problems = {row[0]: row[4] for row in table("summary.csv")}
    assert (problems["junk.mp4"], problems["Été 1/b.MKV"]) == ("it is not a video that can be read", "")
    assert "of its 100 frames can be read" in problems["cut.avi"]


def test_it_fails_if_no_video_can_be_read():
    for name in ("=a.mp4", "Été 1/b.MKV"):
        Path(name).write_bytes(b"")
    assert Job(Squares(), stride=1).run() == 1
