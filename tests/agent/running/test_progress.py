"""Reading a task's progress from its progress file and from its log."""

import os

import pytest
from tqdm import tqdm

from gputide.agent.running.progress import ProgressTracker
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.protocol import Progress


class TrackedTask:
    """A task's folder, and the progress that is read from it at each second of the run."""

    def __init__(self, path, command=("python", "train.py")):
        self.folder = AttemptFolder(path)
        self.file = self.folder.box / "run/progress"
        self.tracker = ProgressTracker(self.folder, command)
        self.file.parent.mkdir(parents=True)
        self.folder.log.mkdir()

    def progress_at(self, second):
        self.tracker.update(now=second, run_seconds=second)
        return self.tracker.progress

    def progress_after_writing(self, second, text):
        self.file.write_text(text)
        return self.progress_at(second)

    def progress_after_logging(self, second, text):
        with (self.folder.log / "0").open("a", newline="") as log:
            log.write(text)
        return self.progress_at(second)

    def progress_after_printing(self, second, *bars):
        return self.progress_after_logging(second, "".join(f"\r{bar}\n\x1b[A" for bar in bars))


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


@pytest.mark.parametrize("label", ["Map", "Map (num_proc=4)", "Generating train split", "Loading checkpoint shards"])
def test_preparing_data_or_a_model_is_not_taken_for_the_task(task, label):
    assert task.progress_after_printing(30, bar(25_000, 50_000, 28, prefix=label)) is None


def test_a_limit_on_steps_comes_before_the_number_of_epochs(tmp_path):
    task = TrackedTask(tmp_path, command=["python", "train.py", "--num_train_epochs", "3", "--max_steps", "1000"])
    assert task.progress_after_printing(10, bar(5, 1000, 9)) == Progress(5, 1000)


def test_the_file_wins_over_bars(task):
    task.progress_after_writing(1, "1/9")
    assert task.progress_after_printing(2, bar(5, 20, 2)) == Progress(1, 9)


def test_lightnings_callback_wins_over_bars_and_the_tasks_own_file_over_both(task):
    task.file.with_name("lightning_progress").write_text("2.500000/30\n")
    assert task.progress_after_printing(2, bar(5, 20, 2)) == Progress(2.5, 30)
    assert task.progress_after_writing(3, "1/9") == Progress(1, 9)


EPOCHS = 10
STEPS = 20
VALIDATION_STEPS = 5
RUN_SECONDS = EPOCHS * (STEPS + VALIDATION_STEPS)


def lightning(epoch, step):
    label = f"Epoch {epoch - 1}"
    if step == 1:
        yield "\r" + bar(0, STEPS, 0, prefix=label, postfix="loss=0.25")
    if step <= STEPS:
        yield "\r" + bar(step, STEPS, step, prefix=label, postfix="loss=0.25")
    else:
        yield "\n\r" + bar(step - STEPS, VALIDATION_STEPS, step - STEPS, prefix="Validation DataLoader 0") + "\x1b[A"


def keras(epoch, step):
    if step == 1:
        yield f"Epoch {epoch}/{EPOCHS}\n"
    if step <= STEPS:
        yield f"\b\b\b\r\x1b[1m{step:2}/{STEPS}\x1b[0m \x1b[32m━━━━\x1b[0m \x1b[1m9s\x1b[0m 1s/step - loss: 0.25"
    if step == STEPS + VALIDATION_STEPS:
        yield "\n"


def ultralytics(epoch, step):
    if step == 1:
        yield "\n      Epoch    GPU_mem       loss\n"
    if step <= STEPS:
        yield f"\r\x1b[K      {epoch}/{EPOCHS}       3.1G      0.25: 50% ━━━╸─── {step}/{STEPS} 1.0it/s 4.0s<2.6s"
    else:
        yield f"\r\x1b[K    classes   top1_acc: 50% ━━━╸─── {step - STEPS}/{VALIDATION_STEPS} 1.0it/s 4.0s<2.6s"


def epoch_column_before_tqdm(epoch, step):
    if step <= STEPS:
        yield "\r" + bar(step, STEPS, step, prefix=f"      {epoch}/{EPOCHS}       3.1G      0.25")


def heading_above_tqdm(epoch, step):
    if step == 1:
        yield f"\nEpoch {epoch}/{EPOCHS}\n"
    if step <= STEPS:
        yield "\r" + bar(step, STEPS, step)


def lightning_with_rich(epoch, step):
    steps = f"{min(step, STEPS)}/{STEPS}"
    yield f"\r\x1b[2K\x1b[1A\x1b[2KEpoch {epoch - 1}/{EPOCHS - 1} \x1b[35m━━━╸\x1b[0m━━━ {steps} 0:00:06 • 0:00:09\n"
    if step > STEPS:
        yield f"Validation ━━━╺━━━ {step - STEPS}/{VALIDATION_STEPS} 0:00:01 • 0:00:02\n"


def nested_bars(epoch, step):
    if step == 1:
        yield "\r" + bar(epoch - 1, EPOCHS, (epoch - 1) * (STEPS + VALIDATION_STEPS))
    if step <= STEPS:
        yield "\n\r" + bar(step, STEPS, step) + "\x1b[A"
    else:
        yield "\n\r" + bar(step - STEPS, VALIDATION_STEPS, step - STEPS) + "\x1b[A"


def a_bar_for_each_unnamed_epoch(epoch, step):
    """Its total is no multiple of the number of epochs, so it cannot stand for all of them."""
    if step <= STEPS:
        yield "\r" + bar(3 * step + 1, 3 * STEPS + 1, step)
    else:
        yield "\r" + bar(step - STEPS, VALIDATION_STEPS, step - STEPS)


def plain_epochs_and_steps(epoch, step):
    if step <= STEPS:
        yield f"Epoch [{epoch}/{EPOCHS}], Step [{step}/{STEPS}], Loss: 0.25\n"


def result_after_each_epoch(epoch, step):
    if step == STEPS + VALIDATION_STEPS:
        yield f"Epoch {epoch} of {EPOCHS}: loss 0.25\nThe best so far is epoch 1.\n"


def plain_steps(epoch, step):
    if step <= STEPS:
        yield f"step {((epoch - 1) * STEPS + step) * 100:,}/{EPOCHS * STEPS * 100:,} loss 0.25\n"


def one_bar_over_all_epochs(epoch, step):
    """The Hugging Face Trainer prints this, and so do many loops that are written by hand."""
    elapsed = (epoch - 1) * (STEPS + VALIDATION_STEPS) + step
    if step <= STEPS:
        yield "\r" + bar((epoch - 1) * STEPS + step, EPOCHS * STEPS, elapsed)
    else:
        yield "\n\r" + bar(step - STEPS, VALIDATION_STEPS, step - STEPS) + "\x1b[A"
    if step == STEPS + VALIDATION_STEPS:
        yield f"\n{{'eval_loss': 0.25, 'epoch': {epoch}.0}}\nepoch {epoch - 1}: accuracy 0.9\n"


PROGRAMS_WITH_A_BAR_FOR_EACH_EPOCH = [
    lightning,
    lightning_with_rich,
    nested_bars,
    a_bar_for_each_unnamed_epoch,
    keras,
    ultralytics,
    epoch_column_before_tqdm,
    heading_above_tqdm,
]


def follow(task, program, seconds):
    """Run a program that takes a second for each step of its training and of its validation."""
    for second in range(1, seconds + 1):
        finished_epochs, finished_steps = divmod(second - 1, STEPS + VALIDATION_STEPS)
        progress = task.progress_after_logging(second, "".join(program(finished_epochs + 1, finished_steps + 1)))
    return progress


@pytest.mark.parametrize(
    "program",
    [
        *PROGRAMS_WITH_A_BAR_FOR_EACH_EPOCH,
        plain_epochs_and_steps,
        result_after_each_epoch,
        plain_steps,
        one_bar_over_all_epochs,
    ],
)
def test_the_end_of_all_epochs_is_found_with_their_validation(tmp_path, program):
    task = TrackedTask(tmp_path, command=["python", "train.py", f"trainer.max_epochs={EPOCHS}"])
    progress = follow(task, program, seconds=RUN_SECONDS // 2)
    assert progress.done / progress.total == pytest.approx(0.5, abs=0.01)
    assert progress.ends_at == pytest.approx(RUN_SECONDS, rel=0.05)


@pytest.mark.parametrize("program", PROGRAMS_WITH_A_BAR_FOR_EACH_EPOCH)
def test_the_first_epoch_is_not_taken_for_the_task(tmp_path, program):
    task = TrackedTask(tmp_path, command=["python", "train.py", "--epochs", str(EPOCHS)])
    progress = follow(task, program, seconds=10)
    assert progress.total == EPOCHS
    assert progress.ends_at == pytest.approx(EPOCHS * STEPS, rel=0.02)


@pytest.mark.parametrize("options", [[], ["--warmup-epochs", "3"], ["--epochs", "3", "--max_epochs=4"]], ids=str)
@pytest.mark.parametrize("seconds", [10, 60])
def test_nothing_is_guessed_if_the_number_of_epochs_is_unknown(tmp_path, options, seconds):
    task = TrackedTask(tmp_path, command=["python", "train.py", *options])
    assert follow(task, lightning, seconds) is None


def test_epochs_that_start_again_for_each_fold_are_not_taken_for_the_task(task):
    for second, epoch in enumerate([1, 2, 3, 1, 2]):
        progress = task.progress_after_logging(10 * second, f"Epoch {epoch}/3\n")
    assert progress is None


@pytest.mark.parametrize("line", ["step 12/31/2026", "batch_size 16/32", "step 7/5", "timestep 3/10", "epoch 1.5/3"])
def test_other_numbers_are_no_progress(task, line):
    assert task.progress_after_logging(1, f"{line}\n") is None


def test_a_line_that_arrives_in_two_parts_is_read_whole(task):
    task.progress_after_logging(1, "step 12/50")
    assert task.progress_after_logging(2, "00\n") == Progress(12, 5000)


def test_a_single_validation_does_not_dominate_the_pace_of_a_short_trial(task):
    """It stands still for 4 of every 24 seconds."""
    done = 0
    for second in range(1, 31):
        done += second % 24 < 20
        progress = task.progress_after_logging(second, f"step {done}/2000\n")
    assert progress.ends_at == pytest.approx(2400, rel=0.05)


def test_a_long_run_keeps_the_pace_of_most_of_its_time(task):
    """It stands still for 100 of every 1,000 seconds, which its last few hundred steps do not show."""
    done = 0
    for second in range(1, 4901):
        done += second % 1000 < 900
        progress = task.progress_after_writing(second, f"{done}/9000")
    assert progress.ends_at == pytest.approx(10_000, rel=0.03)
