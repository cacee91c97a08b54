"""Making a reservation longer, and moving waiting tasks out of its way.

Those tasks may go to other hosts, whose locks must be taken together with that of the reservation's own host. So
`find_hosts_to_lock` first tries a change on the cached fleet, with no lock. `try_change` then works it out again among
the hosts that it needs, under their locks.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime

import scheduler
from reservations.models import Claim, Reservation
from reservations.services.base import locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests
from reservations.services.planning.bookings import Place
from reservations.services.quotas.ledger import QuotaLedger

Change = Callable[
    [scheduler.Fleet, scheduler.Booking, Sequence[scheduler.Waiting], float], list[scheduler.Booking] | None
]
"""A way to lengthen a booking, given the fleet, the booking, the tasks that may move and the present time.

It returns the longer booking followed by the bookings that have moved, or None if there is no room.
"""


def change_adding(extra_seconds: int, *, adds_run_time: bool = True) -> Change:
    """Return the change that ends a booking `extra_seconds` later. After a late start, that adds no run time."""
    extra_run_seconds = extra_seconds if adds_run_time else 0

    def change(
        fleet: scheduler.Fleet, booking: scheduler.Booking, waiting: Sequence[scheduler.Waiting], now: float
    ) -> list[scheduler.Booking] | None:
        longer = replace(booking, run_seconds=booking.run_seconds + extra_run_seconds)
        return scheduler.stretch(fleet, longer, booking.end + extra_seconds, waiting, now)

    return change


def find_hosts_to_lock(unlocked_reservation: Reservation, change: Change, now: datetime) -> set[str]:
    """Return the ids of the hosts that a change would touch. There are none if the change cannot be made."""
    fleet = fleet_cache.fleet(now)
    movable = _load_movable_reservations(unlocked_reservation)
    if unlocked_reservation.host_id not in fleet:
        return set()
    changed = _work_out_change(unlocked_reservation, change, fleet, movable, now)
    if not changed or not _is_within_quotas(unlocked_reservation, changed, movable, now):
        return set()
    return {booking.host for booking in changed}


def try_change(reservation: Reservation, change: Change, now: datetime, locked_host_ids: Collection[str] = ()) -> bool:
    """Make the change if every promise and quota still holds, and return whether it was made."""
    movable = _load_movable_reservations(reservation)
    fleet = fleet_cache.load_locked([reservation.host], now)
    for calendar in fleet_cache.load(set(locked_host_ids) - {reservation.host_id}, now):
        fleet.put(calendar)
    changed = _work_out_change(reservation, change, fleet, movable, now)
    if not changed or not _is_within_quotas(reservation, changed, movable, now, lock=True):
        return False
    longer, *moved = changed
    # All the old claims go before any new one comes. Otherwise two tasks that change places would overlap.
    Claim.objects.filter(reservation__task__in=[booking.task for booking in changed]).delete()
    _store_longer_booking(reservation, longer)
    _store_moved_bookings(reservation, moved, movable, now)
    wakeups.host_changed(reservation.host, only_bookings=True)
    return True


def free_seconds_after(reservation: Reservation, now: datetime) -> int:
    """Return how much time is free right after a reservation, if no other task is moved."""
    calendar = fleet_cache.load_calendar(reservation.host, now)
    return scheduler.room_after(calendar, fleet_cache.to_booking(reservation), now.timestamp())


def _load_movable_reservations(reservation: Reservation) -> dict[str, Reservation]:
    """Return, by task id, the reservations that may make way. A hold may not: its holder knows where to log in."""
    planned = locks.reservations(
        reservation.host, stage=Reservation.Stage.PLANNED, task__is_hold=False, is_standby=False
    )
    return {other.task_id: other for other in planned}


def _work_out_change(
    reservation: Reservation, change: Change, fleet: scheduler.Fleet, movable: dict[str, Reservation], now: datetime
) -> list[scheduler.Booking] | None:
    waiting = [scheduler_requests.build_waiting(other, now) for other in movable.values()]
    return change(fleet, fleet_cache.to_booking(reservation), waiting, now.timestamp())


def _is_within_quotas(
    reservation: Reservation,
    changed: list[scheduler.Booking],
    movable: dict[str, Reservation],
    now: datetime,
    *,
    lock: bool = False,
) -> bool:
    longer, *moved = changed
    moved_tasks = [movable[booking.task].task for booking in moved]
    ledger = QuotaLedger([reservation.task, *moved_tasks], now, lock=lock)
    has_same_run_time = longer.run_seconds == reservation.run_seconds
    bookings_to_count = moved if has_same_run_time else changed
    # The last booking to move is counted first, so that each of the others finds its new place vacated.
    return all(ledger.take(booking) for booking in reversed(bookings_to_count))


def _store_longer_booking(reservation: Reservation, longer: scheduler.Booking) -> None:
    extra_time = seconds(round(longer.end - reservation.ends_at.timestamp()))
    reservation.run_seconds = longer.run_seconds
    reservation.stop_by += extra_time
    reservation.kill_by += extra_time
    reservation.ends_at += extra_time
    bookings.save_with_claims(reservation)


def _store_moved_bookings(
    reservation: Reservation, moved: Sequence[scheduler.Booking], movable: dict[str, Reservation], now: datetime
) -> None:
    if not moved:
        return
    other_host_ids = {booking.host for booking in moved} - {reservation.host_id}
    # The caller holds these locks already, so this only loads the hosts.
    with locks.hosts(other_host_ids) as other_hosts:
        hosts = other_hosts | {reservation.host_id: reservation.host}
        places = [Place(movable[booking.task].task, hosts[booking.host], booking) for booking in moved]
        bookings.store_places(moved=places, booked=[], now=now)
