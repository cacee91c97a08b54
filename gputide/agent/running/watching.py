"""Watching a task while it runs: its log, its snapshots, its progress, and its use of the disk and of a shared GPU."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from gputide.agent.environment import way_in
from gputide.agent.environment.disk_use import DiskUse
from gputide.agent.running.context import RunnerContext
from gputide.agent.running.progress import ProgressTracker
from gputide.agent.running.returning import Returner
from gputide.agent.running.transfers import Transfers
from gputide.agent.state.state_files import AttemptFolder
from gputide.core.http import Unreachable
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import Assignment, LiveCopyOrder

_POLL_SECONDS = 0.05
_LOG_INTERVAL_SECONDS = 0.25
_LOG_RETRY_SECONDS = 1
_MEASURE_INTERVAL_SECONDS = 1
# A shorter pause is not reported, since each change to a report makes work for the server.
_MIN_IDLE_SECONDS = 10


class TaskWatcher:
    def __init__(
        self,
        context: RunnerContext,
        folder: AttemptFolder,
        assignment: Assignment,
        transfers: Transfers,
        returner: Returner,
    ) -> None:
        self._context = context
        self._server = context.server
        self._folder = folder
        self._assignment = assignment
        self._transfers = transfers
        self._returner = returner
        self._live_copy_orders: Sequence[LiveCopyOrder] = ()
        self._has_news = threading.Event()
        self._disk_use = DiskUse(folder, context.policy.task_disk_mib)
        self._snapshot_thread: threading.Thread | None = None
        self.progress_tracker = ProgressTracker(folder, assignment.command)
        self.idle_since: float | None = None

    def uses_too_much_disk(self) -> bool:
        return self._context.disk_guard.is_culprit(self._folder) or self._disk_use.is_over_the_limit()

    def watch_while_running(self, abort_check: Callable[[], None]) -> None:
        """Return once the task has ended or is paused. `abort_check` is called meanwhile, and may raise."""
        self.progress_tracker.forget_pace()
        task_is_over = threading.Event()
        self._snapshot_thread = threading.Thread(target=self._send_files, args=[task_is_over], daemon=True)
        self._snapshot_thread.start()
        # The disk has a thread of its own, since sending the log may wait for a server that does not answer.
        threading.Thread(target=self._guard_disk, args=[task_is_over], daemon=True).start()
        try:
            self._follow_log_and_progress(abort_check)
        finally:
            task_is_over.set()
            self._has_news.set()

    def order_live_copies(self, orders: Sequence[LiveCopyOrder]) -> None:
        """Take the server's list of the copies that it waits for. Any thread may call this."""
        self._live_copy_orders = orders
        if orders:
            self._has_news.set()

    def wait_for_last_snapshot(self) -> None:
        if self._snapshot_thread:
            self._snapshot_thread.join()

    def _send_files(self, task_is_over: threading.Event) -> None:
        """Send snapshots and live copies, one after the other, since each is a change to what the server has."""
        interval_seconds = self._assignment.snapshot_seconds or MAX_RUN_SECONDS
        next_snapshot_at = time.monotonic() + interval_seconds
        sent_ids: set[str] = set()
        while True:
            self._has_news.wait(next_snapshot_at - time.monotonic())
            self._has_news.clear()
            if task_is_over.is_set():
                return
            for order in self._live_copy_orders:
                if order.id not in sent_ids and self._returner.send_live_copy(order):
                    sent_ids.add(order.id)
            if time.monotonic() >= next_snapshot_at:
                if self._assignment.resumable:
                    self._returner.send_snapshot()
                next_snapshot_at = time.monotonic() + interval_seconds

    def _guard_disk(self, task_is_over: threading.Event) -> None:
        self._context.disk_guard.watch(self._folder)
        while not task_is_over.wait(_POLL_SECONDS):
            with suppress(OSError):  # The next round tries again.
                if self.uses_too_much_disk():
                    self._folder.stop_early(kill_by=self._server.now(), grace_seconds=0, reason="disk")
        self._context.disk_guard.forget(self._folder)

    def _follow_log_and_progress(self, abort_check: Callable[[], None]) -> None:
        started_at = None
        next_log_at = 0.0
        next_measurement_at = 0.0
        while self._folder.is_running():
            abort_check()
            if started_at is None:
                started_at = self._folder.read_status().started_at
                if started_at:
                    self._context.report_soon()

            if time.monotonic() >= next_log_at:
                try:
                    self._transfers.send_log()
                    next_log_at = time.monotonic() + _LOG_INTERVAL_SECONDS
                except Unreachable:
                    next_log_at = time.monotonic() + _LOG_RETRY_SECONDS

            if started_at and time.monotonic() >= next_measurement_at:
                next_measurement_at = time.monotonic() + _MEASURE_INTERVAL_SECONDS
                now = self._server.now()
                self._stop_if_over_gpu_share(now)
                self._measure_progress(now, started_at)
                if self._assignment.is_interactive:
                    self._measure_idleness(now, started_at)
            time.sleep(_POLL_SECONDS)

        if started_at:
            now = self._server.now()
            self.progress_tracker.update(now, run_seconds=now - started_at)

    def _stop_if_over_gpu_share(self, now: float) -> None:
        share_mib = self._assignment.gpu_share_mib
        if share_mib and self._context.allocator.used_mib(self._assignment) > share_mib:
            self._folder.stop_early(kill_by=now, grace_seconds=0, reason="share")

    def _measure_progress(self, now: float, started_at: float) -> None:
        """Update the progress. The first progress, and the first estimate of the end, are reported at once."""
        before = self.progress_tracker.progress
        self.progress_tracker.update(now, run_seconds=now - started_at)
        after = self.progress_tracker.progress
        if after is None:
            return
        if before is None or (after.ends_at and not before.ends_at):
            self._context.report_soon()

    def _measure_idleness(self, now: float, started_at: float) -> None:
        # The SSH server is what notices activity. Ringing starts it if nobody has come in yet, or if it was killed.
        way_in.ring(self._folder)
        active_at = started_at
        with suppress(OSError):
            age_seconds = time.time() - (self._folder.box / "run" / way_in.ACTIVITY_FILE_NAME).lstat().st_mtime
            active_at = max(active_at, now - age_seconds)
        if now - active_at < _MIN_IDLE_SECONDS:
            if self.idle_since is not None:
                self._context.report_soon()
            self.idle_since = None
        elif self.idle_since is None:
            self.idle_since = active_at
