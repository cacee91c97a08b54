"""The default policy for replays, which hands the scheduler only the most promising part of a long queue.

A replay plans again after every attempt. Trying thousands of waiting tasks each time would take hours.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from heapq import nsmallest

from gputide.core.units import DAY
from gputide.simulation.policies.planner import Planner
from gputide.simulation.site import Site
from gputide.simulation.tasks import Attempt
from scheduler import Booking, Request, Rules
from scheduler.start_filter import StartFilter

# How many tasks are taken from the head of each line: after an attempt has ended, and in the few passes a day that
# have another cause, such as the opening of lent time.
_USUAL_DEPTH = 8
_FULL_DEPTH = 256
_USUAL_MOVABLE_COUNT = 100
_WEEK = 7 * DAY

_Entry = tuple[float, float, str]
"""A place in a line: the key that the line is sorted by, the time of submission, and the task."""


class ShortlistingPlanner(Planner):
    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site, rules)
        self._lines = _Lines()
        self._has_attempt_ended = False

    def attempt_ended(self, attempt: Attempt) -> bool:
        self._has_attempt_ended = True
        return super().attempt_ended(attempt)

    def plan(self, *, freed: bool) -> None:
        new_requests = self.pending_requests(only_new=True)
        self._line_up(new_requests)
        if not freed:
            self.plan_pass(new_requests, movable=[])
            return
        depth = _FULL_DEPTH
        movable = list(self.site.planned.values())
        if self._has_attempt_ended:
            depth = _USUAL_DEPTH
            movable = nsmallest(
                _USUAL_MOVABLE_COUNT, movable, key=lambda booking: (not booking.pause_mib, booking.start)
            )
        self._has_attempt_ended = False

        pending_count = len(self.site.pending)
        self.plan_pass(self._shortlist(new_requests, depth), movable)
        # Where many have found places, so may the tasks behind them.
        while pending_count - len(self.site.pending) >= depth // 2:
            pending_count = len(self.site.pending)
            self.plan_pass(self._shortlist([], depth), movable=[])

    def book(self, booking: Booking) -> None:
        self._lines.remove(booking.task)
        super().book(booking)

    def _line_up(self, requests: list[Request]) -> None:
        """Put tasks in line, except those that no lent stretch holds. They would stay at the head for good."""
        with_nothing_booked = StartFilter(self.site.fleet.emptied(), self.site.now)
        for request in requests:
            self._lines.remove(request.task)
            shortest = request.in_pieces if request.piece_times else request
            if not with_nothing_booked.rules_out(shortest, self.site.now + self.rules.horizon_seconds + _WEEK):
                self._lines.add(request)

    def _shortlist(self, new_requests: list[Request], depth: int) -> list[Request]:
        requests = {request.task: request for request in [*self._lines.heads(depth), *new_requests]}
        return [request for request in requests.values() if request.task in self.site.pending]


class _Lines:
    """The pending tasks. Those of each width stand in three lines: by expected time, by least time, and by age."""

    def __init__(self) -> None:
        self._requests: dict[str, Request] = {}
        self._displaced: dict[str, Request] = {}
        self._lines: dict[tuple[int, str], list[_Entry]] = defaultdict(list)

    def add(self, request: Request) -> None:
        if request.displaced:
            self._displaced[request.task] = request
            return
        self._requests[request.task] = request
        for line, entry in self._entries(request):
            insort(line, entry)

    def remove(self, task_id: str) -> None:
        self._displaced.pop(task_id, None)
        if request := self._requests.pop(task_id, None):
            for line, entry in self._entries(request):
                del line[bisect_left(line, entry)]

    def heads(self, depth: int) -> Iterator[Request]:
        """Yield every displaced task, and the first tasks of each line. A task may come more than once."""
        yield from self._displaced.values()
        for line in self._lines.values():
            for _, _, task_id in line[:depth]:
                yield self._requests[task_id]

    def _entries(self, request: Request) -> Iterator[tuple[list[_Entry], _Entry]]:
        least_seconds = min(time.shortest_seconds for time in request.run_times.values())
        keys = {"expected": request.expected_gpu_seconds, "least": least_seconds, "age": request.submitted_at}
        for name, key in keys.items():
            yield self._lines[request.gpus, name], (key, request.submitted_at, request.task)
