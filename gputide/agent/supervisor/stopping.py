"""Warning, terminating and killing a task, and recording which of its files that left half-written."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

import psutil

from gputide.agent.state import folders, state_files
from gputide.agent.state.state_files import AttemptFolder, Launch
from gputide.agent.supervisor import open_files, signalling
from gputide.agent.supervisor.processes import TaskProcesses

if TYPE_CHECKING:
    from gputide.agent.supervisor.checkpoints import CheckpointKeeper

_LISTENER_CHECK_SECONDS = 0.25


class Stopper:
    """Sends a task its signals. Create it before the task starts."""

    def __init__(self, folder: AttemptFolder, launch: Launch, processes: TaskProcesses) -> None:
        self._folder = folder
        self._launch = launch
        self._processes = processes
        self._keeper: CheckpointKeeper | None = None
        self._next_listener_check_at = 0.0
        self._is_warned = False
        self.last_warned_stop_at = -inf
        """The time of the last stop that the task was warned of. It may exit although that stop was then put off."""
        if launch.resumable and sys.platform == "linux":
            # This module needs inotify, which only Linux has.
            from gputide.agent.supervisor import checkpoints

            self._keeper = checkpoints.CheckpointKeeper(folder, processes.signal_targets)
            folder.undisturbed_file.touch()

    def start_keeping_checkpoints(self) -> None:
        """Start copying a resumable task's files aside. Call this once the task has started."""
        if self._keeper:
            self._keeper.start()

    def warn_if_due(self, now: float, stop_at: float) -> None:
        """Send the task's own warning signal once for each stop, so a task that gets more time is warned again.

        Nothing is sent until a process has a handler for the signal.
        """
        if not self._launch.signal:
            return
        if now < stop_at - self._launch.signal_lead_seconds:
            if self._is_warned:  # The stop has been put off since the warning.
                with suppress(OSError):
                    self._folder.undisturbed_file.touch()
            self._is_warned = False
            return
        if self._is_warned or now < self._next_listener_check_at:
            return

        signal_number = signal.Signals[f"SIG{self._launch.signal}"]
        self._next_listener_check_at = now + _LISTENER_CHECK_SECONDS
        if listeners := signalling.find_listeners(self._processes.signal_targets(), signal_number):
            self._send(lambda: listeners, signal_number)
            self._is_warned = True
            self.last_warned_stop_at = stop_at

    def terminate(self) -> None:
        self._send(self._processes.signal_targets, signal.SIGTERM)

    def kill(self, *, may_interrupt_a_save: bool) -> None:
        """Kill all that is left of the task. If it has ended by itself, killing its leftovers interrupts no save."""
        try:
            if may_interrupt_a_save and self._keeper:
                self._send(self._processes.signal_targets, signal.SIGKILL)
            self._mark_as_disturbed()
        finally:
            self._processes.kill()

    def record_half_written_files(self) -> None:
        """Tell the agent which files of a resumable task are half-written. Without this record it trusts none."""
        if not self._launch.resumable:
            return
        with suppress(OSError):
            folders.restore_permissions(self._folder.work)
            half_written = self._keeper.find_half_written() if self._keeper else {}
            state_files.write(self._folder.half_written_file, half_written)

    def _mark_as_disturbed(self) -> None:
        with suppress(OSError):  # A disk that has become read-only must not keep a task alive.
            self._folder.undisturbed_file.unlink()

    def _send(self, list_processes: Callable[[], list[psutil.Process]], signal_number: int) -> None:
        """Send a signal. For a resumable task, first record the files that are being written at that moment."""
        if self._keeper is None:
            signalling.send(list_processes(), signal_number)
            return
        self._mark_as_disturbed()
        with signalling.frozen(list_processes) as processes:
            self._keeper.record_open_at_signal(open_files.files_at_risk(processes, signal_number))
            signalling.send(processes, signal_number)
