"""What others do with lent time. None of these promises a start."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import scheduler
from gputide.simulation.policies.planner import Predicting
from gputide.simulation.policies.requests import exactly
from gputide.simulation.site import Policy, Site
from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Booking, Request, Rules, RunTime

_KILL_RISK = 0.1


def _at_once(request: Request, site: Site) -> Booking | None:
    return scheduler.settle(replace(request, start_by=site.now), site.fleet, site.now)


def _longest_seconds(site: Site, task: Task) -> int:
    """The most run time that a lent stretch holds."""
    hosts = [calendar.host for calendar in site.fleet]
    stretches = (span.end - span.start - host.turnover_seconds for host in hosts for span in host.gpus[0].lent)
    return max(1, math.floor(max(stretches, default=0)) - task.launch_seconds - task.grace_seconds)


class Limits(Policy):
    """Books each user's own limit, or the longest stretch, and backfills.

    The first in the queue keep their places, and a later task starts wherever it fits now without delaying them.
    """

    PLACES_KEPT = 8

    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site)
        self._requests: dict[str, Request] = {}

    def plan(self, *, freed: bool) -> None:
        site = self.site
        for task_id in list(site.planned):
            site.unbook(task_id)
        kept = 0
        shortest_refused: dict[int, float] = {}
        for task in sorted(site.pending.values(), key=lambda task: task.submitted_at):
            if task.id not in self._requests:
                self._requests[task.id] = exactly(task, min(task.limit_seconds, _longest_seconds(site, task)))
            request = self._requests[task.id]
            if request.expected_gpu_seconds >= shortest_refused.get(task.gpus, math.inf):
                continue
            may_wait = kept < self.PLACES_KEPT
            if booking := scheduler.place(request, site.fleet, site.now) if may_wait else _at_once(request, site):
                site.book(booking)
                kept += booking.start > site.now
            else:
                shortest_refused[task.gpus] = request.expected_gpu_seconds


class _Queue(Predicting):
    """Starts a task only when it fits at that moment."""

    passes_over = True
    """Whether a task that does not fit lets the next one try."""

    @abstractmethod
    def in_turn(self, requests: list[Request]) -> Iterable[Request]: ...

    def plan(self, *, freed: bool) -> None:
        site = self.site
        empty = site.fleet.emptied()
        for request in self.in_turn(self.requests(only_new=self.passes_over and not freed)):
            if booking := self.place(request):
                self.book(booking)
            elif not self.passes_over and scheduler.settle(request, empty, site.now):
                return

    def place(self, request: Request) -> Booking | None:
        return _at_once(request, self.site)


class FirstComeFirstServed(_Queue):
    """Nobody passes the first in the queue, unless it could never run."""

    passes_over = False

    def in_turn(self, requests: list[Request]) -> Iterable[Request]:
        return sorted(requests, key=lambda request: request.submitted_at)


class RoundRobin(FirstComeFirstServed):
    """Each task goes to the next host that has room."""

    passes_over = True
    _turn = 0

    def place(self, request: Request) -> Booking | None:
        hosts = [calendar.host.id for calendar in self.site.fleet]
        for step in range(len(hosts)) if _at_once(request, self.site) else ():
            if booking := _at_once(replace(request, host=hosts[(self._turn + step) % len(hosts)]), self.site):
                self._turn += step + 1
                return booking
        return None


class MinMin(_Queue):
    """The task that would be done soonest goes first, to where it would be done soonest."""

    def in_turn(self, requests: list[Request]) -> Iterable[Request]:
        return sorted(requests, key=lambda request: request.expected_gpu_seconds / request.gpus)


class Kill(FirstComeFirstServed):
    """As in the USGBDT paper: book a predicted bound, and kill the task at its end."""

    passes_over, resumes = True, False

    def run_time(self, task: Task, length: scheduler.Length) -> RunTime:
        seconds = min(replace(length, risk=_KILL_RISK).run_time().reserved_seconds, _longest_seconds(self.site, task))
        return RunTime(seconds, seconds)

    def run_on(self, task: Task) -> None:
        pass

    def ended(self, attempt: Attempt) -> bool:
        # The paper trains on whole runs. Shown only the runs that it let finish, it would never learn of long ones.
        super().ended(replace(attempt, ending=Ending.FINISHED))
        return False
