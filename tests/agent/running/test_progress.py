import os

import pytest
from tqdm import tqdm

from gputide.agent.running.progress import Gauge
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Progress


class Watched:
    """A task's folder, and what the gauge makes of it at each second of the run."""

    def __init__(self, path):
        self.folder = AttemptFolder(path)
        self.file, self.gauge = self.folder.box / "run/progress", Gauge(self.folder)
        self.file.parent.mkdir(parents=True)
        self.folder.log.mkdir()

    def look(self, second):
        self.gauge.look(second, second)
        return self.gauge.progress

    def states(self, second, text):
        self.file.write_text(text)
        return self.look(second)

    def prints(self, second, *bars):
        with (self.folder.log / "0").open("a") as log:
            log.writelines(f"\r{bar}\n\x1b[A" for bar in bars)
        return self.look(second)


bar = tqdm.format_meter


@pytest.fixture
def task(tmp_path):
    return Watched(tmp_path)


@pytest.mark.parametrize(
    ("text", "progress"),
    [
        ("57/200", Progress(57, 200)),
        ("1/200\n 57 / 200\r\n", Progress(57, 200)),
        ("1/200\n" * 999 + "57/200\n", Progress(57, 200)),
        ("28.5%\n", Progress(28.5, 100)),
        ("0.25", Progress(0.25, 1)),
        ("300/200", Progress(200, 200)),
        *((text, None) for text in ("", "57", "1/0", "-1/5", "nan/5", "half", "9" * 999 + "/1", "\0\xff")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_progress_file(task, text, progress):
    assert task.states(1, text) == progress


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../../elsewhere")])
def test_only_a_plain_file_is_read(task, make):
    (task.folder.path / "elsewhere").write_text("1/2")
    make(task.file)
    assert task.look(1) is None


def test_the_end_follows_the_recent_pace(task):
    task.states(1, "0/100")
    ends = [task.states(100 + 10 * step, f"{step}/100").ends_at for step in range(1, 21)]
    assert (ends[0] > 10_000, ends[-1]) == (True, 1100)
    assert task.states(305, "").ends_at == 1100
    assert task.look(400).ends_at == 1190


def test_a_bar_gives_the_end(task):
    ends = [task.prints(5 + 2 * step, bar(step, 50, 2 * step, prefix="train")) for step in range(4)]
    assert ends[-1] == Progress(3, 50, 105)


def test_of_nested_bars_the_outer_one_counts_even_when_it_has_scrolled_away(task):
    for epoch in range(3):
        task.prints(epoch * 200, bar(epoch, 10, epoch * 200))
        for step in range(1, 200):
            progress = task.prints(epoch * 200 + step, bar(step, 200, step))
    assert progress == Progress(2, 10, 2000)


def test_a_bar_that_fills_for_each_epoch_is_not_taken_for_the_task(task):
    for second in range(1, 25):
        progress = task.prints(second, bar(second % 10, 10, second % 10))
    assert progress is None


def test_unless_it_says_which_epoch_it_is(task):
    for second in range(1, 25):
        progress = task.prints(second, bar(second % 10, 10, second % 10, prefix=f"Epoch {second // 10 + 1}/8"))
    assert (progress.done, progress.total, progress.ends_at) == pytest.approx((2.4, 8, 80))


def test_downloads_and_short_or_finished_bars_are_passed_over(task):
    assert task.prints(5, bar(2e8, 9e8, 5, unit="B", unit_scale=True)) is None
    assert task.prints(5, " 0%|  | 1/9999999999G [00:10<99:00:00, 1it/s]") is None
    assert task.prints(6, bar(5, 20, 6)) == Progress(5, 20)
    assert task.prints(24, bar(20, 20, 24)) is None
    assert task.prints(500, bar(3, 30, 3)) is None


def test_the_file_wins_over_bars(task):
    task.states(1, "1/9")
    assert task.prints(2, bar(5, 20, 2)) == Progress(1, 9)
