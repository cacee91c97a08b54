"""Getting an attempt its GPUs and its grant, and passing later grants on to its supervisor."""

import threading
import time
from typing import NamedTuple

from msgspec.structs import replace

from gputide.agent.environment import probe_scripts
from gputide.agent.running.attempt_orders import AttemptOrders
from gputide.agent.running.box_filler import Withdrawn
from gputide.agent.running.context import RunnerContext
from gputide.agent.state import state_files
from gputide.agent.state.state_files import AttemptFolder, StoredGrant
from gputide.core.http import Rejected, Unreachable
from gputide.core.protocol import Assignment, GpuReport, Grant

_BUSY_RETRY_SECONDS = 0.25
_RETRY_SECONDS = 1
_CLOCK_TOLERANCE_SECONDS = 0.25


class Granted(NamedTuple):
    grant: Grant
    gpus: list[GpuReport] | None
    """None if the grant has come too late to use."""


class Granter:
    def __init__(self, context: RunnerContext, folder: AttemptFolder, orders: AttemptOrders) -> None:
        self._context = context
        self._server = context.server
        self._folder = folder
        self._orders = orders
        self._has_tested_cuda = False
        self.lock = threading.Lock()
        """No grant is written while this is held."""

    def try_for_grant(self) -> Granted | None:
        """Get the grant if the attempt is due and its GPUs are idle. Otherwise wait a moment, and return None."""
        self._orders.raise_if_withdrawn()
        assignment = self._orders.assignment
        if assignment.grant and self._server.now() > assignment.grant.start_by:
            return Granted(assignment.grant, gpus=None)

        seconds_to_start = assignment.start - self._server.now()
        if seconds_to_start > 0:
            self._orders.wait_for_news(min(seconds_to_start, _RETRY_SECONDS))
            return None

        gpus = self._assign_gpus(assignment)
        if gpus is not None:
            was_tested = self._test_cuda_if_needed(gpus)
            if was_tested:
                # The GPUs must be read again, since one that has failed the test is now withheld.
                self._context.allocator.release(assignment.token, was_used=True)
                return None
            if grant := self._request_grant(assignment):
                return Granted(grant, gpus if self._server.now() <= grant.start_by else None)
        self._context.report_soon()
        time.sleep(_BUSY_RETRY_SECONDS)
        return None

    def store(self, grant: Grant) -> None:
        """Write a grant for the supervisor, if its terms or this host's idea of the server's time have changed."""
        with self.lock:
            stored = self._folder.read_grant()
            booted_at = self._server.booted_at
            if self._orders.is_withdrawn:
                return
            if stored:
                is_outdated = grant.number < stored.grant.number
                has_same_terms = replace(grant, number=stored.grant.number) == stored.grant
                is_same_clock = abs(stored.booted_at - booted_at) <= _CLOCK_TOLERANCE_SECONDS
                if is_outdated or (has_same_terms and is_same_clock):
                    return
            state_files.write(self._folder.grant_file, StoredGrant(grant, booted_at))

    def _assign_gpus(self, assignment: Assignment) -> list[GpuReport] | None:
        if not self._context.policy.allows_start(assignment, self._server.now()):
            return None
        return self._context.allocator.assign_if_idle(assignment)

    def _test_cuda_if_needed(self, gpus: list[GpuReport]) -> bool:
        """Test a GPU before its first task since the host booted, inside that task's lent time. Return if it did."""
        now = self._server.now()
        lent_seconds = min(self._orders.assignment.end, self._context.policy.open_until(now)) - now
        untested = self._context.cuda_test.select_untested(gpus)
        if self._has_tested_cuda or not untested or lent_seconds <= 0:
            return False
        self._has_tested_cuda = True
        seconds = min(lent_seconds, probe_scripts.MAX_SECONDS)
        self._context.cuda_test.run_on_each(untested, self._folder.path, seconds, self._raise_if_not_lent)
        return True

    def _raise_if_not_lent(self) -> None:
        self._orders.raise_if_withdrawn()
        if not self._context.policy.is_open(self._server.now()):
            raise Withdrawn

    def _request_grant(self, assignment: Assignment) -> Grant | None:
        """Ask the server for a grant and store it. If there is none, release the GPUs and return None."""
        try:
            grant = self._server.request_grant(assignment.token, assignment.gpu_uuids)
        except (Unreachable, Rejected):
            self._context.allocator.release(assignment.token, was_used=False)
            return None
        self.store(grant)
        # The owner's rules are read after the grant is stored. `owner_policy.take_back` relies on that order.
        open_until = self._context.policy.open_until(self._server.now())
        self._folder.stop_early(kill_by=open_until, grace_seconds=grant.grace_seconds)
        return grant
