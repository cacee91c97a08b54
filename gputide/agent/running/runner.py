"""One attempt on the host, from fetching its files to sending its results.

Each step goes by what is on disk, so an agent that restarts takes an attempt up wherever it had got to.
"""

import logging
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from gputide.agent.environment import probe_scripts, slurm_commands
from gputide.agent.environment.caches import DiskUse
from gputide.agent.environment.datasets import Datasets
from gputide.agent.environment.isolation import Provisions
from gputide.agent.environment.packages import Installer, SetupFailed
from gputide.agent.environment.spare_supervisor import Spare
from gputide.agent.gpus.allocation import Cards
from gputide.agent.gpus.cuda_test import CudaTest
from gputide.agent.running.progress import Gauge
from gputide.agent.running.server_api import Link
from gputide.agent.running.transfers import Transfers
from gputide.agent.state import state_files
from gputide.agent.state.owner_policy import Policy
from gputide.agent.state.state_files import AttemptFolder, Cut, HeldGrant, Status
from gputide.agent.supervisor import crashes
from gputide.core.errors import InputError
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, AttemptReport, GpuReport, Grant

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_LOG_EVERY_SECONDS = 0.25
_MEASURE_EVERY_SECONDS = 1
_RETRY_SECONDS, _LAST_RETRY_SECONDS = 1, 60
_CLOCK_TOLERANCE_SECONDS = 0.25
# What inputs can be blamed for, and any other host would meet too.
_BAD_INPUTS = (InputError, FileExistsError, IsADirectoryError, NotADirectoryError)


@dataclass(frozen=True)
class Tools:
    link: Link
    cards: Cards
    installer: Installer
    datasets: Datasets
    policy: Policy
    spare: Spare
    cuda_test: CudaTest
    report_soon: Callable[[], None]
    prefetches: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(2))


class Withdrawn(Exception):
    """The server no longer wants this attempt."""


class Runner(threading.Thread):
    def __init__(self, tools: Tools, folder: AttemptFolder, assignment: Assignment) -> None:
        super().__init__(daemon=True)
        self._tools, self._folder, self._assignment, self._token = tools, folder, assignment, assignment.token
        self._news, self._grant_lock = threading.Event(), threading.Lock()
        self._isolation, self._withdrawn = tools.installer.isolation, False
        # An assignment from disk has no secrets and may have moved, so nothing runs on it before the server repeats it.
        self._is_current = not folder.assignment_file.exists()
        self._supervisor: subprocess.Popen | None = None
        self._ready: subprocess.Popen | None = None
        self._transfers = Transfers(tools.link, folder, assignment, self._check, self._pause)
        self._disk_use = DiskUse(folder, tools.policy.task_disk_mib)
        self._gauge, self._setup_log = Gauge(folder), ""
        self._has_tested_cuda = False
        if self._is_current:
            folder.path.mkdir(parents=True, exist_ok=True)
            # Both are made now, since the disk may be full when they are needed.
            state_files.write(folder.cut_file, Cut(), durable=False)
            state_files.write(folder.status_file, Status(), durable=False)
            if assignment.grant:
                # The folder is made before a grant is asked for. With the folder lost, the task may have run already.
                self._end(lost=True)
            state_files.write(folder.assignment_file, replace(assignment, secrets={}), durable=False)
        if (held := folder.grant()) and folder.is_supervised():
            tools.cards.adopt(assignment, held.grant.gpu_uuids)

    # For the agent's main thread

    def update(self, assignment: Assignment) -> None:
        self._assignment, self._is_current = assignment, True
        self._news.set()
        if assignment.grant:
            try:
                self._hold(assignment.grant)
            except OSError:
                held = self._folder.grant()
                if held and assignment.grant.kill_by < held.grant.kill_by:
                    logger.exception("An earlier stop cannot be written, so task %s is killed.", assignment.task_id)
                    self._folder.abort()

    def withdraw(self) -> None:
        with self._grant_lock:
            self._withdrawn = True
        self._news.set()
        self._folder.abort()

    def give_way(self, notice_seconds: int) -> None:
        self._folder.give_notice(notice_seconds)

    def report(self) -> AttemptReport:
        held, status = self._folder.grant(), self._folder.status()
        return AttemptReport(
            self._token, held.grant.gpu_uuids if held else [], progress=self._gauge.progress, **asdict(status)
        )

    # The attempt's own thread

    def run(self) -> None:
        """The folder is deleted only once the server has the results, or has said that it does not want them."""
        while not self._withdrawn:
            try:
                if not self._folder.was_launched() and self._folder.status().ended_at is None:
                    self._begin()
                self._follow()
                self._transfers.deliver(self.report(), self._setup_log)
                logger.info("Task %s has ended.", self._assignment.task_id)
                break
            except (Withdrawn, Rejected):
                logger.info("Task %s is no longer this host's.", self._assignment.task_id)
                break
            except Exception:
                logger.exception("Task %s failed in the agent. Trying again.", self._assignment.task_id)
                time.sleep(_RETRY_SECONDS)
                self._pause(_LAST_RETRY_SECONDS)
        self._clear_up()

    def _begin(self) -> None:
        try:
            while not self._may_prepare():
                self._check()
                self._pause(_RETRY_SECONDS)
            self._have_a_supervisor_ready()
            with self._turn_to_fetch():
                provisions = self._prepare()
            if (gpus := self._await_grant()) is not None:
                logger.info("Starting task %s.", self._assignment.task_id)
                ready, self._ready = self._ready, None
                self._supervisor = self._isolation.start(self._folder, self._assignment, gpus, provisions, ready)
            else:
                self._end(lost=True)
        except (Withdrawn, Rejected):
            raise
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            state_files.remove_tree(self._folder.box)  # which also makes room on a full disk
            if isinstance(error, SetupFailed):
                self._setup_log = error.log
                self._end(error=str(error))
            elif isinstance(error, crashes.SupervisorCrashed):
                self._end_in_a_crash(error.output)
            else:
                self._end(lost=not isinstance(error, _BAD_INPUTS), error=f"Its folder could not be prepared: {cause}")
        finally:
            if self._ready:
                self._ready.communicate()
                self._ready = None

    def _may_prepare(self) -> bool:
        if self._must_wait_to_prepare() or not self._is_current:
            return False
        # Which build of PyTorch is installed depends on the cards.
        if self._assignment.install and not self._tools.cards.last_seen:
            return False
        return self._may_fetch_data()

    def _have_a_supervisor_ready(self) -> None:
        if self._ready is None and self._assignment.start - self._tools.link.now() <= _RETRY_SECONDS:
            self._ready = self._tools.spare.take(self._isolation, self._folder) or self._isolation.ready(self._folder)

    @contextmanager
    def _turn_to_fetch(self) -> Iterator[None]:
        """Only a few tasks fetch ahead at a time, so that one which is due gets the link."""
        has_turn = False
        while not has_turn and self._assignment.start > self._tools.link.now():
            self._check()
            has_turn = self._tools.prefetches.acquire(timeout=_LOG_EVERY_SECONDS)
        try:
            yield
        finally:
            if has_turn:
                self._tools.prefetches.release()

    def _prepare(self) -> Provisions:
        """From the beginning, since what an earlier agent fetched may not have survived a power failure."""
        folder = self._folder
        folder.end()
        folder.preparation().remove()
        state_files.remove_tree(folder.box)
        self._transfers.fetch_inputs()
        self._isolation.furnish(folder)
        if self._assignment.is_batch_script:
            slurm_commands.lay_out(folder.box / "bin")
        if data := self._tools.datasets.provide(folder, self._assignment.datasets, self._transfers.fetch, self._check):
            self._tools.report_soon()  # it may now start sooner
        gpus = self._tools.cards.last_seen
        provisions = self._tools.installer.provide(folder, self._assignment, gpus, data, self._check_preparation)
        if self._assignment.resumable and self._assignment.attempt > 1:
            # After the set-up, which so finds the same folder each time and overwrites nothing of the task's.
            self._transfers.fetch_saved()
            self._isolation.hand_over(folder.work)
        self._transfers.note_what_is_there()
        return provisions

    def _check_preparation(self) -> None:
        """A borrower's set-up is held to the owner's rules as their task is."""
        self._check()
        if self._must_wait_to_prepare():
            raise Withdrawn
        if self._disk_use.is_over_the_limit():
            raise SetupFailed("While it was being prepared, its files grew past what the host allows a task.")

    def _must_wait_to_prepare(self) -> bool:
        has_steps = self._assignment.install or bool(self._assignment.setup or self._assignment.hub_models)
        return has_steps and not self._tools.policy.is_open(self._tools.link.now())

    def _may_fetch_data(self) -> bool:
        assignment = self._assignment
        return self._tools.datasets.admit(self._folder, assignment.datasets, assignment.start - self._tools.link.now())

    def _await_grant(self) -> list[GpuReport] | None:
        """Return the task's GPUs once they are idle and granted, or None if a grant has come too late to use."""
        link, cards = self._tools.link, self._tools.cards
        while True:
            self._check()
            assignment = self._assignment
            if assignment.grant and link.now() > assignment.grant.start_by:
                return None
            self._have_a_supervisor_ready()
            if (early := assignment.start - link.now()) > 0:
                self._pause(min(early, _RETRY_SECONDS))
                continue
            if (
                self._tools.policy.admits(assignment, link.now())
                and (gpus := cards.take_if_idle(assignment)) is not None
            ):
                if self._test_cuda(gpus):
                    cards.release(self._token, used=True)
                    continue  # to look at the cards again, since one that has failed is now withheld
                try:
                    grant = link.grant(self._token, assignment.gpu_uuids)
                except (Unreachable, Rejected):
                    cards.release(self._token, used=False)
                else:
                    self._hold(grant)
                    self._folder.cut_short(self._tools.policy.open_until(link.now()), grant.grace_seconds)
                    return gpus if link.now() <= grant.start_by else None
            self._tools.report_soon()
            time.sleep(_LOG_EVERY_SECONDS)

    def _test_cuda(self, gpus: list[GpuReport]) -> bool:
        """Before a card's first task since the host booted, and inside that task's lent time. Say if it was run."""
        now = self._tools.link.now()
        lent_seconds = min(self._assignment.end, self._tools.policy.open_until(now)) - now
        untested = self._tools.cuda_test.untested(gpus)
        if self._has_tested_cuda or not untested or lent_seconds <= 0:
            return False
        self._has_tested_cuda = True
        seconds = min(lent_seconds, probe_scripts.MAX_SECONDS)
        self._tools.cuda_test.run_on_each(untested, self._folder.path, seconds, self._check_lent)
        return True

    def _check_lent(self) -> None:
        self._check()
        if not self._tools.policy.is_open(self._tools.link.now()):
            raise Withdrawn

    def _follow(self) -> None:
        """Send the log while the task runs, and have its start and its end reported at once."""
        over = threading.Event()
        snapshots = threading.Thread(target=self._take_snapshots, args=(over,), daemon=True)
        snapshots.start()
        try:
            self._watch()
        finally:
            over.set()
        self._isolation.end_strays(self._token)
        if self._folder.status().ended_at is None:
            if traceback := crashes.traceback_of(self._folder):
                self._end_in_a_crash(traceback)
            else:  # its supervisor was killed, or the host rebooted
                self._end(lost=True)
        self._tools.cards.release(self._token, used=True)
        self._tools.report_soon()
        self._tools.spare.keep()
        snapshots.join()  # or an older snapshot could arrive after the results

    def _take_snapshots(self, over: threading.Event) -> None:
        while (seconds := self._assignment.snapshot_seconds) and not over.wait(seconds):
            self._transfers.send_snapshot()

    def _watch(self) -> None:
        started_at, next_log, next_measure = None, 0.0, 0.0
        while self._folder.is_supervised():
            self._check()
            if started_at is None and (started_at := self._folder.status().started_at):
                self._tools.report_soon()
            if time.monotonic() >= next_log:
                try:
                    self._transfers.send_log()
                    next_log = time.monotonic() + _LOG_EVERY_SECONDS
                except Unreachable:
                    next_log = time.monotonic() + _RETRY_SECONDS
            if self._disk_use.is_over_the_limit():
                self._folder.cut_short(self._tools.link.now(), 0, "disk")
            if started_at and time.monotonic() >= next_measure:
                next_measure = time.monotonic() + _MEASURE_EVERY_SECONDS
                self._measure(started_at)
            time.sleep(_POLL_SECONDS)
        if started_at:
            self._gauge.look(now := self._tools.link.now(), now - started_at)

    def _measure(self, started_at: float) -> None:
        now, share_mib, before = self._tools.link.now(), self._assignment.gpu_share_mib, self._gauge.progress
        if share_mib and self._tools.cards.used_mib(self._assignment) > share_mib:
            self._folder.cut_short(now, 0, "share")
        self._gauge.look(now, now - started_at)
        # The first word of progress, and the first of its pace, do not wait for the next heartbeat.
        if (after := self._gauge.progress) and (before is None or (after.ends_at and not before.ends_at)):
            self._tools.report_soon()

    def _clear_up(self) -> None:
        self.withdraw()
        self._folder.end()
        if self._supervisor:
            self._supervisor.wait()
        self._isolation.end_strays(self._token)
        self._tools.cards.release(self._token, used=self._folder.was_launched())
        self._folder.remove()
        self._tools.report_soon()
        self._tools.installer.caches.trim()

    def _hold(self, grant: Grant) -> None:
        """Pass a grant on to the supervisor, if it is newer or this host's idea of the time has changed."""
        with self._grant_lock:
            held, booted_at = self._folder.grant(), self._tools.link.booted_at
            if self._withdrawn or (held and held.grant.number > grant.number):
                return
            if not held or held.grant != grant or abs(held.booted_at - booted_at) > _CLOCK_TOLERANCE_SECONDS:
                state_files.write(self._folder.grant_file, HeldGrant(grant, booted_at))

    def _end(self, *, lost: bool = False, error: str = "", crash: str = "") -> None:
        ended_at = self._tools.link.now()
        status = replace(self._folder.status(), ended_at=ended_at, lost=lost, error=error[:500], crash=crash)
        state_files.write(self._folder.status_file, status)

    def _end_in_a_crash(self, output: str) -> None:
        crash = crashes.for_the_owner(output, self._assignment.secrets.values())
        logger.error("The supervisor of task %s crashed:\n%s", self._assignment.task_id, crash)
        self._end(lost=True, error="The host's supervisor for it crashed.", crash=crash)

    def _pause(self, seconds: float) -> None:
        if self._news.wait(seconds):
            self._news.clear()

    def _check(self) -> None:
        if self._withdrawn:
            raise Withdrawn
