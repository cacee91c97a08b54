"""When standby tasks must leave, and how long a guaranteed task waits for that."""

from dataclasses import replace
from math import inf

from scheduler.calendar import Calendar
from scheduler.rules import GRACE_SECONDS
from scheduler.timeline import ALWAYS
from scheduler.types import Booking, Host, Request

SURPRISE_SECONDS = 1
"""The grace that a standby task gets when a new task could start at once in its place."""


def wanted_at(calendar: Calendar, now: float, until: float = inf) -> dict[str, float]:
    """Return when guaranteed work needs each standby task's place, for those that it needs before `until`.

    The oldest standby tasks stay longest.
    """
    host = calendar.host
    guaranteed = [booking for booking in calendar.bookings.values() if booking.start < until]
    if not host.standby or not guaranteed:
        return {}
    # The end of lent time is ignored here, because a task on a GPU that the owner takes back is stopped by that rule.
    always_lent = tuple(replace(gpu, lent=ALWAYS) for gpu in host.gpus)
    occupied = Calendar.of(replace(host, gpus=always_lent), guaranteed)
    first_guaranteed_start = min(booking.start for booking in guaranteed)
    wanted = {}
    for booking in host.standby:
        free_until = max(first_guaranteed_start, occupied.free_until(booking, now))
        if free_until < min(booking.end, until):
            wanted[booking.task] = free_until
        leaves_at = min(booking.end, free_until)
        if leaves_at > now:
            occupied = occupied.plus(replace(booking, start=now, end=leaves_at))
    return wanted


def cleared_at(request: Request, host: Host, now: float) -> float:
    """Return when a request can have a standby task's place. A task that only moves up waits for the usual grace."""
    grace_seconds = GRACE_SECONDS if request.is_moving_up else SURPRISE_SECONDS
    return now + grace_seconds + host.turnover_seconds


def evicts(booking: Booking, calendar: Calendar, now: float, until: float) -> bool:
    """Return whether a booking takes a standby task's card, CPUs or memory before `until`."""
    wanted_with_booking = wanted_at(calendar.plus(booking), now, until)
    for standby in calendar.host.standby:
        shares_a_card = not set(standby.gpus).isdisjoint(booking.gpus)
        if shares_a_card and standby.task in wanted_with_booking:
            return True
    return wanted_with_booking != wanted_at(calendar, now, until)
