"""Making a booking longer, and moving waiting tasks out of its way within their promises."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import heappop, heappush

from scheduler.calendar import Calendar
from scheduler.fleet import Fleet
from scheduler.placement import place
from scheduler.types import Booking, Waiting

_MAX_MOVES = 16
# A task runs on in steps of this share of its booked time, but of at least this many seconds.
_RUN_ON_SHARE = 0.25
_MIN_RUN_ON_SECONDS = 60
_ENDLESS_SECONDS = 2**31


def stretch(fleet: Fleet, booking: Booking, end: float, waiting: Iterable[Waiting], now: float) -> list[Booking] | None:
    """Lengthen a booking to `end`. `waiting` are the tasks on its host that may move, which they can do to any host.

    Return every booking that changes, the longer one first. Return None if it cannot be done, and the old plan stands.
    """
    fleet = fleet.copy()
    fleet.release(booking)
    movable = {item.booking.task: item for item in waiting if item.booking.task != booking.task}
    changed: list[Booking] = []
    # This heap holds the tasks that have lost their places, with the earliest promise first.
    unplaced: list[tuple[float, str, Waiting]] = []
    incoming: Booking | None = replace(booking, end=end)
    while incoming and len(changed) <= _MAX_MOVES:
        movable_bookings = [item.booking for item in movable.values()]
        in_the_way = _bookings_in_the_way(fleet[incoming.host], incoming, movable_bookings, now)
        if in_the_way is None:
            return None
        for other in in_the_way:
            fleet.release(other)
            item = movable.pop(other.task)
            heappush(unplaced, (item.request.start_by, other.task, item))
        fleet.book(incoming)
        changed.append(incoming)
        if not unplaced:
            return changed
        _, _, item = heappop(unplaced)
        incoming = place(item.request, fleet, now)
        if incoming is None:
            incoming = _place_by_pushing_others(item, fleet, movable.values(), now)
    return None


def run_on(
    fleet: Fleet,
    booking: Booking,
    waiting: Sequence[Waiting],
    now: float,
    *,
    most_seconds: int,
    wanted_seconds: int = 0,
) -> list[Booking]:
    """Give another step of time to a task that has outlasted its booking, or as much of a step as there is.

    Return every booking that changes, the longer one first.
    """
    calendar = fleet[booking.host]
    step_seconds = wanted_seconds or int(booking.run_seconds * _RUN_ON_SHARE)
    step_seconds = min(most_seconds, max(_MIN_RUN_ON_SECONDS, step_seconds))
    free_seconds = min(step_seconds, room_after(calendar, booking, now))

    if free_seconds < step_seconds:
        # Shorten the step to what would be free if the waiting tasks in it moved away.
        step = replace(booking, start=booking.end, end=booking.end + step_seconds)
        movable = [item.booking for item in waiting if item.booking.overlaps(step)]
        step_seconds = min(step_seconds, room_after(_without_bookings(calendar, movable), booking, now))

    if free_seconds < step_seconds:
        changed = stretch(fleet, booking, booking.end + step_seconds, waiting, now)
        if changed:
            longer, *moved = changed
            return [replace(longer, run_seconds=booking.run_seconds + step_seconds), *moved]

    if free_seconds > 0:
        return [replace(booking, end=booking.end + free_seconds, run_seconds=booking.run_seconds + free_seconds)]
    return []


def room_after(calendar: Calendar, booking: Booking, now: float) -> int:
    """Return the seconds that are free right after a booking, with nothing moved."""
    free_until = calendar.without(booking.task).free_until(booking, max(booking.start, now))
    free_seconds = max(0, free_until - booking.end)
    return math.floor(min(free_seconds, _ENDLESS_SECONDS))


def _bookings_in_the_way(
    calendar: Calendar, incoming: Booking, movable: Iterable[Booking], now: float
) -> list[Booking] | None:
    """Return the fewest bookings that must go for `incoming` to fit, or None if even all would not be enough."""
    if calendar.fits(incoming, now):
        return []
    overlapping = [other for other in movable if other.overlaps(incoming)]
    overlapping.sort(key=lambda other: other.start)
    # Most often only the GPUs are taken, and not the CPUs or the memory. So the bookings on those are tried first.
    on_same_gpus = [other for other in overlapping if not set(other.gpus).isdisjoint(incoming.gpus)]
    for removed in (on_same_gpus, overlapping):
        cleared = _without_bookings(calendar, removed)
        if cleared.fits(incoming, now):
            return _bookings_that_no_longer_fit(cleared.plus(incoming), removed, now)
    return None


def _bookings_that_no_longer_fit(calendar: Calendar, bookings: Iterable[Booking], now: float) -> list[Booking]:
    """Put the bookings back one by one, and return those for which there is no room."""
    left_out = []
    for booking in bookings:
        if calendar.fits(booking, now):
            calendar = calendar.plus(booking)
        else:
            left_out.append(booking)
    return left_out


def _place_by_pushing_others(item: Waiting, fleet: Fleet, movable: Iterable[Waiting], now: float) -> Booking | None:
    """Find a place on the task's own host that is taken only by tasks which can wait at least as long."""
    old = item.booking
    start_by = item.request.start_by
    up_to_latest_end = replace(old, end=start_by + old.end - old.start)
    can_wait = [
        other.booking
        for other in movable
        if other.request.start_by >= start_by and other.booking.overlaps(up_to_latest_end)
    ]
    cleared = _without_bookings(fleet[old.host], can_wait)
    return place(item.request, fleet.only([cleared]), now)


def _without_bookings(calendar: Calendar, bookings: Iterable[Booking]) -> Calendar:
    leaving_tasks = {booking.task for booking in bookings}
    staying = [booking for booking in calendar.bookings.values() if booking.task not in leaving_tasks]
    # Each change copies the calendar, so take whichever way needs fewer changes.
    if len(staying) < len(leaving_tasks):
        calendar = calendar.emptied.with_paused(calendar.paused_mib)
        for booking in staying:
            calendar = calendar.plus(booking)
    else:
        for task in leaving_tasks:
            calendar = calendar.without(task)
    return calendar
