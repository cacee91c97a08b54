"""How a resumable or a paused task would go on after its first piece, if the plan stayed as it is."""

import math
from dataclasses import replace
from math import inf

from scheduler.fleet import Fleet
from scheduler.shorter_bookings import settle
from scheduler.types import Booking, Request, RunTime

MAX_PIECES = 100

_ROUNDING_SECONDS = 1e-6


def pieces(request: Request, first: Booking, fleet: Fleet, now: float) -> tuple[list[Booking], float | None]:
    """Return the task's pieces and its expected end. The end is None if the known lent time does not reach it."""
    if first.pause_mib:
        request = replace(request, host=first.host, paused_on=first.gpus[0])
    bookings = [first]
    share_left = 1.0
    while len(bookings) < MAX_PIECES:
        last = bookings[-1]
        expected_seconds = request.run_times[last.kind].expected_seconds
        seconds_left = expected_seconds * share_left
        if seconds_left <= last.run_seconds + _ROUNDING_SECONDS:
            return bookings, last.start + seconds_left
        share_left -= last.run_seconds / expected_seconds
        times_left = {kind: _time_left(time, share_left) for kind, time in request.run_times.items()}
        rest = replace(request, run_times=times_left, not_before=last.end, start_by=inf, prefer_start_by=inf)
        next_piece = settle(rest, fleet, now)
        if next_piece is None:
            break
        bookings.append(next_piece)
    return bookings, None


def meets_deadline(request: Request, first: Booking, fleet: Fleet, now: float) -> bool:
    """Return whether all of a task's pieces fit before its deadline, given that the first does."""
    if not request.runs_in_pieces or request.stop_by == inf:
        return True
    _, expected_end = pieces(request, first, fleet, now)
    return expected_end is not None


def _time_left(time: RunTime, share_left: float) -> RunTime:
    done_seconds = time.expected_seconds * (1 - share_left)
    reserved_seconds = max(1, math.ceil(time.reserved_seconds - done_seconds - _ROUNDING_SECONDS))
    return RunTime(
        expected_seconds=time.expected_seconds * share_left,
        reserved_seconds=reserved_seconds,
        floors=tuple(min(floor, reserved_seconds) for floor in time.floors),
        least_seconds=min(time.least_seconds or reserved_seconds, reserved_seconds),
    )
