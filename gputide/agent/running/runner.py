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

from gputide.agent.environment import probe_scripts
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.agent.running.box_filler import BoxFiller, Withdrawn
from gputide.agent.running.context import RunnerContext
from gputide.agent.running.fetching import Fetcher
from gputide.agent.running.patience import Patience
from gputide.agent.running.returning import Returner
from gputide.agent.running.transfers import Transfers
from gputide.agent.running.watching import TaskWatcher
from gputide.agent.state import folders, state_files
from gputide.agent.state.state_files import AttemptFolder, StoredGrant
from gputide.agent.supervisor import crashes, leftovers
from gputide.agent.supervisor.watchdog import Watchdog
from gputide.core.errors import InputError
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, AttemptReport, GpuReport, Grant

logger = logging.getLogger(__name__)

_WATCHDOG_SECONDS = 0.5
_BUSY_RETRY_SECONDS = 0.25
_RETRY_SECONDS = 1
_ERROR_RETRY_SECONDS = 60
_SUPERVISOR_LEAD_SECONDS = 1
_CLOCK_TOLERANCE_SECONDS = 0.25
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
        self._assignment = assignment
        self._token = assignment.token
        self._new_orders = threading.Event()
        self._grant_lock = threading.Lock()
        self._is_withdrawn = False
        self._supervisor: subprocess.Popen | None = None
        self._loaded_supervisor: subprocess.Popen | None = None
        """A supervisor that is waiting for this task to start."""
        patience = Patience(abort_check=self._raise_if_withdrawn, pause=self._wait_for_orders)
        returner = Returner(context, folder, assignment, patience)
        self._transfers = Transfers(context.server, folder, assignment, returner, patience)
        self._watcher = TaskWatcher(context, folder, assignment, self._transfers, returner)
        fetcher = Fetcher(context, folder, assignment, patience)
        self._box_filler = BoxFiller(context, folder, fetcher, returner, self._watcher, self._raise_if_withdrawn)
        self._setup_log = ""
        self._has_tested_cuda = False

        # An assignment from disk has no secrets and may have been moved, so nothing starts until the server repeats it.
        is_new = not folder.assignment_file.exists()
        self._is_confirmed = is_new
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

    # The agent's main thread calls these methods.

    def update(self, assignment: Assignment) -> None:
        """Take the server's latest version of the assignment, and pass its grant on to the supervisor."""
        self._assignment = assignment
        self._is_confirmed = True
        self._new_orders.set()
        self._watcher.order_live_copies(assignment.live_copies)
        if assignment.grant is None:
            return
        try:
            self._store_grant(assignment.grant)
        except OSError:
            stored = self._folder.read_grant()
            if stored and assignment.grant.kill_by < stored.grant.kill_by:
                logger.exception("An earlier stop cannot be written, so task %s is killed.", assignment.task_id)
                self._folder.abort()

    def withdraw(self) -> None:
        with self._grant_lock:
            self._is_withdrawn = True
        self._new_orders.set()
        self._folder.abort()

    def yield_to_owner(self, notice_seconds: int) -> None:
        self._folder.give_notice(notice_seconds)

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
        while not self._is_withdrawn:
            try:
                if not self._folder.was_launched() and not self._folder.has_ended():
                    self._start_task()
                self._follow_to_the_end()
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
                self._wait_for_orders(_ERROR_RETRY_SECONDS)
        self._clean_up()

    def _start_task(self) -> None:
        """Prepare the task, get its grant and launch it. If that fails, the attempt is recorded as ended."""
        was_disk_short = False
        try:
            while not (self._is_confirmed and self._box_filler.may_begin(self._assignment)):
                self._raise_if_withdrawn()
                self._wait_for_orders(_RETRY_SECONDS)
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
            self._raise_if_withdrawn()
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
            self._raise_if_withdrawn()
            assignment = self._assignment
            if assignment.grant and self._server.now() > assignment.grant.start_by:
                return None
            self._load_supervisor_if_due()
            seconds_to_start = assignment.start - self._server.now()
            if seconds_to_start > 0:
                self._wait_for_orders(min(seconds_to_start, _RETRY_SECONDS))
                continue

            gpus = self._assign_gpus(assignment)
            if gpus is not None:
                was_tested = self._test_cuda_if_needed(gpus)
                if was_tested:
                    # Read the GPUs again, since one that has failed the test is now withheld.
                    self._context.allocator.release(self._token, was_used=True)
                    continue
                if grant := self._request_grant(assignment):
                    return gpus if self._server.now() <= grant.start_by else None
            self._context.report_soon()
            time.sleep(_BUSY_RETRY_SECONDS)

    def _assign_gpus(self, assignment: Assignment) -> list[GpuReport] | None:
        if not self._context.policy.allows_start(assignment, self._server.now()):
            return None
        return self._context.allocator.assign_if_idle(assignment)

    def _test_cuda_if_needed(self, gpus: list[GpuReport]) -> bool:
        """Test a GPU before its first task since the host booted, inside that task's lent time. Return if it did."""
        now = self._server.now()
        lent_seconds = min(self._assignment.end, self._context.policy.open_until(now)) - now
        untested = self._context.cuda_test.select_untested(gpus)
        if self._has_tested_cuda or not untested or lent_seconds <= 0:
            return False
        self._has_tested_cuda = True
        seconds = min(lent_seconds, probe_scripts.MAX_SECONDS)
        self._context.cuda_test.run_on_each(untested, self._folder.path, seconds, self._raise_if_not_lent)
        return True

    def _raise_if_not_lent(self) -> None:
        self._raise_if_withdrawn()
        if not self._context.policy.is_open(self._server.now()):
            raise Withdrawn

    def _request_grant(self, assignment: Assignment) -> Grant | None:
        """Ask the server for a grant and store it. If there is none, release the GPUs and return None."""
        try:
            grant = self._server.request_grant(self._token, assignment.gpu_uuids)
        except (Unreachable, Rejected):
            self._context.allocator.release(self._token, was_used=False)
            return None
        self._store_grant(grant)
        # The owner's rules are read after the grant is stored. `owner_policy.take_back` relies on that order.
        open_until = self._context.policy.open_until(self._server.now())
        self._folder.stop_early(kill_by=open_until, grace_seconds=grant.grace_seconds)
        return grant

    def _store_grant(self, grant: Grant) -> None:
        """Write a grant for the supervisor, if its terms or this host's idea of the server's time have changed."""
        with self._grant_lock:
            stored = self._folder.read_grant()
            booted_at = self._server.booted_at
            if self._is_withdrawn:
                return
            if stored:
                is_outdated = grant.number < stored.grant.number
                has_same_terms = replace(grant, number=stored.grant.number) == stored.grant
                is_same_clock = abs(stored.booted_at - booted_at) <= _CLOCK_TOLERANCE_SECONDS
                if is_outdated or (has_same_terms and is_same_clock):
                    return
            state_files.write(self._folder.grant_file, StoredGrant(grant, booted_at))

    def _launch(self, gpus: list[GpuReport], provisions: Provisions) -> None:
        logger.info("Starting task %s.", self._assignment.task_id)
        supervisor = self._loaded_supervisor
        self._loaded_supervisor = None
        self._supervisor = self._isolation.start(self._folder, self._assignment, gpus, provisions, supervisor)

    def _follow_to_the_end(self) -> None:
        """Watch the task while it runs, and have its end reported as soon as nothing is left of it."""
        self._watcher.watch_while_supervised(abort_check=self._raise_if_withdrawn)
        self._kill_leftovers()
        if not self._folder.has_ended():
            supervisor_output = crashes.read_supervisor_output(self._folder)
            if crashes.shows_a_crash(supervisor_output):
                self._record_crash(supervisor_output)
            else:  # The supervisor was killed, or the host rebooted.
                self._record_end(lost=True)
        self._context.allocator.release(self._token, was_used=True)
        self._context.report_soon()
        self._context.spare_supervisor.keep_loaded()
        self._watcher.wait_for_last_snapshot()  # Otherwise an older snapshot could arrive after the results.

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

    def _wait_for_orders(self, timeout_seconds: float) -> None:
        if self._new_orders.wait(timeout_seconds):
            self._new_orders.clear()

    def _raise_if_withdrawn(self) -> None:
        if self._is_withdrawn:
            raise Withdrawn
