"""How far a task has got, by its progress file or by tqdm's bars in its log, and when it will be done."""

import math
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import logfile
from gputide.agent.supervisor.safe_copy import open_inside
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import Progress

_FILE_BYTES, _LOG_BYTES, _LINE_CHARACTERS = 256, 8192, 600
_NUMBER = r"(\d{1,15}(?:\.\d{1,20})?)"
_STATED = re.compile(rf"^ *{_NUMBER} *(?:/ *{_NUMBER}|(%))? *\r?$", re.MULTILINE)
_CLOCK = r"(\d{1,5}(?::\d\d){1,2})"
_BAR = re.compile(rf"%\|[^|]*\| *{_NUMBER}([kMG]?)/{_NUMBER}([kMG]?) \[{_CLOCK}<{_CLOCK}, *([^,\]]*)")
_EPOCH = re.compile(r"epoch:? *\[?(\d{1,6}) */ *([1-9]\d{0,5})\b", re.IGNORECASE)
_SCALES = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}
# A bar stands for the task only if it spans this much of it. The second of two equal bars spans half.
_SPANNED_SHARE = 0.6
_MIN_MEASURED_SECONDS = 2
_MAX_SAMPLES, _MAX_TOTAL = 1000, 1e15


@dataclass(frozen=True)
class Bar:
    done: float
    total: float
    seconds_left: float
    seconds: float
    """From its start to its end, as it expects. Infinite if it says which epoch of how many it is."""


def bars(log: str) -> Iterator[Bar]:
    """Except those that count bytes, which are downloads."""
    for line in (line[-_LINE_CHARACTERS:] for line in re.split(r"[\r\n]", log) if "%|" in line):
        if not (match := _BAR.search(line)) or re.search(r"B/s|s/\w?i?B", match[7]):
            continue
        done, total = (float(match[group]) * _SCALES[match[group + 1]] for group in (1, 3))
        elapsed, left = (sum(int(n) * 60**i for i, n in enumerate(match[g].split(":")[::-1])) for g in (5, 6))
        if not (0 < total < _MAX_TOTAL and done <= total):
            continue
        if epoch := _EPOCH.search(line[: match.start()]):
            number, epochs = int(epoch[1]), int(epoch[2])
            yield Bar(min(max(number - 1, 0) + done / total, epochs), epochs, left, math.inf)
        else:
            yield Bar(done, total, left, elapsed + left)


class Gauge:
    def __init__(self, folder: AttemptFolder) -> None:
        self._folder = folder
        self._samples: deque[tuple[float, float]] = deque(maxlen=_MAX_SAMPLES)
        self._total, self._is_stated = 0.0, False
        self._repeating_totals: set[float] = set()
        self.progress: Progress | None = None

    def look(self, now: float, run_seconds: float) -> None:
        if stated := self._stated():
            self._is_stated = True
            self._note(now, *stated)
        elif not self._is_stated:  # once there is a file, one that is caught half written changes nothing
            self._follow_bars(now, run_seconds)
        self.progress = self._progress(now)

    def _stated(self) -> tuple[float, float] | None:
        """The file's last line, in case it is appended to."""
        with suppress(OSError), open_inside(self._folder.box, "run/progress") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _FILE_BYTES))
            for done, total, percent in _STATED.findall(file.read(_FILE_BYTES).decode(errors="replace"))[-1:]:
                is_share = "." in done and float(done) <= 1
                if whole := float(total or (100 if percent else is_share)):
                    return min(float(done), whole), whole
        return None

    def _follow_bars(self, now: float, run_seconds: float) -> None:
        """The outermost bar. One that fills again and again is an inner loop, and says nothing of the end."""
        latest: dict[float, Bar] = {}
        with suppress(OSError):
            for bar in bars(logfile.tail(self._folder.log, _LOG_BYTES)):
                earlier = latest.get(bar.total)
                if earlier and bar.done < earlier.done and bar.seconds < math.inf:
                    self._repeating_totals.add(bar.total)
                latest[bar.total] = bar
        if self._samples and (own := latest.get(self._total)) and own.seconds < math.inf:
            if own.done < self._samples[-1][1]:
                self._repeating_totals.add(own.total)
            if own.total in self._repeating_totals or own.done == own.total:
                self._samples.clear()
        whole = [
            bar
            for bar in latest.values()
            if bar.total not in self._repeating_totals
            and (bar.done < bar.total or bar.seconds == math.inf)
            and bar.seconds >= _SPANNED_SHARE * (run_seconds + bar.seconds_left)
        ]
        if whole:
            bar = max(whole, key=lambda bar: bar.seconds)
            self._note(now, bar.done, bar.total)

    def _note(self, now: float, done: float, total: float) -> None:
        samples = self._samples
        if total != self._total or (samples and done < samples[-1][1] - (0 if self._is_stated else 1)):
            samples.clear()
        self._total = total
        if not samples or done > samples[-1][1]:
            samples.append((now, done))

    def _progress(self, now: float) -> Progress | None:
        if not self._samples:
            return None
        (began, _), (last_at, done) = self._samples[0], self._samples[-1]
        if last_at - began < _MIN_MEASURED_SECONDS or done >= self._total:
            return Progress(done, self._total)
        # The later half, so that a slow start or skipping through finished work is soon forgotten.
        since, done_then = max(sample for sample in self._samples if sample[0] <= (began + last_at) / 2)
        pace, step = (last_at - since) / (done - done_then), done - self._samples[-2][1]
        # A step that is overdue pushes the end ahead of it.
        seconds_left = (self._total - done) * pace - min(now - last_at, step * pace)
        return Progress(done, self._total, now + min(max(seconds_left, 0), 10 * MAX_RUN_SECONDS))
