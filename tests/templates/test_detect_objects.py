"""The job around the model, with a detector of bright squares. `make test-pytorch` runs it with a real model."""

import csv
from pathlib import Path

import av
import pytest

from gputide.templates.shipped.detect_objects import Job
from tests.support.videos import video


class Stopped(Exception):
    pass


class SquareDetector:
    """Finds the bright square in each image, and counts the images. It can be stopped, as a task is."""

    def __init__(self, stop_after=None):
        self.images_seen = 0
        self.stop_after = stop_after

    def __call__(self, images):
        if self.images_seen == self.stop_after:
            raise Stopped
        self.images_seen += len(images)
        return [[find_square(image)] for image in images]


def find_square(image):
    bright_pixels = image.convert("L").point(lambda brightness: brightness > 128)
    return ["square", 1.0, *bright_pixels.getbbox()]


@pytest.fixture(autouse=True)
def folder_with_videos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUTIDE_PROGRESS_FILE", str(tmp_path / "progress"))
    monkeypatch.setenv("GPUTIDE_TASK_ID", "first")
    Path("Été 1").mkdir()
    Path("=a.mp4").write_bytes(video(20))
    Path("Été 1/b.MKV").write_bytes(video(40, container="matroska"))


def result_rows(name):
    """Return the rows of a CSV of results, without its header."""
    with Path("detections", name).open(encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def test_it_writes_what_it_finds_where_and_when():
    exit_code = Job(SquareDetector(), stride=10, batch_size=3).run()

    assert exit_code == 0
    assert result_rows("Été 1/b.MKV.csv")[2] == ["20", "2.0", "square", "1.0", "20", "8", "36", "24"]
    assert result_rows("summary.csv") == [
        ["'=a.mp4", "20", "2", "2 square", ""],
        ["Été 1/b.MKV", "40", "4", "4 square", ""],
    ]
    assert Path("progress").read_text() == "60/60"


def test_an_annotated_video_has_yellow_boxes_drawn_in():
    exit_code = Job(SquareDetector(), stride=10, batch_size=3, annotates=True).run()

    assert exit_code == 0
    with av.open("detections/=a.mp4.annotated.mp4") as annotated:
        images = [frame.to_image() for frame in annotated.decode(video=0)]
    assert len(images) == 20
    red, _, blue = images[15].getpixel((10, 22))
    assert red > blue + 60


def test_a_resumed_task_looks_at_no_frame_twice_and_a_new_task_starts_afresh(monkeypatch):
    with pytest.raises(Stopped):
        Job(SquareDetector(stop_after=30), stride=1).run()
    assert Path("progress").read_text() == "30/60"
    with Path("detections/.journal-first").open("a") as journal:
        journal.write('["Été 1/b.MKV", 11, [[10,')  # The task was killed in the middle of a line.

    monkeypatch.setenv("GPUTIDE_TASK_ID", "second")
    new_detector = SquareDetector()
    Job(new_detector, stride=1, annotates=True).run()
    unbroken_rows = result_rows("Été 1/b.MKV.csv")
    assert new_detector.images_seen == 60
    assert len(unbroken_rows) == 40

    monkeypatch.setenv("GPUTIDE_TASK_ID", "first")
    resumed_detector = SquareDetector()
    Job(resumed_detector, stride=1).run()
    assert resumed_detector.images_seen == 30
    assert result_rows("Été 1/b.MKV.csv") == unbroken_rows


def test_a_corrupt_video_does_not_fail_the_rest():
    whole_video = video(100, container="avi")
    Path("cut.avi").write_bytes(whole_video[: len(whole_video) // 2])
    Path("junk.mp4").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n=a.mp4\n#EXT-X-ENDLIST\n")

    exit_code = Job(SquareDetector(), stride=100).run()

    assert exit_code == 0
    problems = {name: problem for name, *_, problem in result_rows("summary.csv")}
    assert problems["junk.mp4"] == "it is not a video that can be read"
    assert problems["Été 1/b.MKV"] == ""
    assert "of its 100 frames can be read" in problems["cut.avi"]


def test_it_fails_if_no_video_can_be_read():
    for name in ("=a.mp4", "Été 1/b.MKV"):
        Path(name).write_bytes(b"")
    exit_code = Job(SquareDetector(), stride=1).run()
    assert exit_code == 1
