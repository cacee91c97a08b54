"""Reading a task's progress from its progress file and from the bars in its log."""

import os

import pytest
from tqdm import tqdm

from gputide.agent.running.progress import ProgressTracker
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Progress


class TrackedTask:
    """A task's folder, and the progress that is read from it at each second of the run."""

    def __init__(self, path):
        self.folder = AttemptFolder(path)
        self.file = self.folder.box / "run/progress"
        self.tracker = ProgressTracker(self.folder)
        self.file.parent.mkdir(parents=True)
        self.folder.log.mkdir()

    def progress_at(self, second):
        self.tracker.update(now=second, run_seconds=second)
        return self.tracker.progress

    def progress_after_writing(self, second, text):
        self.file.write_text(text)
        return self.progress_at(second)

    def progress_after_printing(self, second, *bars):
        with (self.folder.log / "0").open("a") as log:
            log.writelines(f"\r{bar}\n\x1b[A" for bar in bars)
        return self.progress_at(second)


bar = tqdm.format_meter


@pytest.fixture
def task(tmp_path):
    return TrackedTask(tmp_path)


@pytest.mark.parametrize(
    ("text", "progress"),
    [
        ("57/200", Progress(57, 200)),
        ("1/200\n 57 / 200\r\n", Progress(57, 200)),
        ("1/200\n" * 999 + "57/200\n", Progress(57, 200)),
        ("28.5%\n", Progress(28.5, 100)),
        ("0.25", Progress(0.25, 1)),
        ("300/200", Progress(200, 200)),
        ("", None),
        ("57", None),
        ("1/0", None),
        ("-1/5", None),
        ("nan/5", None),
        ("half", None),
        ("9" * 999 + "/1", None),
        ("\0\xff", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_progress_file_may_state_a_fraction_a_percentage_or_a_share(task, text, progress):
    assert task.progress_after_writing(1, text) == progress


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../../elsewhere")])
def test_only_a_plain_file_is_read(task, make):
    (task.folder.path / "elsewhere").write_text("1/2")
    make(task.file)
    assert task.progress_at(1) is None


def test_the_end_follows_the_recent_pace(task):
    task.progress_after_writing(1, "0/100")
    ends = [task.progress_after_writing(100 + 10 * step, f"{step}/100").ends_at for step in range(1, 21)]
    assert ends[0] > 10_000
    assert ends[-1] == 1100
    assert task.progress_after_writing(305, "").ends_at == 1100
    assert task.progress_at(400).ends_at == 1190


def test_a_bar_gives_the_end(task):
    readings = [
        task.progress_after_printing(5 + 2 * step, bar(step, 50, 2 * step, prefix="train")) for step in range(4)
    ]
    assert readings[-1] == Progress(3, 50, 105)


def test_of_nested_bars_the_outer_one_counts_even_when_it_has_scrolled_away(task):
    for epoch in range(3):
        task.progress_after_printing(epoch * 200, bar(epoch, 10, epoch * 200))
        for step in range(1, 200):
            progress = task.progress_after_printing(epoch * 200 + step, bar(step, 200, step))
    assert progress == Progress(2, 10, 2000)


def test_a_bar_that_fills_for_each_epoch_is_not_taken_for_the_task(task):
    for second in range(1, 25):
        progress = task.progress_after_printing(second, bar(second % 10, 10, second % 10))
    assert progress is None


def test_a_bar_that_says_which_epoch_it_is_stands_for_the_task(task):
    for second in range(1, 25):
        progress = task.progress_after_printing(
            second, bar(second % 10, 10, second % 10, prefix=f"Epoch {second // 10 + 1}/8")
        )
    assert progress.done == pytest.approx(2.4)
    assert progress.total == 8
    assert progress.ends_at == pytest.approx(80)


def test_downloads_and_short_or_finished_bars_are_passed_over(task):
    assert task.progress_after_printing(5, bar(2e8, 9e8, 5, unit="B", unit_scale=True)) is None
    assert task.progress_after_printing(5, " 0%|  | 1/9999999999G [00:10<99:00:00, 1it/s]") is None
    assert task.progress_after_printing(6, bar(5, 20, 6)) == Progress(5, 20)
    assert task.progress_after_printing(24, bar(20, 20, 24)) is None
    assert task.progress_after_printing(500, bar(3, 30, 3)) is None


def test_the_file_wins_over_bars(task):
    task.progress_after_writing(1, "1/9")
    assert task.progress_after_printing(2, bar(5, 20, 2)) == Progress(1, 9)
