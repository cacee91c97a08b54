"""Making a booking longer, and moving waiting tasks out of its way within their promises."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from heapq import heappop, heappush

from scheduler.calendar import Calendar
from scheduler.fleet import Fleet
from scheduler.placement import place
from scheduler.types import Booking, Waiting

_MAX_MOVES = 16
_RUN_ON_SECONDS, _RUN_ON_SHARE = 60, 0.25


def stretch(fleet: Fleet, booking: Booking, end: float, waiting: Iterable[Waiting], now: float) -> list[Booking] | None:
    """Lengthen a booking to `end`. `waiting` are the tasks on its host that may move, which they can do to any host.

    Return every booking that changes, the longer one first. None if it cannot be done, and the old plan stands.
    """
    fleet, longer = fleet.copy(), replace(booking, end=end)
    movable = {item.booking.task: item for item in waiting if item.booking.task != booking.task}
    fleet.release(booking)
    changed: list[Booking] = []
    homeless: list[tuple[float, str, Waiting]] = []
    coming: Booking | None = longer
    while coming and len(changed) <= _MAX_MOVES:
        in_the_way = _in_the_way(fleet[coming.host], coming, [item.booking for item in movable.values()], now)
        if in_the_way is None:
            return None
        for other in in_the_way:
            fleet.release(other)
            item = movable.pop(other.task)
            heappush(homeless, (item.request.start_by, other.task, item))
        fleet.book(coming)
        changed.append(coming)
        if not homeless:
            return changed
        *_, item = heappop(homeless)
        coming = place(item.request, fleet, now) or _pushing_others(item, fleet, movable.values(), now)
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
    """Another step of time for a task that has outlasted its booking, or as much of one as there is."""
    calendar = fleet[booking.host]
    usual = wanted_seconds or int(booking.run_seconds * _RUN_ON_SHARE)
    step = min(most_seconds, max(_RUN_ON_SECONDS, usual))
    free = min(step, room_after(calendar, booking, now))
    if free < step:
        next_step = replace(booking, start=booking.end, end=booking.end + step)
        firm = _without(calendar, (item.booking for item in waiting if item.booking.overlaps(next_step)))
        step = min(step, room_after(firm, booking, now))
    if step > free and (changed := stretch(fleet, booking, booking.end + step, waiting, now)):
        return [replace(changed[0], run_seconds=booking.run_seconds + step), *changed[1:]]
    return [replace(booking, end=booking.end + free, run_seconds=booking.run_seconds + free)] if free > 0 else []


def room_after(calendar: Calendar, booking: Booking, now: float) -> int:
    """The seconds that are free right after a booking, with nothing moved."""
    until = calendar.without(booking.task).free_until(booking, max(booking.start, now))
    return math.floor(min(max(0, until - booking.end), 2**31))


def _in_the_way(calendar: Calendar, coming: Booking, movable: Iterable[Booking], now: float) -> list[Booking] | None:
    """The fewest bookings that must go for `coming` to fit. None if even all of them would not be enough."""
    if calendar.fits(coming, now):
        return []
    near = sorted((other for other in movable if other.overlaps(coming)), key=lambda other: other.start)
    # Most often it is only the GPUs that are taken, and not the CPUs or the memory.
    on_its_gpus = [other for other in near if not set(other.gpus).isdisjoint(coming.gpus)]
    for suspects in (on_its_gpus, near):
        if (cleared := _without(calendar, suspects)).fits(coming, now):
            cleared, leaving = cleared.plus(coming), []
            for other in suspects:
                if cleared.fits(other, now):
                    cleared = cleared.plus(other)
                else:
                    leaving.append(other)
            return leaving
    return None


def _pushing_others(item: Waiting, fleet: Fleet, movable: Iterable[Waiting], now: float) -> Booking | None:
    """A place on its own host that is taken only by tasks which can wait at least as long."""
    old, start_by = item.booking, item.request.start_by
    reach = replace(old, end=start_by + old.end - old.start)
    patient = (o.booking for o in movable if o.request.start_by >= start_by and o.booking.overlaps(reach))
    return place(item.request, fleet.only([_without(fleet[old.host], patient)]), now)


def _without(calendar: Calendar, bookings: Iterable[Booking]) -> Calendar:
    leaving = {booking.task for booking in bookings}
    staying = [booking for booking in calendar.bookings.values() if booking.task not in leaving]
    if len(staying) < len(leaving):
        return reduce(Calendar.plus, staying, calendar.emptied)
    return reduce(Calendar.without, leaving, calendar)
