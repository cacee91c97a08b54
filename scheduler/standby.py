"""Tasks with no promise and no claim. They start at once or not at all, and leave when their place is wanted."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduler.calendar import Calendar, Held
from scheduler.fleet import Fleet
from scheduler.shorter_bookings import settle
from scheduler.start_filter import Sieve
from scheduler.types import Booking, Request


@dataclass(frozen=True)
class Reserve:
    """What is kept free for guaranteed work, across the site."""

    envelope: Held = field(default_factory=Held)
    is_trusted: bool = False
    """If not, nothing is oversubscribed: only hosts with no guaranteed task, running or booked, are used."""


@dataclass(frozen=True)
class Admission:
    bookings: list[Booking]
    kept_out: set[str]
    """Tasks for which there is idle capacity, but not beyond the reserve."""


def admit(
    fleet: Fleet, requests: Sequence[Request], most_seconds: Mapping[str, int], reserve: Reserve, now: float
) -> Admission:
    """Each needs a gap that it would settle for, and is then booked for as long as it may run."""
    idle = fleet.only(with_standby_booked(calendar, now) for calendar in fleet if calendar.host.online)
    usable = idle.only(c for c in idle if reserve.is_trusted or not fleet[c.host.id].bookings)
    room, sieve, result = _room(fleet, reserve, now), Sieve(idle, now), Admission([], set())
    for request in _in_turn(requests, fleet):
        at_once = replace(request, start_by=now, dataset_seconds={})
        if sieve.rules_out(at_once, now):
            continue
        if (booking := settle(at_once, usable, now)) is None:
            result.kept_out.update([request.task] if settle(at_once, idle, now) else [])
            continue
        size = _size(fleet, booking)
        # To the nearest task, or a trace of demand would keep a whole card idle.
        if any(need / 2 > left for need, left in zip(size, room, strict=True)):
            result.kept_out.add(request.task)
            continue
        room = room.plus(Held(*(-need for need in size)))
        usable.book(booking)
        idle.book(booking)
        sieve.forget()
        result.bookings.append(to_the_end(request, booking, fleet[booking.host], most_seconds[request.task]))
    return result


def to_the_end(request: Request, booking: Booking, calendar: Calendar, most_seconds: int) -> Booking:
    """Of lent time, or of the task's limit. Other bookings are no bound, since they may yet move away."""
    overhead, start = request.overhead_on(calendar.host), booking.start
    last = min(calendar.emptied.free_until(booking, start) - overhead, request.stop_by - request.launch_seconds)
    run_seconds = math.floor(min(most_seconds, last - start))
    return replace(booking, run_seconds=run_seconds, end=start + run_seconds + overhead)


def with_standby_booked(calendar: Calendar, now: float) -> Calendar:
    """As another standby task finds it."""
    for booking in calendar.host.standby:
        calendar = calendar.plus(replace(booking, start=min(booking.start, now), end=max(booking.end, now + 1)))
    return calendar


def _room(fleet: Fleet, reserve: Reserve, now: float) -> Held:
    room = Held(*(-amount for amount in reserve.envelope))
    for calendar in fleet:
        host = calendar.host
        if host.online and (lent := sum(calendar.emptied.card_room(gpu, now) > 0 for gpu in host.gpus if not gpu.busy)):
            room = room.plus(Held(lent, host.cpus, host.memory_mib))
            for booking in host.standby:
                room = room.plus(Held(*(-amount for amount in _size(fleet, booking))))
    return room


def _size(fleet: Fleet, booking: Booking) -> Held:
    return fleet[booking.host].weigh(replace(booking, start=0, end=1))


def _in_turn(requests: Sequence[Request], fleet: Fleet) -> list[Request]:
    """Users take turns, beginning with those who have the fewest running."""
    turns = Counter(booking.user for calendar in fleet for booking in calendar.host.standby)

    def turn(request: Request) -> int:
        turns[request.user] += 1
        return turns[request.user]

    return sorted(sorted(requests, key=lambda request: request.submitted_at), key=turn)
