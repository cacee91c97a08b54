"""The policy of the live service. It takes the same steps as `reservations.services`, with the same scheduler."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from math import inf

import scheduler
from gputide.simulation.forecasts import Forecaster
from gputide.simulation.pauses import PAUSE_SECONDS
from gputide.simulation.policies.requests import request_for
from gputide.simulation.policy import Policy
from gputide.simulation.site import Site
from gputide.simulation.tasks import Attempt, Task
from scheduler import Booking, Host, Request, Rules, RunTime, Waiting


class PredictingPolicy(Policy):
    """Books predicted times, lets tasks run on and resume, and tries them again with more time."""

    resumes = True

    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site)
        self.rules = rules
        self.forecaster = Forecaster(rules)
        self._requests: dict[str, Request] = {}

    def pending_requests(self, *, only_new: bool = False) -> list[Request]:
        """Return the requests of the pending tasks, or only those that have just been made."""
        pending_tasks = self.site.pending.values()
        new_tasks = list(takewhile(lambda task: task.id not in self._requests, reversed(pending_tasks)))
        new_tasks.reverse()
        for task, length in zip(new_tasks, self.forecaster.lengths(new_tasks), strict=True):
            self._requests[task.id] = request_for(task, self.run_time(task, length), self.piece_time(task, length))
        tasks = new_tasks if only_new else pending_tasks
        return [self._requests[task.id] for task in tasks]

    def run_time(self, task: Task, length: scheduler.Length) -> RunTime:
        if task.resumable:
            return length.piece_time(task.launch_seconds + task.grace_seconds)
        return length.run_time()

    def piece_time(self, task: Task, length: scheduler.Length) -> RunTime | None:
        """Return the time to ask for between two pauses, or None if the task is never paused."""
        return None

    def book(self, booking: Booking) -> None:
        self._requests.pop(booking.task, None)
        self.site.book(booking)

    def movable_on(self, host_id: str) -> list[Waiting]:
        """Return the tasks on a host that may move to let another run on."""
        return []

    def run_on(self, task: Task) -> None:
        site = self.site
        booking = site.running[task.id]
        seconds_to_limit = task.limit_seconds - task.saved_seconds - booking.run_seconds
        movable = self.movable_on(booking.host)
        changed = scheduler.run_on(site.fleet, booking, movable, site.now, most_seconds=seconds_to_limit)
        if changed:
            site.lengthen(*changed)

    def attempt_ended(self, attempt: Attempt) -> bool:
        trained_run_count = self.forecaster.trained_run_count
        self.forecaster.observe(attempt, self.site.now)
        was_retrained = self.forecaster.trained_run_count != trained_run_count
        if was_retrained:
            self._requests.clear()
        return attempt.task.restarts <= scheduler.MAX_RESTARTS


class Planner(PredictingPolicy):
    """Also promises starts, moves tasks up, and learns which hosts are risky."""

    ranking: scheduler.Ranking | None = None
    advice: scheduler.Advice | None = None

    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site, rules)
        self._waiting: dict[str, Waiting] = {}
        self._recent_shapes: deque[scheduler.Shape] = deque(maxlen=scheduler.Mix.RECENT_TASKS)
        self._shape_count = 0
        self._began_at = site.now
        self._losses_by_host: Counter[str] = Counter()
        self._offline_seconds_by_host: Counter[str] = Counter()
        self._offline_since_by_host: dict[str, float] = {}

    def plan(self, *, freed: bool) -> None:
        movable = list(self.site.planned.values()) if freed else []
        self.plan_pass(self.pending_requests(only_new=not freed), movable)

    def plan_pass(self, requests: Sequence[Request], movable: Sequence[Booking]) -> None:
        """Book these pending tasks and move these booked ones up, as far as that is possible."""
        site = self.site
        booked_ids = [booking.task for booking in movable]
        has_more = True
        while has_more:
            pending = {request.task: request for request in requests if request.task in site.pending}
            waiting = [self._as_waiting(site.planned[task_id]) for task_id in booked_ids]
            result = scheduler.plan(
                site.fleet,
                self.rules,
                site.now,
                pending=list(pending.values()),
                waiting=waiting,
                ranking=self.ranking,
                advice=self.advice,
            )
            for booking in result.bookings:
                if booking.task in pending:
                    self._promise(pending[booking.task], booking)
                    self._add_to_mix(site.tasks[booking.task])
                    booked_ids.append(booking.task)
                self.book(booking)
            has_more = result.has_more

    def piece_time(self, task: Task, length: scheduler.Length) -> RunTime | None:
        if not task.pausable:
            return None
        return length.piece_time(task.launch_seconds + 2 * PAUSE_SECONDS + task.grace_seconds)

    def pause_expired(self, task: Task) -> bool:
        self._requests.pop(task.id, None)
        return task.restarts <= scheduler.MAX_RESTARTS

    def movable_on(self, host_id: str) -> list[Waiting]:
        bookings = self.site.fleet[host_id].bookings.values()
        return [self._as_waiting(booking) for booking in bookings if booking.task in self.site.planned]

    def host_changed(self, host: Host) -> None:
        now = self.site.now
        if not host.online:
            self._losses_by_host[host.id] += 1
            self._offline_since_by_host[host.id] = now
            return
        offline_since = self._offline_since_by_host.pop(host.id, self._began_at)
        self._offline_seconds_by_host[host.id] += round(now - offline_since)
        self._update_risk(host)

    def host_reclaimed(self, host: Host, stop_by: float) -> None:
        self._losses_by_host[host.id] += 1
        self._update_risk(host)

    def _update_risk(self, host: Host) -> None:
        lent_seconds = self.site.now - self._began_at - self._offline_seconds_by_host[host.id]
        losses_per_day = scheduler.losses_per_day(self._losses_by_host[host.id], lent_seconds)
        self.site.update_host(replace(host, losses_per_day=losses_per_day))

    def _as_waiting(self, booking: Booking) -> Waiting:
        waiting = self._waiting[booking.task]
        if waiting.booking is not booking:
            waiting = Waiting(waiting.request, booking)
            self._waiting[booking.task] = waiting
        return waiting

    def _promise(self, request: Request, booking: Booking) -> None:
        """Promise a start for a new booking. An earlier promise stands if the booking keeps it."""
        task = self.site.tasks[booking.task]
        start_by = task.promised_start
        if start_by is None or start_by < booking.start:
            start_by = scheduler.latest_start(request, booking, self.site.now)
        self.site.promise(task, start_by, booking.run_seconds)
        booked_times = {
            kind: replace(time, reserved_seconds=booking.run_seconds) for kind, time in request.run_times.items()
        }
        as_booked = replace(request, run_times=booked_times, needs_pause_room=booking.pause_mib > 0)
        bounded = scheduler.bound_by_promise(as_booked, start_by, stop_by=inf)
        self._waiting[task.id] = Waiting(bounded, booking)

    def _add_to_mix(self, task: Task) -> None:
        self._recent_shapes.append(scheduler.Shape(task.gpus, cpus=task.cpus))
        self._shape_count += 1
        if scheduler.Mix.is_due(self._shape_count):
            self.site.fleet.mix = scheduler.Mix.of(self._recent_shapes)
