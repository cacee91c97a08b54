"""The policy of the live service. It takes the same steps as `reservations.services`, with the same scheduler."""

from collections import Counter, deque
from dataclasses import replace
from math import inf

import scheduler
from gputide.simulation.forecasts import Forecaster
from gputide.simulation.policies.requests import request
from gputide.simulation.site import Policy, Site
from gputide.simulation.tasks import Attempt, Task
from scheduler import Booking, Host, Request, Rules, RunTime, Waiting


class Predicting(Policy):
    """Books predicted times, lets tasks run on and resume, and tries again with more time."""

    resumes = True

    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site)
        self.rules, self.forecaster = rules, Forecaster(rules)
        self._requests: dict[str, Request] = {}

    def requests(self, *, only_new: bool = False) -> list[Request]:
        """Of the pending tasks."""
        new = [task for task in self.site.pending.values() if task.id not in self._requests]
        for task, length in zip(new, self.forecaster.lengths(new), strict=True):
            self._requests[task.id] = request(task, self.run_time(task, length))
        return [self._requests[task.id] for task in (new if only_new else self.site.pending.values())]

    def run_time(self, task: Task, length: scheduler.Length) -> RunTime:
        return length.piece_time(task.launch_seconds + task.grace_seconds) if task.resumable else length.run_time()

    def book(self, booking: Booking) -> None:
        self._requests.pop(booking.task, None)
        self.site.book(booking)

    def movable(self, host_id: str) -> list[Waiting]:
        return []

    def run_on(self, task: Task) -> None:
        site, booking = self.site, self.site.running[task.id]
        most_seconds = task.limit_seconds - task.saved_seconds - booking.run_seconds
        if changed := scheduler.run_on(
            site.fleet, booking, self.movable(booking.host), site.now, most_seconds=most_seconds
        ):
            site.lengthen(*changed)

    def ended(self, attempt: Attempt) -> bool:
        version = self.forecaster.version
        self.forecaster.observe(attempt, self.site.now)
        if self.forecaster.version != version:
            self._requests.clear()
        return attempt.task.restarts <= scheduler.MAX_RESTARTS


class Planner(Predicting):
    """And promises starts, pulls tasks forward, and learns which hosts are risky."""

    ranking: scheduler.Ranking | None = None

    def __init__(self, site: Site, rules: Rules) -> None:
        super().__init__(site, rules)
        self._waiting: dict[str, Waiting] = {}
        self._shapes: deque[scheduler.Shape] = deque(maxlen=scheduler.Mix.RECENT_TASKS)
        self._submitted = 0
        self._began = site.now
        self._losses: Counter[str] = Counter()
        self._away_seconds: Counter[str] = Counter()
        self._left_at: dict[str, float] = {}

    def plan(self, *, freed: bool) -> None:
        site = self.site
        while True:
            pending = {request.task: request for request in self.requests(only_new=not freed)}
            waiting = [self._as_waiting(booking) for booking in site.planned.values()] if freed else []
            result = scheduler.plan(
                site.fleet, self.rules, site.now, pending=list(pending.values()), waiting=waiting, ranking=self.ranking
            )
            for booking in result.bookings:
                if booking.task in pending:
                    self._promise(pending[booking.task], booking)
                self.book(booking)
            if not result.has_more:
                return

    def movable(self, host_id: str) -> list[Waiting]:
        bookings = self.site.fleet[host_id].bookings.values()
        return [self._as_waiting(booking) for booking in bookings if booking.task in self.site.planned]

    def host_changed(self, host: Host) -> None:
        now = self.site.now
        if not host.online:
            self._losses[host.id] += 1
            self._left_at[host.id] = now
        else:
            self._away_seconds[host.id] += round(now - self._left_at.pop(host.id, self._began))
            lent_seconds = now - self._began - self._away_seconds[host.id]
            rate = scheduler.losses_per_day(self._losses[host.id], lent_seconds)
            self.site.update_host(replace(host, losses_per_day=rate))

    def _as_waiting(self, booking: Booking) -> Waiting:
        if (known := self._waiting[booking.task]).booking is not booking:
            known = self._waiting[booking.task] = Waiting(known.request, booking)
        return known

    def _promise(self, asked: Request, booking: Booking) -> None:
        site, task = self.site, self.site.tasks[booking.task]
        start_by = task.promised_start
        if start_by is None or start_by < booking.start:
            start_by = scheduler.latest_start(asked, booking, site.now)
        site.promise(task, start_by, booking.run_seconds)
        booked = {kind: replace(time, reserved_seconds=booking.run_seconds) for kind, time in asked.run_times.items()}
        bounded = scheduler.bound_by_promise(replace(asked, run_times=booked), start_by, inf)
        self._waiting[task.id] = Waiting(bounded, booking)
        self._shapes.append(scheduler.Shape(task.gpus, None, task.cpus))
        self._submitted += 1
        if scheduler.Mix.is_due(self._submitted):
            site.fleet.mix = scheduler.Mix.of(self._shapes)
