"""The simulated site: a clock, hosts that run what is booked on them, and a record of what happened."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import IntEnum
from functools import partial
from heapq import heappop, heappush
from itertools import count

from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Booking, Calendar, Fleet, Host

Progress = Callable[[float], None]
"""Told the share of the work that is done."""


class Policy(ABC):
    """Decides what runs where, through `book`, `unbook` and `lengthen` of its site."""

    resumes = False
    """Whether a resumable task keeps its work when it is stopped."""

    def __init__(self, site: "Site") -> None:
        self.site = site

    @abstractmethod
    def plan(self, *, freed: bool) -> None:
        """Something has happened. `freed` says that there may be room which was not there at the last call."""

    def run_on(self, task: Task) -> None:  # noqa: B027
        """A task has come to the end of its booking. Unless that is lengthened now, it is stopped."""

    def ended(self, attempt: Attempt) -> bool:
        """Return whether a task that has not finished goes back into the queue."""
        return attempt.ending is Ending.INTERRUPTED

    def host_changed(self, host: Host) -> None:  # noqa: B027
        """A host has gone away or come back, without notice."""


class _Turn(IntEnum):
    """The order of what happens at one instant."""

    END = 0
    CHANGE = 1
    SUBMIT = 2
    PLAN = 3
    START = 4


class Site:
    def __init__(self, hosts: Iterable[Host], now: float) -> None:
        self.now, self.fleet = now, Fleet(map(Calendar.of, hosts))
        self.pending: dict[str, Task] = {}
        self.tasks: dict[str, Task] = {}
        self.planned: dict[str, Booking] = {}
        self.running: dict[str, Booking] = {}
        self.attempts: list[Attempt] = []
        self.broken_promises = 0
        self._events: list[tuple[float, _Turn, int, Callable[[], None]]] = []
        self._order = count()
        self._policy: Policy
        self._is_plan_due = self._freed = False

    # Setting the scene

    def submit(self, task: Task) -> None:
        self.tasks[task.id] = task
        self._at(task.submitted_at, _Turn.SUBMIT, partial(self._queue, task))

    def change_host(self, instant: float, host_id: str, change: Callable[[Host], Host]) -> None:
        self._at(instant, _Turn.CHANGE, lambda: self._change_host(change(self.fleet[host_id].host)))

    def replan_at(self, instant: float) -> None:
        self._at(instant, _Turn.CHANGE, partial(self._wake, freed=True))

    def run(self, policy: Policy, until: float, progress: Progress) -> None:
        self._policy, began = policy, self.now
        while self._events and self._events[0][0] <= until:
            self.now, _, _, happen = heappop(self._events)
            happen()
            progress((self.now - began) / max(until - began, 1))
        self.now = until
        for booking in self.running.values():
            self._record(booking, Ending.RUNNING)
        overdue = (self.tasks[task_id] for task_id in [*self.pending, *self.planned])
        self.broken_promises += sum(task.promised_start is not None and task.promised_start < until for task in overdue)

    # For policies

    def book(self, *bookings: Booking) -> None:
        """Give waiting tasks their places, or new ones."""
        for booking in bookings:
            self.unbook(booking.task)
        for booking in bookings:
            self._claim(booking)
            del self.pending[booking.task]
            self.planned[booking.task] = booking
            self._at(booking.start, _Turn.START, partial(self._start, booking))

    def unbook(self, task_id: str) -> None:
        if old := self.planned.pop(task_id, None):
            self.fleet.release(old)
            self.pending[task_id] = self.tasks[task_id]

    def lengthen(self, longer: Booking, *moved: Booking) -> None:
        for booking in moved:
            self.unbook(booking.task)
        self.fleet.release(longer)
        self._claim(longer)
        self.running[longer.task] = longer
        self.book(*moved)

    def call_at(self, instant: float, happen: Callable[[], None]) -> None:
        """Before anything starts at that instant."""
        self._at(instant, _Turn.CHANGE, happen)

    def promise(self, task: Task, start_by: float, run_seconds: int) -> None:
        """The site holds the policy to it."""
        self.broken_promises += task.promised_start is not None and task.promised_start < start_by
        task.promised_start, task.promised_seconds = start_by, run_seconds
        task.was_promised_at_once |= self.now == task.submitted_at

    # What hosts do

    def _claim(self, booking: Booking) -> None:
        if not self.fleet[booking.host].fits(booking, self.now):
            raise RuntimeError(f"The policy has booked what is not free: {booking}.")
        self.fleet.book(booking)

    def _queue(self, task: Task) -> None:
        self.pending[task.id] = task
        self._wake(freed=False)

    def _start(self, booking: Booking) -> None:
        task = self.tasks[booking.task]
        if self.planned.get(task.id) is not booking:
            return  # it has moved
        if not self.fleet[booking.host].host.online:
            self.unbook(task.id)
            task.displaced = True
            self._wake(freed=False)
            return
        if task.promised_start is not None:
            self.broken_promises += self.now > task.promised_start or booking.run_seconds < task.promised_seconds
        on_standby = (uuid for other in self.fleet[booking.host].host.standby for uuid in other.gpus)
        self.broken_promises += not set(booking.gpus).isdisjoint(on_standby)
        task.promised_start, task.displaced = None, False
        self.running[task.id] = self.planned.pop(task.id)
        self._await_end(booking)

    def _await_end(self, booking: Booking) -> None:
        task = self.tasks[booking.task]
        seconds = min(task.needs_seconds - task.saved_seconds, booking.run_seconds)
        self._at(booking.start + task.launch_seconds + seconds, _Turn.END, partial(self._reach_end, booking))

    def _reach_end(self, booking: Booking) -> None:
        task = self.tasks[booking.task]
        if self.running.get(task.id) is not booking:
            return  # its host has gone
        if task.needs_seconds - task.saved_seconds <= booking.run_seconds:
            self._end(booking, Ending.FINISHED)
            return
        self._policy.run_on(task)
        if self.running[task.id] is not booking:
            self._await_end(self.running[task.id])
        elif task.resumable and self._policy.resumes:
            self._at(self.now + task.grace_seconds, _Turn.END, partial(self._end, booking, Ending.SAVED))
        else:
            self._end(booking, Ending.OUTRAN)

    def _end(self, booking: Booking, ending: Ending) -> None:
        task = self.tasks[booking.task]
        if self.running.get(task.id) is not booking:
            return
        self.fleet.release(self.running.pop(task.id))
        attempt = self._record(booking, ending)
        if ending is Ending.FINISHED:
            task.finished_at = self.now
        elif ending is Ending.SAVED:
            task.saved_seconds += booking.run_seconds
        else:
            task.restarts += 1
            task.displaced = ending is Ending.INTERRUPTED
            if ending is Ending.OUTRAN:
                task.outlasted_seconds = max(task.outlasted_seconds, booking.run_seconds)
        if self._policy.ended(attempt) and ending is not Ending.FINISHED:
            self.pending[task.id] = task
        self._wake(freed=True)

    def _record(self, booking: Booking, ending: Ending) -> Attempt:
        task = self.tasks[booking.task]
        worked = max(0, min(self.now - booking.start - task.launch_seconds, booking.run_seconds))
        self.attempts.append(attempt := Attempt(task, booking, worked, self.now, ending))
        return attempt

    def _change_host(self, host: Host) -> None:
        was_online = self.fleet[host.id].host.online
        self.update_host(host)
        if was_online and not host.online:
            for booking in [booking for booking in self.running.values() if booking.host == host.id]:
                self._end(booking, Ending.INTERRUPTED)
        if was_online != host.online:
            self._policy.host_changed(host)
        self._wake(freed=True)

    def update_host(self, host: Host) -> None:
        self.fleet.put(Calendar.of(host, self.fleet[host.id].bookings.values()))

    def _wake(self, *, freed: bool) -> None:
        self._freed |= freed
        if not self._is_plan_due:
            self._is_plan_due = True
            self._at(self.now, _Turn.PLAN, self._plan)

    def _plan(self) -> None:
        freed, self._freed, self._is_plan_due = self._freed, False, False
        self._policy.plan(freed=freed)

    def _at(self, instant: float, turn: _Turn, happen: Callable[[], None]) -> None:
        heappush(self._events, (instant, turn, next(self._order), happen))


def switched(online: bool) -> Callable[[Host], Host]:
    return lambda host: replace(host, online=online)
