"""Settling for less time than a task would like, where that starts it much sooner."""

from dataclasses import replace
from math import inf

from gputide.core.units import DAY
from scheduler.fleet import Fleet
from scheduler.placement import can_place, place
from scheduler.types import Booking, Request

PATIENCE_SECONDS = DAY
"""How much longer a task will wait for a longer booking."""


def settle(request: Request, fleet: Fleet, now: float) -> Booking | None:
    """Return the longest booking that starts not much later than the shortest booking that the task accepts."""
    *higher_floors, lowest_floors = _floor_levels(request)
    soonest = place(request, fleet, now, lowest_floors)
    if soonest is None:
        return _place_as_last_resort(request, fleet, now, lowest_floors)
    # A short piece wastes only its own overhead, while a short booking for any other task risks the whole run.
    patience_seconds = lowest_floors[soonest.kind] if request.runs_in_pieces else PATIENCE_SECONDS
    for floors in higher_floors:
        if soonest.run_seconds >= floors[soonest.kind]:
            break
        soon_enough = replace(request, start_by=min(request.start_by, soonest.start + patience_seconds))
        if booking := place(soon_enough, fleet, now, floors):
            return booking
    return soonest


def gamble(request: Request, fleet: Fleet, now: float) -> Booking | None:
    """Return a booking that may well prove too short, but only at the first lent time, which nobody else has wanted."""
    floors = shortest_times(request)
    booking = place(request, fleet, now, floors)
    if booking is None:
        return None
    earlier = replace(request, start_by=booking.start - 1)
    is_behind_others = can_place(earlier, fleet.emptied(), now, floors)
    return None if is_behind_others else booking


def shortest_times(request: Request) -> dict[str, int]:
    """Return the least run time that the task would ever be booked for, by kind of GPU."""
    return {kind: time.shortest_seconds for kind, time in request.run_times.items()}


def _place_as_last_resort(request: Request, fleet: Fleet, now: float, lowest_floors: dict[str, int]) -> Booking | None:
    """Book less than the lowest floor, but only if no lent stretch would hold that floor even with nothing booked."""
    floors = shortest_times(request)
    if floors == lowest_floors:
        return None
    if can_place(replace(request, start_by=inf), fleet.emptied(), now, lowest_floors):
        return None
    return place(request, fleet, now, floors)


def _floor_levels(request: Request) -> list[dict[str, int]]:
    """Return the run times that the task accepts, from the full time down. Each level has a time for every kind."""
    times_by_kind = {kind: (time.reserved_seconds, *time.floors) for kind, time in request.run_times.items()}
    level_count = max(map(len, times_by_kind.values()), default=1)
    levels = []
    for level in range(level_count):
        # A kind that has fewer floors repeats its lowest.
        levels.append({kind: times[min(level, len(times) - 1)] for kind, times in times_by_kind.items()})
    return levels
