"""Carrying out one attempt at a task, from fetching its files to sending its results.

Each step goes by what is on disk, so an agent that restarts continues an attempt from wherever it had got to.
"""

import logging
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import asdict, replace

from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.agent.running.attempt_orders import AttemptOrders
from gputide.agent.running.box_filler import BoxFiller, Withdrawn
from gputide.agent.running.context import RunnerContext
from gputide.agent.running.fetching import Fetcher
from gputide.agent.running.granting import Granter
from gputide.agent.running.patience import Patience
from gputide.agent.running.returning import Returner
from gputide.agent.running.transfers import Transfers
from gputide.agent.running.watching import TaskWatcher
from gputide.agent.state import folders, state_files
from gputide.agent.state.state_files import AttemptFolder, Status
from gputide.agent.supervisor import crashes, leftovers
from gputide.agent.supervisor.watchdog import Watchdog
from gputide.core.errors import InputError
from gputide.core.http import Rejected
from gputide.core.protocol import Assignment, AttemptReport, GpuReport

logger = logging.getLogger(__name__)

_WATCHDOG_SECONDS = 0.5
_BUSY_RETRY_SECONDS = 0.25
_RETRY_SECONDS = 1
_ERROR_RETRY_SECONDS = 60
_DELIVER_AGAIN_SECONDS = 15
_SUPERVISOR_LEAD_SECONDS = 1
_MAX_ERROR_CHARACTERS = 500
# The task's inputs are to blame for these errors, so any other host would meet them too.
_BAD_INPUT_ERRORS = (InputError, FileExistsError, IsADirectoryError, NotADirectoryError)


class TaskRunner(threading.Thread):
    def __init__(self, context: RunnerContext, folder: AttemptFolder, assignment: Assignment) -> None:
        super().__init__(daemon=True)
        self._context = context
        self._server = context.server
        self._isolation = context.preparer.isolation
        self._folder = folder
        self._token = assignment.token
        # An assignment from disk has no secrets and may have been moved, so nothing starts until the server repeats it.
        is_new = not folder.assignment_file.exists()
        self._orders = AttemptOrders(assignment, is_current=is_new)
        self._granter = Granter(context, folder, self._orders)
        self._supervisor: subprocess.Popen | None = None
        self._loaded_supervisor: subprocess.Popen | None = None
        """A supervisor that is waiting for this task to start."""
        patience = Patience(abort_check=self._orders.raise_if_withdrawn, pause=self._orders.wait_for_news)
        returner = Returner(context, folder, assignment, patience)
        self._transfers = Transfers(context.server, folder, assignment, returner, patience)
        self._watcher = TaskWatcher(context, folder, assignment, self._transfers, returner)
        fetcher = Fetcher(context, folder, assignment, patience)
        self._box_filler = BoxFiller(context, folder, fetcher, returner, self._watcher, self._orders.raise_if_withdrawn)
        self._setup_log = ""

        if is_new:
            folder.create()
            if assignment.grant:
                # A grant is only requested once the folder exists. So the folder was lost, and the task may have run.
                self._record_end(lost=True)
            state_files.write(folder.assignment_file, replace(assignment, secrets={}), durable=False)
        stored = folder.read_grant()
        # Processes may be left even if the supervisor is gone. The GPUs stay taken until they have been killed.
        if stored and folder.was_launched() and not folder.has_ended():
            context.allocator.adopt(assignment, stored.grant.gpu_uuids)

    @property
    def _assignment(self) -> Assignment:
        return self._orders.assignment

    # The agent's main thread calls these methods.

    def update(self, assignment: Assignment) -> None:
        """Take the server's latest version of the assignment, and pass its grant on to the supervisor."""
        self._orders.update(assignment)
        self._watcher.order_live_copies(assignment.live_copies)
        if assignment.grant is None:
            return
        try:
            self._granter.store(assignment.grant)
        except OSError:
            stored = self._folder.read_grant()
            if stored and assignment.grant.kill_by < stored.grant.kill_by:
                logger.exception("An earlier stop cannot be written, so task %s is killed.", assignment.task_id)
                self._folder.abort()

    def withdraw(self) -> None:
        with self._granter.lock:
            self._orders.withdraw()
        self._folder.abort()

    def keep_paused(self, orders_version: int) -> None:
        """The task has no next piece at present, but is still wanted if it is paused."""
        self._orders.is_current = False
        stored = self._folder.read_grant()
        are_orders_outdated = stored is not None and stored.grant.number > orders_version
        if not self._folder.has_ended() and not are_orders_outdated:
            # The server's database was restored from a backup, and knows nothing of the piece that is running.
            self.withdraw()

    def yield_to_owner(self, notice_seconds: int) -> None:
        # A pause must leave the card empty, which it cannot be with the owner's process on it.
        self._folder.give_notice(notice_seconds, allows_pause=False)

    def report(self) -> AttemptReport:
        stored = self._folder.read_grant()
        status = self._folder.read_status()
        gpu_uuids = stored.grant.gpu_uuids if stored else []
        progress = self._watcher.progress_tracker.progress
        return AttemptReport(
            self._token, gpu_uuids, progress=progress, idle_since=self._watcher.idle_since, **asdict(status)
        )

    # The rest runs in the attempt's own thread.

    def run(self) -> None:
        """Start the task, follow it and deliver its results.

        The folder is deleted only once the server has the results, or has said that it does not want them.
        """
        threading.Thread(target=self._watch_supervisors, daemon=True).start()
        while not self._orders.is_withdrawn:
            try:
                if not self._folder.was_launched() and not self._folder.has_ended():
                    self._start_task()
                self._follow_to_the_end()
                if self._folder.is_paused():
                    self._keep_paused_until_next_piece()
                    continue
                self._transfers.deliver(self.report(), self._setup_log)
                logger.info("Task %s has ended.", self._assignment.task_id)
                break
            except (Withdrawn, Rejected):
                logger.info("Task %s is no longer this host's.", self._assignment.task_id)
                break
            except Exception:
                if not self._folder.assignment_file.exists():
                    logger.warning("The folder of task %s has been deleted.", self._assignment.task_id)
                    break
                logger.exception("Task %s failed in the agent. Trying again.", self._assignment.task_id)
                time.sleep(_RETRY_SECONDS)
                self._orders.wait_for_news(_ERROR_RETRY_SECONDS)
        self._clean_up()

    def _start_task(self) -> None:
        """Prepare the task, get its grant and launch it. If that fails, the attempt is recorded as ended."""
        was_disk_short = False
        try:
            while not (self._orders.is_current and self._box_filler.may_begin(self._assignment)):
                self._orders.raise_if_withdrawn()
                self._orders.wait_for_news(_RETRY_SECONDS)
            self._load_supervisor_if_due()
            with self._turn_to_fetch():
                was_disk_short = self._context.disk_guard.is_short()
                provisions = self._prepare()
            gpus = self._wait_for_grant()
            if gpus is None:
                self._record_end(lost=True)
            else:
                self._launch(gpus, provisions)
        except (Withdrawn, Rejected):
            raise
        except Exception as error:
            if isinstance(error, SetupFailed) and self._box_filler.is_victim_of_full_disk(was_disk_short):
                error = OSError("the host's disk is full")
            self._context.disk_guard.forget(self._folder)
            folders.remove_tree(self._folder.box)  # This also makes room for the status on a full disk.
            self._record_failed_start(error)
        finally:
            if self._loaded_supervisor:
                self._loaded_supervisor.communicate()  # Closing its input makes it exit.
                self._loaded_supervisor = None

    def _load_supervisor_if_due(self) -> None:
        if self._loaded_supervisor is not None:
            return
        if self._assignment.start - self._server.now() <= _SUPERVISOR_LEAD_SECONDS:
            spare = self._context.spare_supervisor.take(self._isolation, self._folder)
            self._loaded_supervisor = spare or self._isolation.load_supervisor(self._folder)

    @contextmanager
    def _turn_to_fetch(self) -> Iterator[None]:
        """Wait for a slot or for the task's start. Few tasks fetch ahead at once, so a due one gets the bandwidth."""
        has_slot = False
        while not has_slot and self._assignment.start > self._server.now():
            self._orders.raise_if_withdrawn()
            has_slot = self._context.prefetch_slots.acquire(timeout=_BUSY_RETRY_SECONDS)
        try:
            yield
        finally:
            if has_slot:
                self._context.prefetch_slots.release()

    def _prepare(self) -> Provisions:
        """End any preparation that an earlier agent has left, and begin again."""
        self._folder.end()
        if self._folder.preparation().was_launched():
            self._kill_leftovers()
        return self._box_filler.fill(self._assignment)

    def _wait_for_grant(self) -> list[GpuReport] | None:
        """Return the task's GPUs once they are idle and granted, or None if a grant has come too late to use."""
        while True:
            self._load_supervisor_if_due()
            if granted := self._granter.try_for_grant():
                return granted.gpus

    def _keep_paused_until_next_piece(self) -> None:
        """Tell the server of the pause, and hand the task's next grant to its supervisor."""
        logger.info("Task %s is paused.", self._assignment.task_id)
        paused_attempt = self._folder.read_status().attempt
        self._deliver_pause()
        delivered_at = time.monotonic()
        while self._folder.is_paused():
            self._orders.raise_if_withdrawn()
            if not self._orders.is_current:
                self._orders.wait_for_news(_RETRY_SECONDS)
                continue
            if self._assignment.attempt <= paused_attempt:
                # A server that goes on listing the last piece may have been restored from a backup.
                if time.monotonic() > delivered_at + _DELIVER_AGAIN_SECONDS and self._assignment.grant:
                    self._deliver_pause()
                    delivered_at = time.monotonic()
                self._orders.wait_for_news(_RETRY_SECONDS)
                continue
            self._folder.forget_early_stop()
            if granted := self._granter.try_for_grant():
                # The supervisor waits for this. If the grant has come too late, it leaves the task paused.
                self._granter.store(granted.grant)
                state_files.write(self._folder.status_file, Status(attempt=granted.grant.attempt), durable=False)
                return

    def _deliver_pause(self) -> None:
        with suppress(Rejected):  # It has heard already, or no longer wants the task. The next orders say which.
            self._transfers.deliver_pause(self.report())

    def _launch(self, gpus: list[GpuReport], provisions: Provisions) -> None:
        logger.info("Starting task %s.", self._assignment.task_id)
        supervisor = self._loaded_supervisor
        self._loaded_supervisor = None
        self._supervisor = self._isolation.start(self._folder, self._assignment, gpus, provisions, supervisor)

    def _follow_to_the_end(self) -> None:
        """Watch the task while it runs, and have its end reported as soon as it has left its GPUs."""
        self._watcher.watch_while_running(abort_check=self._orders.raise_if_withdrawn)
        if not self._folder.is_paused():
            self._kill_leftovers()
            self._record_end_if_supervisor_has_not()
        self._context.allocator.release(self._token, was_used=True)
        self._context.report_soon()
        self._context.spare_supervisor.keep_loaded()
        self._watcher.wait_for_last_snapshot()  # Otherwise an older snapshot could arrive after the results.

    def _record_end_if_supervisor_has_not(self) -> None:
        status = self._folder.read_status()
        if status.paused_mib is not None:  # The host rebooted while the task was paused.
            state_files.write(self._folder.status_file, replace(status, paused_mib=None, lost=True))
        elif status.ended_at is None:
            supervisor_output = crashes.read_supervisor_output(self._folder)
            if crashes.shows_a_crash(supervisor_output):
                self._record_crash(supervisor_output)
            else:  # The supervisor was killed, or the host rebooted.
                self._record_end(lost=True)

    def _watch_supervisors(self) -> None:
        """Run the watchdogs for as long as the attempt's own thread lives, whatever that thread is waiting for."""
        watchdogs = [Watchdog(self._folder), Watchdog(self._folder.preparation())]
        while self.is_alive():
            for watchdog in watchdogs:
                with suppress(OSError):
                    watchdog.check()
            self.join(_WATCHDOG_SECONDS)

    def _kill_leftovers(self) -> None:
        if not leftovers.was_launched_from_another_folder(self._folder):
            self._isolation.kill_leftovers(self._folder, self._token)

    def _clean_up(self) -> None:
        self.withdraw()
        self._folder.end()
        if self._supervisor:
            self._supervisor.wait()
        self._kill_leftovers()
        self._context.disk_guard.forget(self._folder)
        self._context.allocator.release(self._token, was_used=self._folder.was_launched())
        self._folder.remove()
        self._context.report_soon()
        with suppress(FileNotFoundError):  # The state folder has been deleted.
            self._context.contents.forget_unused([self._assignment.cache_id])
            self._context.preparer.caches.trim()

    def _record_failed_start(self, error: Exception) -> None:
        if isinstance(error, SetupFailed):
            self._setup_log = error.log
            self._record_end(error=str(error))
        elif isinstance(error, crashes.SupervisorCrashed):
            self._record_crash(error.output)
        else:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            is_hosts_fault = not isinstance(error, _BAD_INPUT_ERRORS)
            self._record_end(lost=is_hosts_fault, error=f"Its folder could not be prepared: {cause}")

    def _record_crash(self, supervisor_output: str) -> None:
        crash = crashes.excerpt_for_owner(supervisor_output, self._assignment.secrets.values())
        logger.error("The supervisor of task %s crashed:\n%s", self._assignment.task_id, crash)
        self._record_end(lost=True, error="The host's supervisor for it crashed.", crash=crash)

    def _record_end(self, *, lost: bool = False, error: str = "", crash: str = "") -> None:
        """Write the attempt's end, for a case in which no supervisor does."""
        ended_at = self._server.now()
        status = replace(
            self._folder.read_status(), ended_at=ended_at, lost=lost, error=error[:_MAX_ERROR_CHARACTERS], crash=crash
        )
        state_files.write(self._folder.status_file, status)
