"""Admitting standby tasks.

They have no promise and no claim. They start at once or not at all, and leave when their place is wanted.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from scheduler.calendar import Calendar, Held
from scheduler.fleet import Fleet
from scheduler.shorter_bookings import settle
from scheduler.start_filter import StartFilter
from scheduler.types import Booking, Request


@dataclass(frozen=True)
class Reserve:
    """What is kept free for guaranteed work, across the site."""

    envelope: Held = field(default_factory=Held)
    is_trusted: bool = False
    """If false, nothing is oversubscribed: only hosts with no guaranteed task, running or booked, are used."""


@dataclass(frozen=True)
class Admission:
    bookings: list[Booking]
    kept_out: set[str]
    """Tasks for which there is idle capacity, but none beyond the reserve."""


def admit(
    fleet: Fleet, requests: Sequence[Request], most_seconds: Mapping[str, int], reserve: Reserve, now: float
) -> Admission:
    """Start standby tasks. Each needs a gap that it would settle for, and is then booked for as long as it may run."""
    online = fleet.only(with_standby_booked(calendar, now) for calendar in fleet if calendar.host.online)
    usable = online.only(calendar for calendar in online if reserve.is_trusted or not fleet[calendar.host.id].bookings)
    spare = _spare_resources(fleet, reserve, now)
    start_filter = StartFilter(online, now)
    admission = Admission(bookings=[], kept_out=set())
    for request in _in_turn(requests, fleet):
        at_once = replace(request, start_by=now, dataset_seconds={})
        if start_filter.rules_out(at_once, now):
            continue
        booking = settle(at_once, usable, now)
        if booking is None:
            if settle(at_once, online, now):
                admission.kept_out.add(request.task)
            continue
        needed = _resources_of(fleet, booking)
        # Half of what a task needs is enough. Otherwise a trace of demand would keep a whole card idle.
        if any(amount / 2 > spare_amount for amount, spare_amount in zip(needed, spare, strict=True)):
            admission.kept_out.add(request.task)
            continue
        spare = _subtract(spare, needed)
        usable.book(booking)
        online.book(booking)
        start_filter.clear()
        admission.bookings.append(to_the_end(request, booking, fleet[booking.host], most_seconds[request.task]))
    return admission


def to_the_end(request: Request, booking: Booking, calendar: Calendar, most_seconds: int) -> Booking:
    """Lengthen a booking to the end of lent time, or to the task's limit.

    Other bookings do not shorten it, because they may yet move away.
    """
    overhead = request.overhead_on(calendar.host)
    lent_until = calendar.emptied.free_until(booking, booking.start)
    run_until = min(lent_until - overhead, request.stop_by - request.launch_seconds)
    run_seconds = math.floor(min(most_seconds, run_until - booking.start))
    return replace(booking, run_seconds=run_seconds, end=booking.start + run_seconds + overhead)


def with_standby_booked(calendar: Calendar, now: float) -> Calendar:
    """Return the calendar as another standby task finds it, in which the running standby tasks take up room."""
    for booking in calendar.host.standby:
        covering_now = replace(booking, start=min(booking.start, now), end=max(booking.end, now + 1))
        calendar = calendar.plus(covering_now)
    return calendar


def _spare_resources(fleet: Fleet, reserve: Reserve, now: float) -> Held:
    """Return what is lent now, less the reserve and what standby tasks already use."""
    spare = _subtract(Held(), reserve.envelope)
    for calendar in fleet:
        host = calendar.host
        if not host.online:
            continue
        lent_gpus = [gpu for gpu in host.gpus if not gpu.busy and calendar.emptied.card_room(gpu, now) > 0]
        if not lent_gpus:
            continue
        spare = spare.plus(Held(len(lent_gpus), host.cpus, host.memory_mib))
        for booking in host.standby:
            spare = _subtract(spare, _resources_of(fleet, booking))
    return spare


def _resources_of(fleet: Fleet, booking: Booking) -> Held:
    for_one_second = replace(booking, start=0, end=1)
    return fleet[booking.host].weigh(for_one_second)


def _subtract(total: Held, part: Held) -> Held:
    return Held(total.gpus - part.gpus, total.cpus - part.cpus, total.memory_mib - part.memory_mib)


def _in_turn(requests: Sequence[Request], fleet: Fleet) -> list[Request]:
    """Order requests so that users take turns, beginning with those who have the fewest standby tasks running."""
    task_counts: Counter[str] = Counter()
    for calendar in fleet:
        for booking in calendar.host.standby:
            task_counts[booking.user] += 1
    turns = []
    for request in sorted(requests, key=lambda request: request.submitted_at):
        task_counts[request.user] += 1
        turns.append((task_counts[request.user], request))
    turns.sort(key=lambda turn: turn[0])
    return [request for _, request in turns]
