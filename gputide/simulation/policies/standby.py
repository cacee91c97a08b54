"""Standby work that never runs out, beside any policy. It is admitted and stopped as in the live service."""

import math
from dataclasses import replace

from gputide.core.history.runs import Job
from gputide.core.units import HOUR
from gputide.simulation import measures
from gputide.simulation.policies.requests import request_for
from gputide.simulation.policy import Policy
from gputide.simulation.tasks import Attempt, Ending, Task
from predictor.demand import Fallback, Margin
from predictor.numpy_helpers import Array
from scheduler import Booking, Calendar, Held, Host, Length, Request
from scheduler.rules import LAUNCH_SECONDS
from scheduler.standby import Reserve, admit
from scheduler.standby_eviction import wanted_at

ENVELOPE_RISK = 0.05

_WORK_BETWEEN_SAVES_SECONDS = HOUR
_ROUNDING_SECONDS = 1e-3


class WithStandby(Policy):
    """Adds standby tasks of one GPU to a policy. Each saves every hour, and when told to stop if there is time."""

    def __init__(self, policy: Policy, count: int, save_seconds: int) -> None:
        super().__init__(policy.site)
        self.resumes = policy.resumes
        self._policy = policy
        self._save_seconds = save_seconds
        tasks = [_make_task(number, save_seconds) for number in range(count)]
        self._tasks = {task.id: task for task in tasks}
        self._requests = [_make_request(task) for task in tasks]
        self._most_seconds = {task.id: task.limit_seconds for task in tasks}
        self._told_to_stop_at: dict[str, float] = {}
        self._scheduled_checks: set[float] = set()
        self._reserve = Reserve()
        self._margin = Margin(ENVELOPE_RISK)
        self._bound = self._margin.around(self._demand_in_last_hour())
        self._schedule_forecast()

    def plan(self, *, freed: bool) -> None:
        self._policy.plan(freed=freed)
        self._check()

    def run_on(self, task: Task) -> None:
        self._policy.run_on(task)
        self._schedule_check(self.site.now)

    def attempt_ended(self, attempt: Attempt) -> bool:
        return self._policy.attempt_ended(attempt)

    def host_reclaimed(self, host: Host, stop_by: float) -> None:
        self._policy.host_reclaimed(host, stop_by)
        calendar = self.site.fleet[host.id]
        latest_end = stop_by + host.turnover_seconds
        shortened = [replace(booking, end=min(booking.end, latest_end)) for booking in host.standby]
        self.site.fleet.put(calendar.with_standby(shortened))

    def pause_expired(self, task: Task) -> bool:
        return self._policy.pause_expired(task)

    # Forecasting the reserve

    def _schedule_forecast(self) -> None:
        next_hour = (self.site.now // HOUR + 1) * HOUR
        self.site.call_at(next_hour, self._forecast)

    def _forecast(self) -> None:
        demand = self._demand_in_last_hour()
        self._margin.observe(self._bound, demand)
        self._bound = self._margin.around(demand)
        if self._bound.fallback is Fallback.SHORT_HISTORY:
            self._reserve = Reserve()
        else:
            self._reserve = Reserve(Held(*self._bound.upper), is_trusted=self._bound.fallback is None)
        self._check()
        self._schedule_forecast()

    def _demand_in_last_hour(self) -> Array:
        demand: Array = measures.recent_demand(self.site, hours=1).demand[0]
        return demand

    # Starting and stopping tasks

    def _schedule_check(self, instant: float) -> None:
        if instant not in self._scheduled_checks:
            self._scheduled_checks.add(instant)
            self.site.call_at(instant, self._check)

    def _check(self) -> None:
        """Stop the standby tasks that must leave, and start others where there is room."""
        self._scheduled_checks.discard(self.site.now)
        self._evict()
        if self._admit():
            # The new tasks need their own stops scheduled.
            self._evict()

    def _admit(self) -> list[Booking]:
        fleet = self.site.fleet
        now = self.site.now
        running: set[str] = set()
        for calendar in fleet:
            running.update(booking.task for booking in calendar.host.standby)
        idle_gpus = sum(calendar.room(now).whole_gpus for calendar in fleet) - len(running)
        waiting = [request for request in self._requests if request.task not in running]
        if idle_gpus <= 0 or not waiting:
            return []
        admitted = admit(fleet, waiting[:idle_gpus], self._most_seconds, self._reserve, now).bookings
        for booking in admitted:
            calendar = fleet[booking.host]
            fleet.put(calendar.with_standby([*calendar.host.standby, booking]))
        return admitted

    def _evict(self) -> None:
        for calendar in list(self.site.fleet):
            self._evict_from(calendar)

    def _evict_from(self, calendar: Calendar) -> None:
        """Tell tasks to stop in time to save, remove those that are due to leave, and schedule checks for the rest."""
        now = self.site.now
        wanted = wanted_at(calendar, now)
        staying = []
        for booking in calendar.host.standby:
            must_leave_by = wanted.get(booking.task, booking.end) - calendar.host.turnover_seconds
            tell_at = must_leave_by - self._save_seconds
            if booking.task not in self._told_to_stop_at and tell_at <= now + _ROUNDING_SECONDS:
                self._told_to_stop_at[booking.task] = now
            told_at = self._told_to_stop_at.get(booking.task)
            next_change_at = tell_at if told_at is None else min(told_at + self._save_seconds, must_leave_by)
            if next_change_at > now + _ROUNDING_SECONDS:
                staying.append(booking)
                self._schedule_check(next_change_at)
            else:
                self._record_attempts(booking, told_at=self._told_to_stop_at.pop(booking.task))
        if len(staying) < len(calendar.host.standby):
            self.site.fleet.put(calendar.with_standby(staying))

    def _record_attempts(self, booking: Booking, told_at: float) -> None:
        """Record the work that a leaving task has saved, and any that it had no time to save."""
        task = self._tasks[booking.task]
        now = self.site.now
        cycle_seconds = _WORK_BETWEEN_SAVES_SECONDS + self._save_seconds
        run_seconds = max(0, told_at - booking.start - LAUNCH_SECONDS)
        whole_cycles, last_cycle_seconds = divmod(run_seconds, cycle_seconds)
        saved_seconds = whole_cycles * _WORK_BETWEEN_SAVES_SECONDS
        unsaved_seconds = min(last_cycle_seconds, _WORK_BETWEEN_SAVES_SECONDS)
        had_time_to_save = now + 2 * _ROUNDING_SECONDS >= told_at + self._save_seconds
        if had_time_to_save:
            self.site.attempts.append(Attempt(task, booking, saved_seconds + unsaved_seconds, now, Ending.SAVED))
        else:
            last_cycle = replace(booking, start=booking.start + whole_cycles * cycle_seconds)
            self.site.attempts.append(Attempt(task, booking, saved_seconds, now, Ending.SAVED))
            self.site.attempts.append(Attempt(task, last_cycle, unsaved_seconds, now, Ending.INTERRUPTED))


def _make_task(number: int, save_seconds: int) -> Task:
    return Task(
        id=f"standby {number}",
        job=Job(user="standby"),
        submitted_at=0,
        needs_seconds=math.inf,
        resumable=True,
        is_standby=True,
        launch_seconds=LAUNCH_SECONDS,
        grace_seconds=save_seconds,
    )


def _make_request(task: Task) -> Request:
    length = Length(prediction=None, default_seconds=0, stated_seconds=task.limit_seconds)
    return request_for(task, length.piece_time(task.launch_seconds + task.grace_seconds))
