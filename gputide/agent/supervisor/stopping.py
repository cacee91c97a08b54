"""Signalling a task, and knowing afterwards which of its files that left half-written."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

import psutil

from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder, Launch
from gputide.agent.supervisor import open_files
from gputide.agent.supervisor.processes import Processes

if TYPE_CHECKING:
    from gputide.agent.supervisor.checkpoints import Keeper

_LOOK_AGAIN_SECONDS = 0.25


class Stopper:
    def __init__(self, folder: AttemptFolder, launch: Launch, processes: Processes) -> None:
        self._folder, self._launch, self._processes = folder, launch, processes
        self._keeper: Keeper | None = None
        self._next_look = 0.0
        self._is_warned = False
        self.warned_of = -inf
        """The last stop that the task was warned of. It may well exit although that stop has since been put off."""
        if launch.resumable and sys.platform == "linux":
            from gputide.agent.supervisor import checkpoints

            self._keeper = checkpoints.Keeper(folder, processes.members)
            folder.undisturbed_file.touch()

    def begin(self) -> None:
        """Once the task has started."""
        if self._keeper:
            self._keeper.start()

    def warn_if_due(self, now: float, stop_at: float) -> None:
        """Once for each stop, so a task that gets more time is warned again. Nothing is sent until it listens."""
        if not self._launch.signal:
            return
        if now < stop_at - self._launch.signal_lead_seconds:
            if self._is_warned:
                with suppress(OSError):
                    self._folder.undisturbed_file.touch()
            self._is_warned = False
        elif not self._is_warned and now >= self._next_look:
            number, self._next_look = signal.Signals[f"SIG{self._launch.signal}"], now + _LOOK_AGAIN_SECONDS
            if listeners := open_files.listeners(self._processes.members(), number):
                self._send(lambda: listeners, number)
                self._is_warned, self.warned_of = True, stop_at

    def terminate(self) -> None:
        self._send(self._processes.members, signal.SIGTERM)

    def kill(self, *, interrupting: bool) -> None:
        """What a task leaves running when it ends by itself is killed too, but that interrupts no save."""
        try:
            if interrupting and self._keeper:
                self._send(self._processes.members, signal.SIGKILL)
            self._note_disturbance()
        finally:
            self._processes.kill()

    def note_half_written(self) -> None:
        if self._launch.resumable:
            with suppress(OSError):  # without the note, none of the folder is trusted
                state_files.unlock_tree(self._folder.work)
                state_files.write(self._folder.half_written_file, self._keeper.half_written() if self._keeper else {})

    def _note_disturbance(self) -> None:
        with suppress(OSError):  # a disk that has gone read-only must not keep a task alive
            self._folder.undisturbed_file.unlink()

    def _send(self, members: Callable[[], list[psutil.Process]], number: int) -> None:
        if self._keeper is None:
            open_files.send(members(), number)
            return
        self._note_disturbance()
        with open_files.frozen(members) as held:
            self._keeper.suspect(open_files.open_files(held, number))
            open_files.send(held, number)
