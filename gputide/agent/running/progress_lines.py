"""What one line of a task's log says about its progress, as tqdm, the training frameworks and plain prints write it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

NUMBER = r"\d{1,15}(?:\.\d{1,20})?"

_LINE_TAIL_CHARACTERS = 600
_MAX_TOTAL = 1e15
_SCALES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
_CLOCK = r"\d{1,5}(?::\d\d){1,2}"
_DONE = r"(?P<done>\d{1,15})"
_TOTAL = r"(?P<total>\d{1,15})(?![\d/]|[.,]\d)"
_OUT_OF = r"(?: */ *| of )"

# Keras goes back over its line with backspaces.
_LINE_BREAK = re.compile(r"[\r\n\b]+")
# This spares most lines of a talkative task the searches below.
_MAY_SHOW_PROGRESS = re.compile(r"/| of |epoch", re.IGNORECASE)
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
# After it has drawn a bar that is inside others, tqdm goes up a line for each of those.
_CURSOR_UP = "\x1b[A"
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")

# A tqdm bar, such as `50%|##   | 1.5k/3k [00:10<00:10, 5.0it/s]`.
_TQDM_BAR = re.compile(
    rf"%\|[^|]*\| *(?P<done>{NUMBER})(?P<done_scale>[kMG]?)/(?P<total>{NUMBER})(?P<total_scale>[kMG]?)"
    rf" \[(?P<elapsed>{_CLOCK})<(?:(?P<left>{_CLOCK})|\?), *(?P<rate>[^,\]]*)"
)
# Hugging Face's libraries draw these bars while they load a model or prepare data.
_PREPARATION_LABEL = re.compile(
    r" *(Map|Filter|Generating \w+ split|Running tokenizer|Tokenizing|Loading (checkpoint|weights)|Fetching \d+)\b"
)
_BYTE_RATE = re.compile(r"B/s|s/\w?i?B")
# A count in words, such as `step 120/5000`, `Iter [120/5000]` or `batch 120 of 5000`.
_STEP_COUNT = re.compile(
    rf"(?<![a-z])(?:step|iter|iteration|batch)s?[:= ]*\[? *{_DONE}{_OUT_OF}{_TOTAL}", re.IGNORECASE
)
# These counts are those of one epoch. They say nothing unless the epoch is known.
_COUNTS_WITHIN_AN_EPOCH = (
    re.compile(rf"^ *{_DONE}/{_TOTAL} [━\[]"),  # Keras: `45/100 ━━━━ 12s 200ms/step`.
    re.compile(rf"[━╸╺─] +{_DONE}/{_TOTAL}"),  # Ultralytics, and Lightning with Rich: `━━━╸──── 45/100`.
    re.compile(rf"\] *\[ *{_DONE}/{_TOTAL}\]"),  # PyTorch's examples: `Epoch: [3][ 45/100]`.
)

# An epoch in words, such as `Epoch 3/10`, `epoch 3 of 10`, or Lightning's `Epoch 3:`, which does not say of how many.
_NAMED_EPOCH = re.compile(
    rf"(?<![\w=/-])epoch[: ]*\[? *(?P<number>\d{{1,6}})(?!\.?\d)(?:{_OUT_OF}(?P<count>[1-9]\d{{0,5}})\b)?",
    re.IGNORECASE,
)
# Ultralytics begins a bar's line with a bare `3/10`, followed by the GPU's memory.
_EPOCH_COLUMN = re.compile(rf"^ *(?P<number>\d{{1,6}})/(?P<count>[1-9]\d{{0,5}}) +{NUMBER}G ")
_ANY_BAR = re.compile(r"\| *\d+/|━")
_RESULT = re.compile(r"loss|acc", re.IGNORECASE)
# An option such as `--epochs 10`, `--num_train_epochs=10` or `trainer.max_epochs=10`, but not `--warmup-epochs 10`.
_EPOCHS_OPTION = re.compile(
    r"(?:--|[ .+])(?:(?:max|num|n|total)[_-])?(?:train[_-])?epochs[= ](?P<count>[1-9]\d{0,5})\b"
)
_MAX_STEPS_OPTION = re.compile(r"max[_-](?:train[_-])?steps[= ][1-9]")


@dataclass(frozen=True)
class Count:
    done: float
    total: float
    elapsed_seconds: float | None = None
    """Only a tqdm bar says how long it has run, and how long it has to go."""
    seconds_left: float = 0


@dataclass(frozen=True)
class Epoch:
    number: int
    count: int | None


@dataclass(frozen=True)
class Line:
    epoch: Epoch | None
    count: Count | None
    count_is_within_an_epoch: bool
    ends_its_epoch: bool
    """Whether the line gives an epoch's result, as `Epoch 3/10: loss 0.25` does."""
    depth: int
    """How many other bars the line's bar is inside."""


def read_lines(log: str) -> Iterator[Line]:
    """Yield the lines of a log that name an epoch or count something."""
    for whole_line in _LINE_BREAK.split(log):
        if not _MAY_SHOW_PROGRESS.search(whole_line):
            continue
        text = _TERMINAL_CODE.sub("", whole_line[-_LINE_TAIL_CHARACTERS:])
        text = _THOUSANDS_SEPARATOR.sub("", text)
        epoch = _find_epoch(text)
        count_within_an_epoch = _find_count(text, _COUNTS_WITHIN_AN_EPOCH)
        count = count_within_an_epoch or _find_tqdm_bar(text) or _find_count(text, [_STEP_COUNT])
        if epoch or count:
            yield Line(
                epoch,
                count,
                count_is_within_an_epoch=bool(count_within_an_epoch or epoch),
                ends_its_epoch=count is None and not _ANY_BAR.search(text) and bool(_RESULT.search(text)),
                depth=whole_line.count(_CURSOR_UP),
            )


def epochs_asked_for(command: Sequence[str]) -> int | None:
    """Return the number of epochs that a command's options name, unless they name several or also limit its steps."""
    line = " ".join(command)
    counts = {int(count) for count in _EPOCHS_OPTION.findall(line)}
    if len(counts) != 1 or _MAX_STEPS_OPTION.search(line):
        return None
    return counts.pop()


def _find_epoch(text: str) -> Epoch | None:
    match = _EPOCH_COLUMN.search(text) or _NAMED_EPOCH.search(text)
    if not match:
        return None
    return Epoch(int(match["number"]), int(match["count"]) if match["count"] else None)


def _find_count(text: str, patterns: Sequence[re.Pattern[str]]) -> Count | None:
    for pattern in patterns:
        if match := pattern.search(text):
            return _if_plausible(Count(int(match["done"]), int(match["total"])))
    return None


def _find_tqdm_bar(text: str) -> Count | None:
    """Return a bar's count, unless it is that of a download or of other preparation."""
    match = _TQDM_BAR.search(text)
    if not match or _BYTE_RATE.search(match["rate"]) or _PREPARATION_LABEL.match(text):
        return None
    done = float(match["done"]) * _SCALES[match["done_scale"]]
    total = float(match["total"]) * _SCALES[match["total_scale"]]
    seconds_left = _parse_clock(match["left"]) if match["left"] else 0
    return _if_plausible(Count(done, total, _parse_clock(match["elapsed"]), seconds_left))


def _if_plausible(count: Count) -> Count | None:
    return count if 0 < count.total < _MAX_TOTAL and count.done <= count.total else None


def _parse_clock(text: str) -> int:
    """Return the seconds in a time such as `05:30` or `1:05:30`."""
    seconds = 0
    for part in text.split(":"):
        seconds = 60 * seconds + int(part)
    return seconds
