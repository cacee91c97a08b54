"""Changing the plan as a whole. Every result keeps every promise that the old plan kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from scheduler.calendar import Calendar
from scheduler.placement import place
from scheduler.refusals import Refusal, explain
from scheduler.types import Booking, Host, Request

_WORTHWHILE_SECONDS = 1


@dataclass(frozen=True)
class Waiting:
    """A booking that has not started. Its request is bounded by its promise, so any place found for it keeps that."""

    request: Request
    booking: Booking


@dataclass(frozen=True)
class Plan:
    bookings: list[Booking] = field(default_factory=list)
    """New and moved bookings. Each fits once those before it are made."""
    refusals: dict[str, Refusal] = field(default_factory=dict)


def plan(
    hosts: Iterable[Host],
    now: float,
    *,
    displaced: Sequence[Sequence[Request]] = (),
    waiting: Sequence[Waiting] = (),
    pending: Sequence[Sequence[Request]] = (),
) -> Plan:
    """One pass. A task comes as one or more requests, the preferred one first; the rest ask for less time."""
    calendars = {host.id: Calendar(host) for host in hosts}
    result = Plan()

    def book(booking: Booking) -> None:
        calendars[booking.host].book(booking)
        result.bookings.append(booking)

    def admit(requests: Sequence[Request]) -> None:
        outcome = first_fit(requests, list(calendars.values()), now)
        if isinstance(outcome, Booking):
            book(outcome)
        else:
            result.refusals[requests[0].task] = outcome

    # 1. Tasks that lost their place choose first, and among them those with the least room to move.
    for requests in sorted(displaced, key=lambda requests: (requests[0].start_by, requests[0].prefer_start_by)):
        admit(requests)
    # 2. Booked tasks move up into time that has come free.
    for item in waiting:
        if earlier := _earlier_place(item, calendars, now):
            calendars[item.booking.host].release(item.booking.task)
            book(earlier)
    # 3. New tasks take what is left, first come first served.
    for requests in pending:
        admit(requests)
    return result


def first_fit(requests: Sequence[Request], calendars: Sequence[Calendar], now: float) -> Booking | Refusal:
    """Ask for less time only where the lent stretches are too short, never just because they are taken."""
    for request in requests:
        if booking := place(request, calendars, now):
            return booking
        refusal = explain(request, calendars, now)
        if refusal.reason not in ("too_long", "not_lent", "deadline"):
            break
    return refusal


def _earlier_place(item: Waiting, calendars: dict[str, Calendar], now: float) -> Booking | None:
    home = calendars[item.booking.host]
    if home.bookings.get(item.booking.task) != item.booking:
        return None  # it moved or ended after the snapshot was taken
    home.release(item.booking.task)
    # Home comes first, so that a tie leaves the task where its files already are.
    best = place(item.request, [home, *(other for other in calendars.values() if other is not home)], now)
    home.book(item.booking)
    target = item.request.expected_end(item.booking) - _WORTHWHILE_SECONDS
    return best if best and item.request.expected_end(best) <= target else None


def stretch(host: Host, task: str, end: float, waiting: Sequence[Waiting], now: float) -> list[Booking] | None:
    """Lengthen a booking to `end`, moving waiting tasks on the host within their promises.

    Return every booking that changes, or None if it cannot be done, in which case the old plan stands.
    """
    calendar = Calendar(host)
    longer = replace(calendar.release(task), end=end)
    movable = sorted((item for item in waiting if item.booking.task != task), key=lambda item: item.booking.start)
    for item in movable:
        calendar.release(item.booking.task)
    if not calendar.fits(longer, now):
        return None
    calendar.book(longer)
    changed = [longer]
    for item in movable:
        if calendar.fits(item.booking, now):
            calendar.book(item.booking)
        elif moved := place(item.request, [calendar], now):
            calendar.book(moved)
            changed.append(moved)
        else:
            return None
    return changed
