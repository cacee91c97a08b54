"""The promise that comes with a booking."""

from dataclasses import replace
from math import inf

from scheduler.types import Booking, Request, RunTime

_SLACK_SHARE = 0.5


def latest_start(request: Request, booking: Booking, now: float) -> float:
    """The plan, and slack of half the wait. That slack is the room in which other tasks can run on."""
    slack = (booking.start - max(now, request.not_before)) * _SLACK_SHARE // 1
    return min(booking.start + slack, request.start_by, request.stop_by - booking.run_seconds - request.launch_seconds)


def bound_by_promise(request: Request, start_by: float, stop_by: float) -> Request:
    """`request` has the times that the task was booked with. Wherever it moves, it gets those in full."""
    times = {kind: RunTime(time.expected_seconds, time.reserved_seconds) for kind, time in request.run_times.items()}
    stop_by = min(request.stop_by, stop_by)
    return replace(request, run_times=times, start_by=start_by, stop_by=stop_by, prefer_start_by=inf)
