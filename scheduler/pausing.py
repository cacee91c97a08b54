"""Who gets a host's room for paused tasks, both when tasks are booked and when they have to stop."""

from dataclasses import replace
from math import inf

from gputide.core.pausing import is_too_young_for_room
from scheduler.calendar import Calendar
from scheduler.fleet import Fleet
from scheduler.pieces import pieces
from scheduler.placement import can_place
from scheduler.shorter_bookings import PATIENCE_SECONDS, settle, shortest_times
from scheduler.types import Booking, Request


def has_pause_room(fleet: Fleet) -> bool:
    return any(calendar.free_pause_mib > 0 for calendar in fleet)


def pause_mib_at_stop(calendar: Calendar, booking: Booking) -> int:
    """Return the room in which a running task may be paused now.

    A task that was promised none leaves enough for the tasks that began before it, which have more work to lose.
    """
    left_mib = calendar.pause_mib_left_for(booking.task)
    if booking.pause_mib:
        return left_mib
    if is_too_young_for_room(booking.run_seconds, left_mib, calendar.host.pause_room_mib):
        return 0
    for other in calendar.bookings.values():
        has_room = other.pause_mib > 0 or other.task in calendar.paused_mib
        if other.pause_seconds and other.start < booking.start and not has_room:
            left_mib -= calendar.host.most_pause_mib(other.kind, other.memory_mib)
    return max(0, left_mib)


def first_piece_if_better(request: Request, whole: Booking | None, fleet: Fleet, now: float) -> Booking | None:
    """Return a first piece if the task has no `whole` booking, or if pieces would end it much sooner.

    Room for paused tasks is scarce, and a pause may fail, so a small gain is not worth it.
    """
    soon = max(now, request.not_before) + PATIENCE_SECONDS
    if whole and whole.start <= soon:
        return None
    if not _is_too_long_for_lent_time(request, fleet, now, soon):
        return None
    first_piece = settle(request.in_pieces, fleet, now)
    if first_piece is None:
        return None
    _, expected_end = pieces(request.in_pieces, first_piece, fleet, now)
    if expected_end is None:
        return None
    if whole and request.expected_end(whole) <= expected_end + PATIENCE_SECONDS:
        return None
    return first_piece


def _is_too_long_for_lent_time(request: Request, fleet: Fleet, now: float, soon: float) -> bool:
    """Return whether no lent stretch holds the task or, if its length is certain, none that begins soon.

    Promised room stands empty until the task has run, while running tasks lose their work for lack of it. So none is
    promised to a task that only waits behind others, or that may well be short.
    """
    is_certain = all(time.shortest_seconds == time.reserved_seconds for time in request.run_times.values())
    in_time = replace(request, start_by=soon if is_certain else inf)
    return not can_place(in_time, fleet.emptied(), now, shortest_times(request))
