"""Choosing between running a task in one go, and running it in pieces between which its host keeps it paused."""

from scheduler.fleet import Fleet
from scheduler.pieces import pieces
from scheduler.shorter_bookings import PATIENCE_SECONDS, settle
from scheduler.types import Booking, Request


def has_pause_room(fleet: Fleet) -> bool:
    return any(calendar.free_pause_mib > 0 for calendar in fleet)


def first_piece_if_better(request: Request, whole: Booking | None, fleet: Fleet, now: float) -> Booking | None:
    """Return a first piece if the task has no `whole` booking, or if pieces would end it much sooner.

    Room for paused tasks is scarce, and a pause may fail, so a small gain is not worth it.
    """
    if whole and whole.start <= max(now, request.not_before) + PATIENCE_SECONDS:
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
