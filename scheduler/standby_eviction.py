"""When standby tasks must leave, and how long a guaranteed task waits for that."""

from dataclasses import replace
from math import inf

from scheduler.calendar import Calendar
from scheduler.rules import GRACE_SECONDS
from scheduler.timeline import ALWAYS
from scheduler.types import Booking, Host, Request

SURPRISE_SECONDS = 1
"""A standby task's grace when a new task could start at once in its place."""


def wanted_at(calendar: Calendar, now: float, until: float = inf) -> dict[str, float]:
    """By standby task, when guaranteed work needs its place, if that is before `until`. The oldest stay longest."""
    host, near = calendar.host, [booking for booking in calendar.bookings.values() if booking.start < until]
    if not (host.standby and near):
        return {}
    # What the owner takes back is stopped in the owner's way.
    room, found = Calendar.of(replace(host, gpus=tuple(replace(gpu, lent=ALWAYS) for gpu in host.gpus)), near), {}
    first = min(booking.start for booking in near)
    for booking in host.standby:
        if (free_until := max(first, room.free_until(booking, now))) < min(booking.end, until):
            found[booking.task] = free_until
        if (end := min(booking.end, free_until)) > now:
            room = room.plus(replace(booking, start=now, end=end))
    return found


def cleared_at(request: Request, host: Host, now: float) -> float:
    """When a standby task's place can be had. A task that only moves up can spare the usual grace."""
    return now + (GRACE_SECONDS if request.is_moving_up else SURPRISE_SECONDS) + host.turnover_seconds


def evicts(booking: Booking, calendar: Calendar, now: float, until: float) -> bool:
    """Whether it takes a standby task's card, CPUs or memory before `until`."""
    wanted = wanted_at(calendar.plus(booking), now, until)
    on_its_cards = (other for other in calendar.host.standby if not set(other.gpus).isdisjoint(booking.gpus))
    return any(other.task in wanted for other in on_its_cards) or wanted != wanted_at(calendar, now, until)
