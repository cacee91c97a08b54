"""The promised start that comes with a booking."""

from dataclasses import replace
from math import inf

from scheduler.types import Booking, Request, RunTime

_SLACK_SHARE = 0.5


def latest_start(request: Request, booking: Booking, now: float) -> float:
    """Return the start to promise: the planned start, plus half of the wait as slack.

    The slack is the room in which other tasks can run on.
    """
    wait_seconds = booking.start - max(now, request.not_before)
    slack_seconds = wait_seconds * _SLACK_SHARE // 1
    latest_for_deadline = request.stop_by - booking.run_seconds - request.launch_seconds
    return min(booking.start + slack_seconds, request.start_by, latest_for_deadline)


def bound_by_promise(request: Request, start_by: float, stop_by: float) -> Request:
    """Return a request for which every place keeps the promise.

    `request` has the run times that the task was booked with. Wherever the task moves, it gets those in full.
    """
    full_times = {
        kind: RunTime(time.expected_seconds, time.reserved_seconds) for kind, time in request.run_times.items()
    }
    stop_by = min(request.stop_by, stop_by)
    return replace(
        request, run_times=full_times, piece_times={}, start_by=start_by, stop_by=stop_by, prefer_start_by=inf
    )
