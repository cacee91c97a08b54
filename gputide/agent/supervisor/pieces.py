"""Watching a started task until it exits or is stopped. A task that is paused on the way runs in several pieces."""

import threading
import time
from contextlib import suppress

from gputide.agent.state import cgroups, state_files
from gputide.agent.state.state_files import AttemptFolder, Launch, Status
from gputide.agent.supervisor import signalling
from gputide.agent.supervisor.deadline import Deadline
from gputide.agent.supervisor.gpu_checkpoint import PauseFailed
from gputide.agent.supervisor.pausing import NoRoom, Pauser
from gputide.agent.supervisor.processes import TaskProcesses
from gputide.agent.supervisor.stopping import Stopper

_TICK_SECONDS = 0.05


class Pieces:
    def __init__(
        self,
        folder: AttemptFolder,
        launch: Launch,
        processes: TaskProcesses,
        stopper: Stopper,
        deadline: Deadline,
        shutdown: threading.Event,
    ) -> None:
        self._folder = folder
        self._launch = launch
        self._processes = processes
        self._stopper = stopper
        self._deadline = deadline
        self._shutdown = shutdown
        self._pauser = Pauser(folder, launch, launch.pausing, deadline, shutdown) if launch.pausing else None
        self._refused_stop_at: float | None = None
        """The stop before which the task was not paused. If that stop is put off, a pause is considered again."""
        self.attempt = deadline.grant.attempt
        self._earlier_run_seconds = 0.0
        self.started_at: float | None = None
        """When the present piece began. It is None from the moment that a grant is taken up until the task runs."""
        self.pause_failure: PauseFailed | None = None
        self.is_lost = False
        """The task was ended while it was paused, or could not be restored."""

    def run_seconds(self, *, until: float) -> float:
        """Return how long all pieces together have run."""
        return self._earlier_run_seconds + until - (self.started_at or until)

    def record_start(self) -> None:
        self.started_at = self._deadline.now()
        self._deadline.started_at = self.started_at
        with suppress(OSError):
            status = Status(started_at=self.started_at, attempt=self.attempt)
            state_files.write(self._folder.status_file, status, durable=False)

    def run_to_the_end(self) -> bool:
        """Return True if the task was stopped, or False if it has exited by itself. The caller kills what is left."""
        deadline = self._deadline
        while True:
            self._processes.reap()
            if self._processes.exit_code is not None:
                return False
            deadline.refresh()
            if deadline.is_aborted() or self._shutdown.is_set():
                break
            if self._pauser and deadline.is_pause_due() and deadline.stop_at() != self._refused_stop_at:
                goes_on = self._pause_and_go_on(self._pauser)
                if not goes_on:
                    return True
                continue
            if deadline.has_passed():
                break
            self._stopper.warn_if_due(deadline.now(), deadline.stop_at())
            seconds_left = deadline.stop_at() - deadline.now()
            time.sleep(max(0, min(_TICK_SECONDS, seconds_left)))
        self._terminate_and_wait_for_grace(stopped_at=min(deadline.now(), deadline.stop_at()))
        return True

    def _pause_and_go_on(self, pauser: Pauser) -> bool:
        """Return False if the task has been stopped, or has been lost while it was paused."""
        if self._launch.resumable and signalling.may_save_on_sigterm(self._processes.signal_targets()):
            self._refused_stop_at = self._deadline.stop_at()
            return True
        try:
            pauser.pause()
        except NoRoom as error:
            self.pause_failure = error
            self._refused_stop_at = self._deadline.stop_at()
            return True
        except PauseFailed as error:
            if self._has_finished_meanwhile():
                return True
            self.pause_failure = error
            self._terminate_and_wait_for_grace(stopped_at=self._deadline.now())
            return False
        if self._has_finished_meanwhile():
            return True
        self.pause_failure = None
        self._earlier_run_seconds = self.run_seconds(until=self._deadline.now())
        self.is_lost = not self._wait_and_resume(pauser)
        return not self.is_lost

    def _has_finished_meanwhile(self) -> bool:
        """Only success counts as the task's own exit. Any other may have been caused by the pause."""
        time.sleep(_TICK_SECONDS)  # The sandbox exits a moment after its command.
        self._processes.reap()
        return self._processes.exit_code == 0

    def _wait_and_resume(self, pauser: Pauser) -> bool:
        """Return whether the task goes on. A grant under which it cannot be restored safely leaves it paused."""
        deadline = self._deadline
        try:
            self._record_pause(pauser)
            while pauser.wait_for_next_piece(self.attempt):
                deadline.begin_next_piece()
                self.started_at = None
                self.attempt = self._folder.read_status().attempt
                if self._has_time_to_resume() and pauser.is_card_ready():
                    pauser.resume()
                    self.record_start()
                    return True
                self._record_pause(pauser)
        except PauseFailed as error:
            self.pause_failure = error
        return False

    def _has_time_to_resume(self) -> bool:
        deadline = self._deadline
        if deadline.now() > deadline.grant.start_by or deadline.has_passed():
            return False
        return not deadline.is_pause_due()

    def _record_pause(self, pauser: Pauser) -> None:
        status = Status(
            started_at=self.started_at,
            ended_at=self._deadline.now(),
            stopped=True,
            cut_for=self._deadline.early_stop_reason(),
            peak_memory_mib=cgroups.peak_memory_mib(self._launch.cgroups),
            attempt=self.attempt,
            paused_mib=pauser.held_mib,
        )
        try:
            state_files.write(self._folder.status_file, status, durable=False)
        except OSError as error:
            raise PauseFailed(f"The host could not record the pause: {error.strerror}.") from None

    def _terminate_and_wait_for_grace(self, *, stopped_at: float) -> None:
        """Send SIGTERM, and return once the task is gone or its grace is over.

        The grace is for every process, since a shell dies at once while the program that it started is still saving.
        """
        deadline = self._deadline
        self._stopper.terminate()
        while self._processes.are_alive() and not deadline.is_aborted():
            seconds_left = deadline.kill_at(stopped_at) - deadline.now()
            if seconds_left <= 0:
                return
            time.sleep(min(_TICK_SECONDS, seconds_left))
            deadline.refresh()
