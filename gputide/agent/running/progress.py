"""How far a task has got, by a progress file or by its log, and when it will be done."""

import os
import re
from collections.abc import Sequence

from gputide.agent.running.pace import Pace
from gputide.agent.running.progress_lines import NUMBER, epochs_asked_for, read_lines
from gputide.agent.running.progress_loops import Loops, Position
from gputide.agent.state.state_files import AttemptFolder
from gputide.agent.supervisor import logfile
from gputide.agent.supervisor.safe_copy import open_inside
from gputide.core.protocol import Progress

_FILE_TAIL_BYTES = 256
# If a task has printed more than this since the last look, only the end of it is read.
_MAX_NEW_LOG_BYTES = 32_768
# A line of the progress file, such as `57/200`, `28.5%` or `0.25`.
_FILE_LINE = re.compile(rf"^ *({NUMBER}) *(?:/ *({NUMBER})|(%))? *\r?$", re.MULTILINE)


def _parse_progress_file(text: str) -> Position | None:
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
    return Position(min(done, total), total)


class ProgressTracker:
    def __init__(self, folder: AttemptFolder, command: Sequence[str]) -> None:
        self._folder = folder
        self._loops = Loops(epochs_asked_for(command))
        self._log_offset = 0
        self._position_in_file: Position | None = None
        self._lightnings_position: Position | None = None
        self._pace: Pace | None = None
        self.progress: Progress | None = None

    def forget_pace(self) -> None:
        """Begin to measure afresh, so that the time in which the task was paused does not count."""
        self._pace = None
        self.progress = None

    def update(self, now: float, run_seconds: float) -> None:
        # Once there is a file, catching it half-written must not switch back to the log.
        self._position_in_file = self._read_position("run/progress") or self._position_in_file
        self._lightnings_position = self._read_position("run/lightning_progress") or self._lightnings_position
        position = self._position_in_file or self._lightnings_position
        if position is None:
            position = self._loops.position_after(list(read_lines(self._new_log())), run_seconds)
        if position is None:
            self.forget_pace()
        else:
            self.progress = self._progress_at(position, now)

    def _progress_at(self, position: Position, now: float) -> Progress:
        if self.progress and (position.total != self.progress.total or position.done < self.progress.done):
            self.forget_pace()
        self._pace = self._pace or Pace(position.total)
        self._pace.add(now, position.done)
        return Progress(position.done, position.total, self._pace.end(now))

    def _read_position(self, path_in_box: str) -> Position | None:
        try:
            with open_inside(self._folder.box, path_in_box) as file:
                size_bytes = os.fstat(file.fileno()).st_size
                file.seek(max(0, size_bytes - _FILE_TAIL_BYTES))
                text = file.read(_FILE_TAIL_BYTES).decode(errors="replace")
        except OSError:
            return None
        return _parse_progress_file(text)

    def _new_log(self) -> str:
        """Return what has been printed since the last look. A line that has not ended is returned again next time."""
        try:
            part = logfile.tail_after(self._folder.log, self._log_offset, _MAX_NEW_LOG_BYTES)
        except OSError:
            return ""
        lines = part.data.splitlines(keepends=True)
        self._log_offset = part.offset + len(part.data)
        if lines and not lines[-1].endswith((b"\r", b"\n")):
            self._log_offset -= len(lines[-1])
        # A number at the very end may not be whole yet.
        return part.data.decode(errors="replace").rstrip("0123456789,")
