"""Standby work that never runs out, beside any policy. It is admitted and stopped as in the live service."""

import math
from dataclasses import replace

from gputide.core.history.runs import Job
from gputide.core.units import HOUR
from gputide.simulation import measures
from gputide.simulation.policies.requests import request
from gputide.simulation.site import Policy
from gputide.simulation.tasks import Attempt, Ending, Task
from predictor.demand import Fallback, Margin
from scheduler import Booking, Held, Length
from scheduler.rules import LAUNCH_SECONDS
from scheduler.standby import Reserve, admit
from scheduler.standby_eviction import wanted_at

RISK, SAVED_EVERY_SECONDS = 0.05, HOUR
_ROUNDING_SECONDS = 1e-3


class WithStandby(Policy):
    """Each task takes one GPU. It saves every hour, and when it is told to stop, if there is time."""

    def __init__(self, policy: Policy, count: int, save_seconds: int) -> None:
        super().__init__(policy.site)
        self._policy, self.resumes, self._save_seconds = policy, policy.resumes, save_seconds
        stopping = {"launch_seconds": LAUNCH_SECONDS, "grace_seconds": save_seconds}
        tasks = [
            Task(f"standby {n}", Job(user="standby"), 0, math.inf, resumable=True, is_standby=True, **stopping)  # type: ignore[arg-type]
            for n in range(count)
        ]
        time = Length(None, 0, stated_seconds=tasks[0].limit_seconds).piece_time(sum(stopping.values()))
        self._tasks, self._requests = {task.id: task for task in tasks}, [request(task, time) for task in tasks]
        self._most_seconds = {task.id: task.limit_seconds for task in tasks}
        self._told_at: dict[str, float] = {}
        self._looks: set[float] = set()
        self._margin, self._reserve = Margin(RISK), Reserve()
        self._bound = self._margin.around(measures.demand(self.site, 1).demand[0])
        self._forecast_next_hour()

    def plan(self, *, freed: bool) -> None:
        self._policy.plan(freed=freed)
        self._look()

    def run_on(self, task: Task) -> None:
        self._policy.run_on(task)
        self._look_at(self.site.now)

    def ended(self, attempt: Attempt) -> bool:
        return self._policy.ended(attempt)

    def _forecast_next_hour(self) -> None:
        self.site.call_at((self.site.now // HOUR + 1) * HOUR, self._forecast)

    def _forecast(self) -> None:
        (last,) = measures.demand(self.site, 1).demand
        self._margin.observe(self._bound, last)
        bound = self._bound = self._margin.around(last)
        is_new = bound.fallback is Fallback.SHORT_HISTORY
        self._reserve = Reserve() if is_new else Reserve(Held(*bound.upper), bound.fallback is None)
        self._look()
        self._forecast_next_hour()

    def _look_at(self, instant: float) -> None:
        if instant not in self._looks:
            self._looks.add(instant)
            self.site.call_at(instant, self._look)

    def _look(self) -> None:
        fleet, now = self.site.fleet, self.site.now
        self._looks.discard(now)
        self._make_way()
        running = {booking.task for calendar in fleet for booking in calendar.host.standby}
        idle = sum(calendar.room(now).whole_gpus for calendar in fleet) - len(running)
        if waiting := [wish for wish in self._requests if wish.task not in running][: max(idle, 0)]:
            for booking in (admitted := admit(fleet, waiting, self._most_seconds, self._reserve, now).bookings):
                calendar = fleet[booking.host]
                fleet.put(calendar.with_standby([*calendar.host.standby, booking]))
            if admitted:
                self._make_way()

    def _make_way(self) -> None:
        fleet, now = self.site.fleet, self.site.now
        for calendar in list(fleet):
            wanted, staying = wanted_at(calendar, now), []
            for booking in calendar.host.standby:
                gone_by = wanted.get(booking.task, booking.end) - calendar.host.turnover_seconds
                due = gone_by - self._save_seconds
                if due <= now + _ROUNDING_SECONDS or booking.task in self._told_at:
                    due = min(self._told_at.setdefault(booking.task, now) + self._save_seconds, gone_by)
                if due > now + _ROUNDING_SECONDS:
                    staying.append(booking)
                    self._look_at(due)
                else:
                    self._record(booking, self._told_at.pop(booking.task))
            if len(staying) < len(calendar.host.standby):
                fleet.put(calendar.with_standby(staying))

    def _record(self, booking: Booking, told_at: float) -> None:
        task, now, cycle = self._tasks[booking.task], self.site.now, SAVED_EVERY_SECONDS + self._save_seconds
        saves, rest = divmod(max(0, told_at - booking.start - LAUNCH_SECONDS), cycle)
        has_saved = now + 2 * _ROUNDING_SECONDS >= told_at + self._save_seconds
        unsaved = min(rest, SAVED_EVERY_SECONDS)
        kept = saves * SAVED_EVERY_SECONDS + unsaved * has_saved
        self.site.attempts.append(Attempt(task, booking, kept, now, Ending.SAVED))
        if not has_saved:
            last = replace(booking, start=booking.start + saves * cycle)
            self.site.attempts.append(Attempt(task, last, unsaved, now, Ending.INTERRUPTED))
