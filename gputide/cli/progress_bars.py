"""Progress bars for transfers and for long computations. They are shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from gputide.cli.terminal import is_quiet, printable

if TYPE_CHECKING:
    from rich.progress import Progress

_MIN_BYTES_FOR_A_BAR = 16 * 2**20
_COMPUTATION_STEPS = 200


class TransferBar:
    """A bar that appears while a large transfer is under way, and is reused for the next one."""

    def __init__(self) -> None:
        self._progress: Progress | None = None

    def update(self, activity: str, done_bytes: int, total_bytes: int) -> None:
        if done_bytes >= total_bytes:
            self.close()
        elif self._progress:
            bar_id = self._progress.task_ids[0]
            self._progress.update(bar_id, description=activity, completed=done_bytes, total=total_bytes)
        elif total_bytes >= _MIN_BYTES_FOR_A_BAR and sys.stderr.isatty() and not is_quiet():
            self._progress = _start_transfer_bar(activity, done_bytes, total_bytes)

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
        self._progress = None


def _start_transfer_bar(activity: str, done_bytes: int, total_bytes: int) -> "Progress":
    from rich import console, progress

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(activity, completed=done_bytes, total=total_bytes)
    bar.start()
    return bar


@contextmanager
def computation_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield a function to call with the share of the work that is done, from 0 to 1."""
    is_hidden = not sys.stderr.isatty()
    with click.progressbar(length=_COMPUTATION_STEPS, label=printable(label), file=sys.stderr, hidden=is_hidden) as bar:

        def report_share(share: float) -> None:
            new_steps = int(share * _COMPUTATION_STEPS) - bar.pos
            if new_steps > 0:
                bar.update(new_steps)

        yield report_share
        report_share(1)
