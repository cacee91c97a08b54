"""How a resumable task would go on after its first piece, if the plan stayed as it is."""

import math
from dataclasses import replace
from math import inf

from scheduler.fleet import Fleet
from scheduler.shorter_bookings import settle
from scheduler.types import Booking, Request, RunTime

MAX_PIECES = 100


def pieces(request: Request, first: Booking, fleet: Fleet, now: float) -> tuple[list[Booking], float | None]:
    """The pieces up to the expected end, and that end. It is None if the lent time in sight does not reach it."""
    found, left = [first], 1.0
    while len(found) < MAX_PIECES:
        last = found[-1]
        expected = request.run_times[last.kind].expected_seconds
        if expected * left <= last.run_seconds + 1e-6:
            return found, last.start + expected * left
        left -= last.run_seconds / expected
        times = {kind: _rest(time, left) for kind, time in request.run_times.items()}
        rest = replace(request, run_times=times, not_before=last.end, start_by=inf, prefer_start_by=inf)
        if (piece := settle(rest, fleet, now)) is None:
            break
        found.append(piece)
    return found, None


def meets_deadline(request: Request, first: Booking, fleet: Fleet, now: float) -> bool:
    return not request.resumable or request.stop_by == inf or pieces(request, first, fleet, now)[1] is not None


def _rest(time: RunTime, left: float) -> RunTime:
    reserved = max(1, math.ceil(time.reserved_seconds - time.expected_seconds * (1 - left) - 1e-6))
    floors = tuple(min(floor, reserved) for floor in time.floors)
    return RunTime(time.expected_seconds * left, reserved, floors, min(time.least_seconds or reserved, reserved))
