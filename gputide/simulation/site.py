"""The simulated site: a clock, hosts that run what is booked on them, and a record of what happened."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Booking, Calendar, Fleet, Host

Progress = Callable[[float], None]
"""A callback that is told the share of the work that is done."""


class Policy(ABC):
    """Decides what runs where, through `book`, `unbook` and `lengthen` of its site."""

    resumes = False
    """Whether a resumable task keeps its work when it is stopped."""

    def __init__(self, site: "Site") -> None:
        self.site = site

    @abstractmethod
    def plan(self, *, freed: bool) -> None:
        """Book tasks after a change. `freed` says that there may be room which was not there at the last call."""

    def run_on(self, task: Task) -> None:  # noqa: B027
        """Handle a task that has come to the end of its booking. Unless that is lengthened now, the task is stopped."""

    def attempt_ended(self, attempt: Attempt) -> bool:
        """Handle the end of an attempt, and return whether a task that has not finished goes back into the queue."""
        return attempt.ending is Ending.INTERRUPTED

    def host_changed(self, host: Host) -> None:  # noqa: B027
        """Handle a host that has gone away or come back, without notice."""


class _Phase(IntEnum):
    """The order of what happens at one instant."""

    END = 0
    CHANGE = 1
    SUBMIT = 2
    PLAN = 3
    START = 4


class _Event(NamedTuple):
    instant: float
    phase: _Phase
    sequence_number: int
    action: Callable[[], None]


class Site:
    """A discrete-event simulation. A task that has arrived and not ended is in `pending`, `planned` or `running`."""

    def __init__(self, hosts: Iterable[Host], now: float) -> None:
        self.now = now
        self.fleet = Fleet(map(Calendar.of, hosts))
        self.tasks: dict[str, Task] = {}
        self.pending: dict[str, Task] = {}
        self.planned: dict[str, Booking] = {}
        self.running: dict[str, Booking] = {}
        self.attempts: list[Attempt] = []
        self.broken_promises = 0
        self._events: list[_Event] = []
        self._sequence_numbers = count()
        self._policy: Policy
        self._is_plan_due = False
        self._is_room_freed = False

    # Setting up and running

    def submit(self, task: Task) -> None:
        self.tasks[task.id] = task
        self._schedule(task.submitted_at, _Phase.SUBMIT, partial(self._enqueue, task))

    def change_host(self, instant: float, host_id: str, change: Callable[[Host], Host]) -> None:
        self._schedule(instant, _Phase.CHANGE, partial(self._apply_host_change, host_id, change))

    def replan_at(self, instant: float) -> None:
        self._schedule(instant, _Phase.CHANGE, partial(self._request_plan, freed=True))

    def run(self, policy: Policy, until: float, progress: Progress) -> None:
        self._policy = policy
        began_at = self.now
        while self._events and self._events[0].instant <= until:
            event = heappop(self._events)
            self.now = event.instant
            event.action()
            progress((self.now - began_at) / max(until - began_at, 1))
        self.now = until
        for booking in self.running.values():
            self._record_attempt(booking, Ending.RUNNING)
        for task_id in [*self.pending, *self.planned]:
            promised_start = self.tasks[task_id].promised_start
            if promised_start is not None and promised_start < until:
                self.broken_promises += 1

    # For policies

    def book(self, *bookings: Booking) -> None:
        """Give waiting tasks their places, or new ones."""
        for booking in bookings:
            self.unbook(booking.task)
        for booking in bookings:
            self._add_to_fleet(booking)
            del self.pending[booking.task]
            self.planned[booking.task] = booking
            self._schedule(booking.start, _Phase.START, partial(self._start, booking))

    def unbook(self, task_id: str) -> None:
        if booking := self.planned.pop(task_id, None):
            self.fleet.release(booking)
            self.pending[task_id] = self.tasks[task_id]

    def lengthen(self, longer: Booking, *moved: Booking) -> None:
        """Give a running task a longer booking, and move the tasks that were in its way."""
        for booking in moved:
            self.unbook(booking.task)
        self.fleet.release(longer)
        self._add_to_fleet(longer)
        self.running[longer.task] = longer
        self.book(*moved)

    def call_at(self, instant: float, action: Callable[[], None]) -> None:
        """Call `action` at an instant, before anything starts then."""
        self._schedule(instant, _Phase.CHANGE, action)

    def promise(self, task: Task, start_by: float, run_seconds: int) -> None:
        """Record a promise, to which the site holds the policy. Replacing a promise by a later one breaks it."""
        if task.promised_start is not None and task.promised_start < start_by:
            self.broken_promises += 1
        task.promised_start = start_by
        task.promised_seconds = run_seconds
        if self.now == task.submitted_at:
            task.was_promised_at_once = True

    def update_host(self, host: Host) -> None:
        """Replace a host's description, and keep its bookings."""
        self.fleet.put(Calendar.of(host, self.fleet[host.id].bookings.values()))

    # What hosts do

    def _add_to_fleet(self, booking: Booking) -> None:
        if not self.fleet[booking.host].fits(booking, self.now):
            raise RuntimeError(f"The policy has booked what is not free: {booking}.")
        self.fleet.book(booking)

    def _enqueue(self, task: Task) -> None:
        self.pending[task.id] = task
        self._request_plan(freed=False)

    def _start(self, booking: Booking) -> None:
        task = self.tasks[booking.task]
        if self.planned.get(task.id) is not booking:
            return  # The task has moved.
        host = self.fleet[booking.host].host
        if not host.online:
            self.unbook(task.id)
            task.displaced = True
            self._request_plan(freed=False)
            return
        self._count_promises_broken_at_start(task, booking, host)
        task.promised_start = None
        task.displaced = False
        self.running[task.id] = self.planned.pop(task.id)
        self._schedule_end_of_run(booking)

    def _count_promises_broken_at_start(self, task: Task, booking: Booking, host: Host) -> None:
        if task.promised_start is not None:
            is_late = self.now > task.promised_start
            is_shortened = booking.run_seconds < task.promised_seconds
            if is_late or is_shortened:
                self.broken_promises += 1
        is_standby_in_the_way = any(not set(booking.gpus).isdisjoint(standby.gpus) for standby in host.standby)
        if is_standby_in_the_way:
            self.broken_promises += 1

    def _schedule_end_of_run(self, booking: Booking) -> None:
        task = self.tasks[booking.task]
        run_seconds = min(task.needs_seconds - task.saved_seconds, booking.run_seconds)
        ends_at = booking.start + task.launch_seconds + run_seconds
        self._schedule(ends_at, _Phase.END, partial(self._reach_end_of_run, booking))

    def _reach_end_of_run(self, booking: Booking) -> None:
        """Finish a task, or else let it run on, save its work or be stopped."""
        task = self.tasks[booking.task]
        if self.running.get(task.id) is not booking:
            return  # The task's host has gone.
        if task.needs_seconds - task.saved_seconds <= booking.run_seconds:
            self._end_attempt(booking, Ending.FINISHED)
            return
        self._policy.run_on(task)
        was_lengthened = self.running[task.id] is not booking
        if was_lengthened:
            self._schedule_end_of_run(self.running[task.id])
        elif task.resumable and self._policy.resumes:
            self._schedule(self.now + task.grace_seconds, _Phase.END, partial(self._end_attempt, booking, Ending.SAVED))
        else:
            self._end_attempt(booking, Ending.OUTRAN)

    def _end_attempt(self, booking: Booking, ending: Ending) -> None:
        task = self.tasks[booking.task]
        if self.running.get(task.id) is not booking:
            return
        del self.running[task.id]
        self.fleet.release(booking)
        attempt = self._record_attempt(booking, ending)
        if ending is Ending.FINISHED:
            task.finished_at = self.now
        elif ending is Ending.SAVED:
            task.saved_seconds += booking.run_seconds
        else:
            task.restarts += 1
            task.displaced = ending is Ending.INTERRUPTED
            if ending is Ending.OUTRAN:
                task.outlasted_seconds = max(task.outlasted_seconds, booking.run_seconds)
        may_run_again = self._policy.attempt_ended(attempt)
        if may_run_again and ending is not Ending.FINISHED:
            self.pending[task.id] = task
        self._request_plan(freed=True)

    def _record_attempt(self, booking: Booking, ending: Ending) -> Attempt:
        task = self.tasks[booking.task]
        seconds_since_launch = self.now - booking.start - task.launch_seconds
        worked_seconds = max(0, min(seconds_since_launch, booking.run_seconds))
        attempt = Attempt(task, booking, worked_seconds, left_at=self.now, ending=ending)
        self.attempts.append(attempt)
        return attempt

    def _apply_host_change(self, host_id: str, change: Callable[[Host], Host]) -> None:
        before = self.fleet[host_id].host
        after = change(before)
        self.update_host(after)
        if before.online and not after.online:
            interrupted = [booking for booking in self.running.values() if booking.host == host_id]
            for booking in interrupted:
                self._end_attempt(booking, Ending.INTERRUPTED)
        if before.online != after.online:
            self._policy.host_changed(after)
        self._request_plan(freed=True)

    # Events

    def _request_plan(self, *, freed: bool) -> None:
        """Have the policy plan once at this instant, however many changes ask for it."""
        if freed:
            self._is_room_freed = True
        if not self._is_plan_due:
            self._is_plan_due = True
            self._schedule(self.now, _Phase.PLAN, self._plan)

    def _plan(self) -> None:
        freed = self._is_room_freed
        self._is_room_freed = False
        self._is_plan_due = False
        self._policy.plan(freed=freed)

    def _schedule(self, instant: float, phase: _Phase, action: Callable[[], None]) -> None:
        heappush(self._events, _Event(instant, phase, next(self._sequence_numbers), action))
