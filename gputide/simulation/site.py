"""The simulated site: a clock, hosts that run what is booked on them, and a record of what happened."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from gputide.core.pausing import MAX_UNBOOKED_SECONDS
from gputide.core.units import DAY
from gputide.simulation.events import Events, Phase
from gputide.simulation.pauses import Pauses
from gputide.simulation.policy import Policy
from gputide.simulation.tasks import Attempt, Ending, Task
from scheduler import Booking, Calendar, Fleet, Host

Progress = Callable[[float], None]
"""A callback that is told the share of the work that is done."""


class Site:
    """A discrete-event simulation. A task that has arrived and not ended is in `pending`, `planned` or `running`."""

    def __init__(self, hosts: Iterable[Host], now: float, *, failed_pause_share: float = 0, seed: int = 0) -> None:
        self.now = now
        self.fleet = Fleet(map(Calendar.of, hosts))
        self.tasks: dict[str, Task] = {}
        self.pending: dict[str, Task] = {}
        """A task that joins the queue, or joins it again, comes last."""
        self.planned: dict[str, Booking] = {}
        self.running: dict[str, Booking] = {}
        self.attempts: list[Attempt] = []
        self.broken_promises = 0
        self.withdrawn_promises = 0
        """The promises that were not kept because an owner had taken their places back."""
        self._events = Events()
        self._pauses = Pauses(self.fleet, self.attempts, failed_pause_share, seed)
        self._policy: Policy
        self._is_plan_due = False
        self._is_room_freed = False

    # Setting up and running

    def submit(self, task: Task) -> None:
        self.tasks[task.id] = task
        self._events.add(task.submitted_at, Phase.SUBMIT, partial(self._enqueue, task))

    def change_host(self, instant: float, host_id: str, change: Callable[[Host], Host]) -> None:
        self._events.add(instant, Phase.CHANGE, partial(self._apply_host_change, host_id, change))

    def replan_at(self, instant: float) -> None:
        self._events.add(instant, Phase.CHANGE, partial(self._request_plan, freed=True))

    def run(self, policy: Policy, until: float, progress: Progress) -> None:
        self._policy = policy
        began_at = self.now
        for event in self._events.take_until(until):
            self.now = event.instant
            event.action()
            progress((self.now - began_at) / max(until - began_at, 1))
        self.now = until
        for booking in self.running.values():
            self._record_attempt(booking, Ending.RUNNING)
        for task_id in [*self.pending, *self.planned]:
            self._count_if_late(self.tasks[task_id], until)

    # For policies

    def book(self, *bookings: Booking) -> None:
        """Give waiting tasks their places, or new ones."""
        for booking in bookings:
            self.unbook(booking.task)
        for booking in bookings:
            self._add_to_fleet(booking)
            del self.pending[booking.task]
            self.planned[booking.task] = booking
            self._events.add(booking.start, Phase.START, partial(self._start, booking))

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
        self._events.add(instant, Phase.CHANGE, action)

    def promise(self, task: Task, start_by: float, run_seconds: int) -> None:
        """Record a promise, to which the site holds the policy. Replacing a promise by a later one breaks it."""
        self._count_if_late(task, start_by)
        task.is_place_reclaimed = False
        task.promised_start = start_by
        task.promised_seconds = run_seconds
        if self.now == task.submitted_at:
            task.was_promised_at_once = True

    def update_host(self, host: Host) -> None:
        """Replace a host's description, and keep its bookings."""
        calendar = self.fleet[host.id]
        self.fleet.put(Calendar.of(host, calendar.bookings.values(), calendar.paused_mib))

    # For reclaims

    def displace(self, task_id: str) -> None:
        self.unbook(task_id)
        self.tasks[task_id].displaced = True
        self.tasks[task_id].is_place_reclaimed = True

    def stop_early(self, booking: Booking, stop_by: float) -> None:
        """Shorten a running task's booking so that by `stop_by` it has been paused or told to stop."""
        task = self.tasks[booking.task]
        task.is_place_reclaimed = True
        run_seconds = max(0, int(stop_by - booking.pause_seconds - booking.start - task.start_up_seconds))
        if run_seconds < booking.run_seconds:
            shorter = replace(booking, run_seconds=run_seconds, end=booking.end - booking.run_seconds + run_seconds)
            self.fleet.release(booking)
            self.fleet.book(shorter)
            self.running[task.id] = shorter
            self._schedule_end_of_run(shorter)

    def report_reclaim(self, host_id: str, stop_by: float) -> None:
        self._policy.host_reclaimed(self.fleet[host_id].host, stop_by)
        self._request_plan(freed=True)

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
        task.is_place_reclaimed = False
        self._pauses.free_room(booking)
        self.running[task.id] = self.planned.pop(task.id)
        self._schedule_end_of_run(booking)

    def _count_if_late(self, task: Task, start: float) -> None:
        if task.promised_start is None or start <= task.promised_start:
            return
        if task.is_place_reclaimed:
            self.withdrawn_promises += 1
        else:
            self.broken_promises += 1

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
        ends_at = booking.start + task.start_up_seconds + run_seconds
        self._events.add(ends_at, Phase.END, partial(self._reach_end_of_run, booking))

    def _reach_end_of_run(self, booking: Booking) -> None:
        """Finish a task, or else let it run on, save its work, be paused or be stopped."""
        task = self.tasks[booking.task]
        if self.running.get(task.id) is not booking:
            return  # The task's host has gone, or has been taken back.
        if task.needs_seconds - task.saved_seconds <= booking.run_seconds:
            self._end_attempt(booking, Ending.FINISHED)
            return
        self._policy.run_on(task)
        was_lengthened = self.running[task.id] is not booking
        if was_lengthened:
            self._schedule_end_of_run(self.running[task.id])
        elif task.resumable and self._policy.resumes:
            self._events.add(
                self.now + task.grace_seconds, Phase.END, partial(self._end_attempt, booking, Ending.SAVED)
            )
        else:
            self._pause_or_stop(task, booking)

    def _pause_or_stop(self, task: Task, booking: Booking) -> None:
        if_stopped = Ending.INTERRUPTED if task.is_place_reclaimed else Ending.OUTRAN
        if not self._pauses.is_possible(task, booking):
            self._end_attempt(booking, if_stopped)
            return
        self._pauses.take_room(booking)
        ending = if_stopped if self._pauses.draw_failure() else Ending.PAUSED
        self._events.add(self.now + booking.pause_seconds, Phase.END, partial(self._end_attempt, booking, ending))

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
        elif ending is Ending.PAUSED:
            task.displaced = True
            self._pauses.keep_latest_attempt()
            self.call_at(self.now + MAX_UNBOOKED_SECONDS, partial(self._expire_if_unbooked, booking))
        else:
            self._restart(task, booking, ending)
        may_run_again = self._policy.attempt_ended(attempt)
        if may_run_again and ending is not Ending.FINISHED:
            self.pending[task.id] = task
        self._request_plan(freed=True)

    def _restart(self, task: Task, booking: Booking, ending: Ending) -> None:
        task.restarts += 1
        task.displaced = ending is Ending.INTERRUPTED
        if ending is Ending.OUTRAN:
            task.outlasted_seconds = max(task.outlasted_seconds, task.paused_seconds + booking.run_seconds)
        self._pauses.free_room(booking)
        self._pauses.lose_pieces(task)

    def _expire_if_unbooked(self, paused_in: Booking) -> None:
        task = self.tasks[paused_in.task]
        if task.paused_in is not paused_in:
            return
        if task.id in self.planned:
            # The task may yet lose its place.
            self.call_at(self.now + DAY, partial(self._expire_if_unbooked, paused_in))
        elif task.id in self.pending:
            self._restart(task, paused_in, Ending.INTERRUPTED)
            del self.pending[task.id]
            if self._policy.pause_expired(task):
                self.pending[task.id] = task
            self._request_plan(freed=True)

    def _record_attempt(self, booking: Booking, ending: Ending) -> Attempt:
        task = self.tasks[booking.task]
        seconds_since_launch = self.now - booking.start - task.start_up_seconds
        worked_seconds = max(0, min(seconds_since_launch, booking.run_seconds))
        attempt = Attempt(task, booking, worked_seconds, self.now, ending, earlier_seconds=task.paused_seconds)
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
            self._events.add(self.now, Phase.PLAN, self._plan)

    def _plan(self) -> None:
        freed = self._is_room_freed
        self._is_room_freed = False
        self._is_plan_due = False
        self._policy.plan(freed=freed)
