"""Progress bars for transfers. They show only on a terminal, and only for what takes a while."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_LEAST_BYTES = 16 * 2**20


class Bars:
    def __init__(self) -> None:
        self._bar: Progress | None = None

    def show(self, label: str, done: int, total: int) -> None:
        if done >= total:
            self.close()
        elif self._bar:
            self._bar.update(self._bar.task_ids[0], description=label, completed=done, total=total)
        elif total >= _LEAST_BYTES and sys.stderr.isatty():
            self._bar = _start(label, done, total)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _start(label: str, done: int, total: int) -> "Progress":
    from rich import console, progress

    figures = progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn(), progress.TimeRemainingColumn()
    columns = "{task.description}", progress.BarColumn(), *figures
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(label, completed=done, total=total)
    bar.start()
    return bar
