"""Settling for less time than a task would like, where that starts it much sooner."""

from dataclasses import replace
from math import inf

from gputide.core.units import DAY
from scheduler.fleet import Fleet
from scheduler.placement import can_place, place
from scheduler.types import Booking, Request

PATIENCE_SECONDS = DAY


def settle(request: Request, fleet: Fleet, now: float) -> Booking | None:
    """The longest booking that does not keep the task waiting too long, compared with the shortest that it accepts."""
    ladder = _ladder(request)
    soonest = place(request, fleet, now, ladder[-1])
    if soonest is None:
        least = last_resort(request)
        if least == ladder[-1] or can_place(replace(request, start_by=inf), fleet.emptied(), now, ladder[-1]):
            return None
        return place(request, fleet, now, least)
    for floors in ladder[:-1]:
        if soonest.run_seconds >= floors[soonest.kind]:
            break
        # A short piece wastes only its own overhead, while a short booking for any other task risks the whole run.
        patience = ladder[-1][soonest.kind] if request.resumable else PATIENCE_SECONDS
        soon = replace(request, start_by=min(request.start_by, soonest.start + patience))
        if booking := place(soon, fleet, now, floors):
            return booking
    return soonest


def gamble(request: Request, fleet: Fleet, now: float) -> Booking | None:
    """A booking that may well prove too short, at the first lent time there is. Nobody else has wanted that."""
    least = last_resort(request)
    booking = place(request, fleet, now, least)
    is_behind_others = booking and can_place(replace(request, start_by=booking.start - 1), fleet.emptied(), now, least)
    return None if is_behind_others else booking


def last_resort(request: Request) -> dict[str, int]:
    """By kind of GPU, the least run time that the task would ever be booked for."""
    return {kind: time.shortest_seconds for kind, time in request.run_times.items()}


def _ladder(request: Request) -> list[dict[str, int]]:
    times = {kind: (time.reserved_seconds, *time.floors) for kind, time in request.run_times.items()}
    rungs = max(map(len, times.values()), default=1)
    return [{kind: own[min(rung, len(own) - 1)] for kind, own in times.items()} for rung in range(rungs)]
