"""What other schedulers would do with lent time. None of them promises a start."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import scheduler
from gputide.simulation.policies.planner import PredictingPolicy
from gputide.simulation.policies.requests import request_for
from gputide.simulation.policy import Policy
from gputide.simulation.site import Site
from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Booking, Request, Rules, RunTime

_KILL_RISK = 0.1
_PLACES_KEPT = 8


class Limits(Policy):
    """Books each user's own limit, or the longest stretch, and backfills.

    The first tasks in the queue keep their places, and a later task starts wherever it fits now without delaying them.
    """

    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site)
        self._requests: dict[str, Request] = {}

    def plan(self, *, freed: bool) -> None:
        site = self.site
        for task_id in list(site.planned):
            site.unbook(task_id)
        places_kept = 0
        # Once a task has found no place, no longer task with as many GPUs will find one.
        smallest_refused_by_gpus: dict[int, float] = {}
        for task in sorted(site.pending.values(), key=lambda task: task.submitted_at):
            request = self._request(task)
            if request.expected_gpu_seconds >= smallest_refused_by_gpus.get(task.gpus, math.inf):
                continue
            if places_kept < _PLACES_KEPT:
                booking = scheduler.place(request, site.fleet, site.now)
            else:
                booking = _place_now(request, site)
            if booking is None:
                smallest_refused_by_gpus[task.gpus] = request.expected_gpu_seconds
                continue
            site.book(booking)
            if booking.start > site.now:
                places_kept += 1

    def _request(self, task: Task) -> Request:
        if task.id not in self._requests:
            seconds = min(task.limit_seconds, _longest_run_seconds(self.site, task))
            self._requests[task.id] = request_for(task, RunTime(seconds, seconds))
        return self._requests[task.id]


class _QueuePolicy(PredictingPolicy):
    """Starts a task only when it fits at that moment."""

    allows_passing = True
    """Whether a task that does not fit lets the next one try."""

    @abstractmethod
    def in_turn(self, requests: list[Request]) -> Iterable[Request]: ...

    def plan(self, *, freed: bool) -> None:
        site = self.site
        empty_fleet = site.fleet.emptied()
        requests = self.pending_requests(only_new=self.allows_passing and not freed)
        for request in self.in_turn(requests):
            if booking := self.place(request):
                self.book(booking)
            elif not self.allows_passing and scheduler.settle(request, empty_fleet, site.now):
                return

    def place(self, request: Request) -> Booking | None:
        return _place_now(request, self.site)


class FirstComeFirstServed(_QueuePolicy):
    """Lets nobody pass the first task in the queue, unless that task could never run."""

    allows_passing = False

    def in_turn(self, requests: list[Request]) -> Iterable[Request]:
        return sorted(requests, key=lambda request: request.submitted_at)


class RoundRobin(FirstComeFirstServed):
    """Gives each task to the next host that has room."""

    allows_passing = True
    _next_position = 0

    def place(self, request: Request) -> Booking | None:
        # One search of the whole fleet is quicker than finding every host full in turn.
        if _place_now(request, self.site) is None:
            return None
        host_ids = [calendar.host.id for calendar in self.site.fleet]
        for position in range(self._next_position, self._next_position + len(host_ids)):
            host_id = host_ids[position % len(host_ids)]
            if booking := _place_now(replace(request, host=host_id), self.site):
                self._next_position = position + 1
                return booking
        return None


class MinMin(_QueuePolicy):
    """Takes first the task that would be done soonest, and puts it where it would be done soonest."""

    def in_turn(self, requests: list[Request]) -> Iterable[Request]:
        return sorted(requests, key=lambda request: request.expected_gpu_seconds / request.gpus)


class Kill(FirstComeFirstServed):
    """Books a predicted bound and kills the task at its end, as in the USGBDT paper."""

    allows_passing = True
    resumes = False

    def run_time(self, task: Task, length: scheduler.Length) -> RunTime:
        bound_seconds = replace(length, risk=_KILL_RISK).run_time().reserved_seconds
        seconds = min(bound_seconds, _longest_run_seconds(self.site, task))
        return RunTime(seconds, seconds)

    def run_on(self, task: Task) -> None:
        pass

    def attempt_ended(self, attempt: Attempt) -> bool:
        # The paper trains on whole runs. A model that saw only the finished ones would never learn of long ones.
        super().attempt_ended(replace(attempt, ending=Ending.FINISHED))
        return False


def _place_now(request: Request, site: Site) -> Booking | None:
    return scheduler.settle(replace(request, start_by=site.now), site.fleet, site.now)


def _longest_run_seconds(site: Site, task: Task) -> int:
    """Return the most run time that any lent stretch holds for the task."""
    lengths = []
    for calendar in site.fleet:
        host = calendar.host
        lengths += [span.end - span.start - host.turnover_seconds for span in host.gpus[0].lent]
    longest = math.floor(max(lengths, default=0))
    return max(1, longest - task.launch_seconds - task.grace_seconds)
