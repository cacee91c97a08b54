"""Carrying out one hold on the host. Nothing is launched: the GPUs are kept for an account, and watched.

A hold has no supervisor. If the agent is down at the hold's end, the hold ends when the agent is back.
"""

import logging
import threading
import time
from contextlib import suppress

import psutil
from msgspec.structs import asdict, replace

from gputide.agent.running.context import RunnerContext
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder, Status, StoredGrant
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, AttemptReport, Finish, Hold

logger = logging.getLogger(__name__)

_TICK_SECONDS = 1
_BUSY_RETRY_SECONDS = 0.25
_GRACE_SECONDS = 10
_WAIT_FOR_ORDERS_SECONDS = 30
_BACK_TO_BACK_SECONDS = 60
_EARLY_LOGIN_SECONDS = 3600


class HoldRunner(threading.Thread):
    def __init__(self, context: RunnerContext, folder: AttemptFolder, assignment: Assignment) -> None:
        super().__init__(daemon=True)
        self._context = context
        self._folder = folder
        self._assignment = assignment
        self._new_orders = threading.Event()
        self._is_withdrawn = False
        self._created_at = time.monotonic()
        # A hold that was read from disk may have been extended since, and the host's clock may be wrong until the
        # server has answered. So such a hold is not confirmed until the server lists it again.
        is_new = not folder.assignment_file.exists()
        self._is_confirmed = is_new
        if is_new:
            folder.create()
            state_files.write(folder.assignment_file, assignment, durable=False)
        stored = folder.read_grant()
        if stored and folder.read_status().started_at and not folder.has_ended():
            context.allocator.adopt(assignment, stored.grant.gpu_uuids)

    # The agent's main thread calls these methods.

    def update(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._is_confirmed = True
        self._new_orders.set()

    def withdraw(self) -> None:
        self._is_withdrawn = True
        self._new_orders.set()

    def yield_to_owner(self, notice_seconds: int) -> None:
        """Do nothing. Where people log in, a foreign process need not be the owner's, so it is only reported."""

    def report(self) -> AttemptReport:
        stored = self._folder.read_grant()
        gpu_uuids = stored.grant.gpu_uuids if stored else []
        return AttemptReport(self._assignment.token, gpu_uuids, **asdict(self._folder.read_status()))

    # The rest runs in the hold's own thread.

    def run(self) -> None:
        while not self._is_withdrawn:
            self._new_orders.clear()
            wait_seconds = 0.0
            try:
                status = self._folder.read_status()
                if status.ended_at is not None:
                    self._context.server.finish(self._assignment.token, Finish(self.report()))
                    break
                if status.started_at is None:
                    wait_seconds = self._try_to_begin()
                else:
                    wait_seconds = self._end_if_due(status.started_at)
            except (Unreachable, Rejected, OSError) as error:
                logger.debug("Hold %s: %s", self._assignment.task_id, error)
                self._context.report_soon()  # The next orders say whether the hold is still wanted.
                time.sleep(_TICK_SECONDS)
            self._new_orders.wait(min(wait_seconds, _TICK_SECONDS))
        self._context.allocator.release(self._assignment.token, was_used=False)
        self._folder.remove()
        self._context.report_soon()

    def _try_to_begin(self) -> float:
        """Begin the hold if it is due and its GPUs are free. Return how many seconds to wait for the next step."""
        assignment = self._assignment
        server = self._context.server
        policy = self._context.policy
        if not self._is_confirmed:
            return _TICK_SECONDS
        seconds_to_start = assignment.start - server.now()
        if seconds_to_start > 0:
            return seconds_to_start
        if not policy.allows_start(assignment, server.now()):
            return _BUSY_RETRY_SECONDS
        if not self._context.allocator.assign_if_idle(assignment):
            return _BUSY_RETRY_SECONDS

        try:
            grant = server.request_grant(assignment.token, assignment.gpu_uuids)
            state_files.write(self._folder.assignment_file, assignment, durable=False)
            state_files.write(self._folder.grant_file, StoredGrant(grant, server.booted_at))
            self._folder.stop_early(kill_by=policy.open_until(server.now()), grace_seconds=0)
            state_files.write(self._folder.status_file, Status(started_at=server.now()))
        except BaseException:
            self._context.allocator.release(assignment.token, was_used=False)
            raise
        logger.info("Hold %s has begun.", assignment.task_id)
        self._context.report_soon()
        return 0

    def _end_if_due(self, started_at: float) -> float:
        """End the hold if its time is up or its holder has not come. Return how many seconds to wait otherwise."""
        hold = self._assignment.hold
        assert hold
        stored = self._store_newest_grant()
        if not self._is_confirmed and time.monotonic() < self._created_at + _WAIT_FOR_ORDERS_SECONDS:
            return _TICK_SECONDS
        now = self._context.server.now() if self._is_confirmed else stored.server_time()
        if not self._folder.holder_arrived_file.exists():
            self._check_for_no_show(hold, started_at, now)

        early_stop = self._folder.read_early_stop()
        granted_until = min(started_at + stored.grant.run_seconds, stored.grant.stop_by)
        seconds_left = min(early_stop.stop_by, granted_until) - now
        if seconds_left > 0:
            return seconds_left
        early_stop_reason = early_stop.reason if early_stop.stop_by < granted_until else ""
        self._end(hold.account, early_stop_reason, now)
        return 0

    def _store_newest_grant(self) -> StoredGrant:
        stored = self._folder.read_grant()
        assert stored
        listed_grant = self._assignment.grant
        if listed_grant and listed_grant.number > stored.grant.number:
            stored = StoredGrant(listed_grant, self._context.server.booted_at)
            state_files.write(self._folder.grant_file, stored)
        return stored

    def _check_for_no_show(self, hold: Hold, started_at: float, now: float) -> None:
        is_overdue = now >= started_at + hold.no_show_seconds
        pids = self._context.allocator.holder_pids(self._assignment)
        # A driver that cannot list processes does not prove that the holder is absent.
        may_be_on_a_gpu = pids is None or len(pids) > 0
        if may_be_on_a_gpu or (is_overdue and _is_logged_in(hold.account, now - started_at)):
            self._folder.holder_arrived_file.touch()
        elif is_overdue:
            self._folder.stop_early(kill_by=now, grace_seconds=0, reason="no_show")

    def _end(self, account: str, early_stop_reason: str, now: float) -> None:
        allocator = self._context.allocator
        ends_processes = self._context.policy.ends_holds
        released_uuids = sorted(set(self._assignment.gpu_uuids) - self._gpus_of_next_hold(account, now))
        pids = allocator.holder_pids(replace(self._assignment, gpu_uuids=released_uuids)) or []
        if ends_processes:
            _end_processes(pids, account)
        status = replace(
            self._folder.read_status(), ended_at=now, stopped=True, cut_for=early_stop_reason, overstayed=bool(pids)
        )
        allocator.release(self._assignment.token, was_used=ends_processes)
        state_files.write(self._folder.status_file, status)
        logger.info("Hold %s has ended.", self._assignment.task_id)
        self._context.report_soon()

    def _gpus_of_next_hold(self, account: str, now: float) -> set[str]:
        """Return the GPUs that the same account has in a hold that begins as this one ends."""
        uuids: set[str] = set()
        for folder in AttemptFolder.all_in(self._context.policy.state_dir):
            if folder.read_grant():
                continue  # That attempt has begun already.
            other = folder.read_assignment()
            if other is None or other.hold is None:
                continue
            if other.hold.account == account and abs(other.start - now) < _BACK_TO_BACK_SECONDS:
                uuids.update(other.gpu_uuids)
        return uuids


def _is_logged_in(account: str, seconds_since_start: float) -> bool:
    """Return whether the account has a recent process. Editors and tunnels leave no record of a login."""
    since = time.time() - seconds_since_start - _EARLY_LOGIN_SECONDS
    for process in psutil.process_iter(["username", "create_time"]):
        created_at = process.info["create_time"] or 0
        if process.info["username"] == account and created_at >= since:
            return True
    return False


def _end_processes(pids: list[int], account: str) -> None:
    """End a holder's processes. The driver can name a wrong one, so each is checked again, and root's are spared."""
    terminated = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.username() == account and process.uids().real != 0:
                process.terminate()
                terminated.append(process)
    _, still_alive = psutil.wait_procs(terminated, _GRACE_SECONDS)
    for process in still_alive:
        with suppress(psutil.Error):
            process.kill()
