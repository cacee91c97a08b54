"""Letting a learned model say which waiting tasks should take the GPUs that are free now."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from gputide.core.spans import reach
from scheduler.bounds import Length
from scheduler.fleet import Fleet
from scheduler.types import Booking, Request, RunTime

# A task may be offered a booking so short that it has this risk of not finishing in it.
_HIGHEST_RISK = 0.9


class Start(NamedTuple):
    """A task that could start now."""

    length: Length
    gpus: int
    lent_seconds: float
    """How long the GPUs stay lent, which is the longest that the task could run on."""


@dataclass(frozen=True)
class Advice:
    """A model's part in a planning pass. It can choose only among bookings that the planner has found valid."""

    values: Callable[[Sequence[Start]], Sequence[float]]
    """Returns the value of each start. The most valuable goes first, and one with no value is not made."""
    promises_late: bool = False
    """Whether a task that does not start now waits without a promise, until it is overdue."""


def applies_to(request: Request, now: float) -> bool:
    """Return whether a task is left to the advice: it runs in one go for a predicted time, and is bound to no times."""
    if request.displaced or request.runs_in_pieces or request.piece_times or not request.gpus:
        return False
    latest_time = min(request.start_by, request.stop_by, request.prefer_start_by)
    if latest_time != inf or request.not_before > now:
        return False
    return bool(request.run_times) and all(time.predicted for time in request.run_times.values())


def most_valuable_first(advice: Advice, requests: Sequence[Request], lent_seconds: float) -> list[Request]:
    """Return the requests that are worth starting on GPUs which stay lent for this long."""
    starts = [_describe_start(request, _fastest_time(request), lent_seconds) for request in requests]
    valued = list(zip(advice.values(starts), requests, strict=True))
    valued.sort(key=lambda pair: (-pair[0], pair[1].submitted_at))
    return [request for value, request in valued if value > 0]


def is_worth_booking(advice: Advice, request: Request, booking: Booking, fleet: Fleet) -> bool:
    """Ask again about the GPUs that a task would really get, which may be slower or be lent for less long."""
    gpus = [gpu for gpu in fleet[booking.host].host.gpus if gpu.uuid in booking.gpus]
    lent_until = min(reach(gpu.lent, booking.start) for gpu in gpus)
    start = _describe_start(request, request.run_times[booking.kind], lent_until - booking.start)
    return advice.values([start])[0] > 0


def starting_now(request: Request, now: float) -> Request:
    """Return a request for an immediate start, which accepts a much shorter booking than usual."""
    run_times = {}
    for kind, time in request.run_times.items():
        floor = _lowest_floor(time)
        run_times[kind] = replace(time, floors=(*time.floors, floor), least_seconds=floor, gambles=False)
    return replace(request, run_times=run_times, start_by=now)


def longest_lent_seconds(fleet: Fleet, now: float) -> float:
    """Return the longest time for which a GPU that has room now stays lent. It is 0 if no GPU has room."""
    lent_until = now
    for calendar in fleet:
        if not calendar.host.online:
            continue
        for gpu in calendar.host.gpus:
            if not gpu.busy and calendar.card_room(gpu, now) > 0:
                lent_until = max(lent_until, reach(gpu.lent, now))
    return lent_until - now


def _lowest_floor(time: RunTime) -> int:
    assert time.predicted is not None
    # A task that was stopped once must get more time than it had then, as its shortest time does.
    if time.predicted.outlasted_seconds:
        return time.shortest_seconds
    return min(time.shortest_seconds, time.predicted.at_risk(_HIGHEST_RISK))


def _fastest_time(request: Request) -> RunTime:
    return min(request.run_times.values(), key=lambda time: time.expected_seconds)


def _describe_start(request: Request, time: RunTime, lent_seconds: float) -> Start:
    assert time.predicted is not None
    return Start(time.predicted, request.gpus, lent_seconds)
