"""How far a task has got, by its progress file or by tqdm's bars in its log, and when it will be done."""

import math
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import logfile
from gputide.agent.supervisor.safe_copy import open_inside
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import Progress

_FILE_TAIL_BYTES = 256
_LOG_TAIL_BYTES = 8192
_LINE_TAIL_CHARACTERS = 600
_NUMBER = r"\d{1,15}(?:\.\d{1,20})?"
_CLOCK = r"\d{1,5}(?::\d\d){1,2}"
# A line of the progress file, such as `57/200`, `28.5%` or `0.25`.
_FILE_LINE = re.compile(rf"^ *({_NUMBER}) *(?:/ *({_NUMBER})|(%))? *\r?$", re.MULTILINE)
# A bar, such as `50%|##   | 1.5k/3k [00:10<00:10, 5.0it/s]`.
_BAR = re.compile(
    rf"%\|[^|]*\| *(?P<done>{_NUMBER})(?P<done_scale>[kMG]?)/(?P<total>{_NUMBER})(?P<total_scale>[kMG]?)"
    rf" \[(?P<elapsed>{_CLOCK})<(?P<left>{_CLOCK}), *(?P<rate>[^,\]]*)"
)
_BYTE_RATE = re.compile(r"B/s|s/\w?i?B")
_EPOCH = re.compile(r"epoch:? *\[?(?P<number>\d{1,6}) */ *(?P<count>[1-9]\d{0,5})\b", re.IGNORECASE)
_SCALES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
# A bar stands for the task only if it spans this much of the run. The second of two equal bars spans half.
_MIN_SPANNED_SHARE = 0.6
_MIN_MEASURED_SECONDS = 2
_MAX_SECONDS_LEFT = 10 * MAX_RUN_SECONDS
_MAX_SAMPLES = 1000
_MAX_TOTAL = 1e15


@dataclass(frozen=True)
class Bar:
    done: float
    total: float
    seconds_left: float
    expected_seconds: float
    """The time from its start to its end. It is infinite if the bar says which epoch of how many it is."""

    @property
    def counts_epochs(self) -> bool:
        return self.expected_seconds == math.inf


class _Sample(NamedTuple):
    at: float
    done: float


def bars(log: str) -> Iterator[Bar]:
    """Yield the bars in a log, except those that count bytes, which are downloads."""
    for line in re.split(r"[\r\n]", log):
        if "%|" not in line:
            continue
        if bar := _parse_bar(line[-_LINE_TAIL_CHARACTERS:]):
            yield bar


def _parse_bar(line: str) -> Bar | None:
    match = _BAR.search(line)
    if not match or _BYTE_RATE.search(match["rate"]):
        return None
    done = float(match["done"]) * _SCALES[match["done_scale"]]
    total = float(match["total"]) * _SCALES[match["total_scale"]]
    if not (0 < total < _MAX_TOTAL and done <= total):
        return None
    seconds_left = _parse_clock(match["left"])
    if epoch := _EPOCH.search(line[: match.start()]):
        epoch_count = int(epoch["count"])
        finished_epochs = max(int(epoch["number"]) - 1, 0)
        epochs_done = min(finished_epochs + done / total, epoch_count)
        return Bar(epochs_done, epoch_count, seconds_left, expected_seconds=math.inf)
    return Bar(done, total, seconds_left, expected_seconds=_parse_clock(match["elapsed"]) + seconds_left)


def _parse_clock(text: str) -> int:
    """Return the seconds in a time such as `05:30` or `1:05:30`."""
    seconds = 0
    for part in text.split(":"):
        seconds = 60 * seconds + int(part)
    return seconds


def _parse_progress_file(text: str) -> tuple[float, float] | None:
    """Return the work done and the total. The last valid line counts, since the file may be appended to."""
    lines = _FILE_LINE.findall(text)
    if not lines:
        return None
    done_text, total_text, percent_sign = lines[-1]
    done = float(done_text)
    if total_text:
        total = float(total_text)
    elif percent_sign:
        total = 100.0
    elif "." in done_text and done <= 1:
        total = 1.0
    else:
        return None
    if total == 0:
        return None
    return min(done, total), total


class ProgressTracker:
    def __init__(self, folder: AttemptFolder) -> None:
        self._folder = folder
        self._samples: deque[_Sample] = deque(maxlen=_MAX_SAMPLES)
        self._total = 0.0
        self._uses_file = False
        self._inner_loop_totals: set[float] = set()
        """The totals of the bars that have started again. Bars are told apart by their total."""
        self.progress: Progress | None = None

    def forget_pace(self) -> None:
        """Begin to measure afresh, so that the time in which the task was paused does not count."""
        self._samples.clear()
        self.progress = None

    def update(self, now: float, run_seconds: float) -> None:
        if stated := self._read_progress_file():
            self._uses_file = True
            done, total = stated
            self._add_sample(now, done, total)
        elif not self._uses_file:  # Once there is a file, catching it half-written must not switch back to bars.
            self._follow_bars(now, run_seconds)
        self.progress = self._estimate(now)

    def _read_progress_file(self) -> tuple[float, float] | None:
        try:
            with open_inside(self._folder.box, "run/progress") as file:
                size_bytes = os.fstat(file.fileno()).st_size
                file.seek(max(0, size_bytes - _FILE_TAIL_BYTES))
                text = file.read(_FILE_TAIL_BYTES).decode(errors="replace")
        except OSError:
            return None
        return _parse_progress_file(text)

    def _follow_bars(self, now: float, run_seconds: float) -> None:
        """Sample the outermost bar. One that fills again and again is an inner loop, and says nothing of the end."""
        latest_by_total = self._read_latest_bars()
        followed = latest_by_total.get(self._total)
        if self._samples and followed and not followed.counts_epochs:
            if followed.done < self._samples[-1].done:
                self._inner_loop_totals.add(followed.total)
            if followed.total in self._inner_loop_totals or followed.done == followed.total:
                self._samples.clear()
        candidates = [bar for bar in latest_by_total.values() if self._stands_for_the_task(bar, run_seconds)]
        if candidates:
            outermost = max(candidates, key=lambda bar: bar.expected_seconds)
            self._add_sample(now, outermost.done, outermost.total)

    def _read_latest_bars(self) -> dict[float, Bar]:
        """Return the last state of each bar in the log's tail, and remember those that have started again."""
        latest_by_total: dict[float, Bar] = {}
        with suppress(OSError):
            for bar in bars(logfile.tail(self._folder.log, _LOG_TAIL_BYTES)):
                earlier = latest_by_total.get(bar.total)
                if earlier and bar.done < earlier.done and not bar.counts_epochs:
                    self._inner_loop_totals.add(bar.total)
                latest_by_total[bar.total] = bar
        return latest_by_total

    def _stands_for_the_task(self, bar: Bar, run_seconds: float) -> bool:
        if bar.total in self._inner_loop_totals:
            return False
        if bar.counts_epochs:
            return True
        is_unfinished = bar.done < bar.total
        return is_unfinished and bar.expected_seconds >= _MIN_SPANNED_SHARE * (run_seconds + bar.seconds_left)

    def _add_sample(self, now: float, done: float, total: float) -> None:
        """Record a step forward. Another total, or a step back, begins a new series of samples."""
        samples = self._samples
        # Progress that is read from bars may fall back by one, as when the next bar of the same epoch begins.
        tolerated_step_back = 0 if self._uses_file else 1
        has_gone_back = bool(samples) and done < samples[-1].done - tolerated_step_back
        if total != self._total or has_gone_back:
            samples.clear()
        self._total = total
        if not samples or done > samples[-1].done:
            samples.append(_Sample(now, done))

    def _estimate(self, now: float) -> Progress | None:
        if not self._samples:
            return None
        first = self._samples[0]
        last = self._samples[-1]
        if last.at - first.at < _MIN_MEASURED_SECONDS or last.done >= self._total:
            return Progress(last.done, self._total)

        # The pace is that of the later half, so that a slow start or skipping through finished work is soon forgotten.
        halfway_at = (first.at + last.at) / 2
        halfway = max(sample for sample in self._samples if sample.at <= halfway_at)
        seconds_per_unit = (last.at - halfway.at) / (last.done - halfway.done)
        # The time since the last sample counts as progress only up to one step. An overdue step delays the end.
        last_step = last.done - self._samples[-2].done
        seconds_into_step = min(now - last.at, last_step * seconds_per_unit)
        seconds_left = (self._total - last.done) * seconds_per_unit - seconds_into_step
        seconds_left = min(max(seconds_left, 0), _MAX_SECONDS_LEFT)
        return Progress(last.done, self._total, ends_at=now + seconds_left)
