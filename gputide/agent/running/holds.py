"""One hold on the host. Nothing is launched: the cards are kept for an account, and watched.

A hold has no supervisor. If the agent is down at its end, it ends when the agent is back.
"""

import logging
import threading
import time
from contextlib import suppress

import psutil
from msgspec.structs import asdict, replace

from gputide.agent.running.runner import Tools
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder, Cut, HeldGrant, Status
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, AttemptReport, Finish

logger = logging.getLogger(__name__)

_TICK_SECONDS = 1
_GRACE_SECONDS = 10
_WAIT_FOR_ORDERS_SECONDS = 30
_BACK_TO_BACK_SECONDS = 60
_LOGGED_IN_EARLY_SECONDS = 3600


class Holder(threading.Thread):
    def __init__(self, tools: Tools, folder: AttemptFolder, assignment: Assignment) -> None:
        super().__init__(daemon=True)
        self._tools, self._folder, self._assignment = tools, folder, assignment
        self._news, self._withdrawn = threading.Event(), False
        # One from disk may have been extended since, and until the server is heard, this host's clock may be wrong.
        self._is_current, self._made_at = not folder.assignment_file.exists(), time.monotonic()
        if self._is_current:
            folder.path.mkdir(parents=True, exist_ok=True)
            state_files.write(folder.cut_file, Cut(), durable=False)
            state_files.write(folder.status_file, Status(), durable=False)
            state_files.write(folder.assignment_file, assignment, durable=False)
        if (held := folder.grant()) and folder.status().started_at and folder.status().ended_at is None:
            tools.cards.adopt(assignment, held.grant.gpu_uuids)

    # For the agent's main thread

    def update(self, assignment: Assignment) -> None:
        self._assignment, self._is_current = assignment, True
        self._news.set()

    def withdraw(self) -> None:
        self._withdrawn = True
        self._news.set()

    def give_way(self, notice_seconds: int) -> None:
        """Where people log in, another's process need not be the owner's. It is reported instead."""

    def report(self) -> AttemptReport:
        held = self._folder.grant()
        return AttemptReport(
            self._assignment.token, held.grant.gpu_uuids if held else [], **asdict(self._folder.status())
        )

    # Its own thread

    def run(self) -> None:
        while not self._withdrawn:
            self._news.clear()
            pause = 0.0
            try:
                status = self._folder.status()
                if status.ended_at is not None:
                    self._tools.link.finish(self._assignment.token, Finish(self.report()))
                    break
                pause = self._begin() if status.started_at is None else self._watch(status.started_at)
            except (Unreachable, Rejected, OSError) as error:
                logger.debug("Hold %s: %s", self._assignment.task_id, error)
                self._tools.report_soon()  # the orders say whether it is still wanted
                time.sleep(_TICK_SECONDS)
            self._news.wait(min(pause, _TICK_SECONDS))
        self._tools.cards.release(self._assignment.token, used=False)
        self._folder.remove()
        self._tools.report_soon()

    def _begin(self) -> float:
        """Each step returns how long to wait for the next."""
        assignment, link, cards = self._assignment, self._tools.link, self._tools.cards
        if (early := assignment.start - link.now() if self._is_current else _TICK_SECONDS) > 0:
            return early
        if not (self._tools.policy.admits(assignment, link.now()) and cards.take_if_idle(assignment)):
            return _TICK_SECONDS / 4
        try:
            grant = link.grant(assignment.token, assignment.gpu_uuids)
            state_files.write(self._folder.assignment_file, assignment, durable=False)
            state_files.write(self._folder.grant_file, HeldGrant(grant, link.booted_at))
            self._folder.cut_short(self._tools.policy.open_until(link.now()), 0)
            state_files.write(self._folder.status_file, Status(started_at=link.now()))
        except BaseException:
            cards.release(assignment.token, used=False)
            raise
        logger.info("Hold %s has begun.", assignment.task_id)
        self._tools.report_soon()
        return 0

    def _watch(self, started_at: float) -> float:
        folder, hold, link = self._folder, self._assignment.hold, self._tools.link
        held, newer = folder.grant(), self._assignment.grant
        assert hold
        assert held
        if newer and newer.number > held.grant.number:
            state_files.write(folder.grant_file, held := HeldGrant(newer, link.booted_at))
        if not self._is_current and time.monotonic() < self._made_at + _WAIT_FOR_ORDERS_SECONDS:
            return _TICK_SECONDS
        now = link.now() if self._is_current else held.now()
        if not folder.came_file.exists():
            is_overdue = now >= started_at + hold.no_show_seconds
            may_be_on_a_card = self._tools.cards.pids(self._assignment) != []  # a driver that cannot say proves nothing
            if may_be_on_a_card or (is_overdue and _is_logged_in(hold.account, now - started_at)):
                folder.came_file.touch()
            elif is_overdue:
                folder.cut_short(now, 0, "no_show")
        cut, granted_until = folder.cut(), min(started_at + held.grant.run_seconds, held.grant.stop_by)
        if (left := min(cut.stop_by, granted_until) - now) > 0:
            return left
        self._end(hold.account, cut.reason if cut.stop_by < granted_until else "", now)
        return 0

    def _end(self, account: str, cut_for: str, now: float) -> None:
        given_up = sorted(set(self._assignment.gpu_uuids) - self._held_on(account, now))
        pids = self._tools.cards.pids(replace(self._assignment, gpu_uuids=given_up)) or []
        if self._tools.policy.ends_holds:
            _end_processes(pids, account)
        status = replace(self._folder.status(), ended_at=now, stopped=True, cut_for=cut_for, overstayed=bool(pids))
        self._tools.cards.release(self._assignment.token, used=self._tools.policy.ends_holds)
        state_files.write(self._folder.status_file, status)
        logger.info("Hold %s has ended.", self._assignment.task_id)
        self._tools.report_soon()

    def _held_on(self, account: str, now: float) -> set[str]:
        """The cards that the same account has in its next hold, which begins as this one ends."""
        unbegun = (folder for folder in AttemptFolder.all_in(self._tools.policy.state_dir) if not folder.grant())
        return {
            uuid
            for other in map(AttemptFolder.assignment, unbegun)
            if other and other.hold and other.hold.account == account and abs(other.start - now) < _BACK_TO_BACK_SECONDS
            for uuid in other.gpu_uuids
        }


def _is_logged_in(account: str, seconds_in: float) -> bool:
    """By any recent process of theirs, since editors and tunnels leave no record of a login."""
    since = time.time() - seconds_in - _LOGGED_IN_EARLY_SECONDS
    found = (process.info for process in psutil.process_iter(["username", "create_time"]))
    return any(info["username"] == account and (info["create_time"] or 0) >= since for info in found)


def _end_processes(pids: list[int], account: str) -> None:
    """The driver can name the wrong process, so each is checked again. Root's are never a holder's."""
    theirs = []
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.username() == account and process.uids().real != 0:
                process.terminate()
                theirs.append(process)
    for process in psutil.wait_procs(theirs, _GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()
