"""Making a reservation longer, and moving waiting tasks out of its way.

Those may go to other hosts, whose locks must be taken together with the reservation's own. So a change is first tried
on the snapshot, to learn which hosts it needs, and is then worked out again among those, under their locks.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from django.utils import timezone

import scheduler
from gputide.core.limits import MAX_RUN_SECONDS
from reservations.messages import TaskMessage
from reservations.models import Claim, Reservation
from reservations.services.base import events, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests
from reservations.services.planning.bookings import Place
from reservations.services.quotas.ledger import QuotaLedger
from reservations.services.states import task_progress

_RUN_ON_LEAD = timedelta(seconds=30)

Change = Callable[
    [scheduler.Fleet, scheduler.Booking, Sequence[scheduler.Waiting], float], list[scheduler.Booking] | None
]
"""Returns the bookings that change, the longer one first."""


def by(extra_seconds: int, *, adds_run_time: bool = True) -> Change:
    def change(
        fleet: scheduler.Fleet, booking: scheduler.Booking, waiting: Sequence[scheduler.Waiting], now: float
    ) -> list[scheduler.Booking] | None:
        booking = replace(booking, run_seconds=booking.run_seconds + extra_seconds * adds_run_time)
        return scheduler.stretch(fleet, booking, booking.end + extra_seconds, waiting, now)

    return change


def hosts_for(seen: Reservation, change: Change, now: datetime) -> set[str]:
    """The hosts to lock. If the change cannot be made, there are none."""
    fleet = fleet_cache.fleet(now)
    planned = _planned(seen)
    changed = _work_out(seen, change, fleet, planned, now) if seen.host_id in fleet else None
    return {booking.host for booking in changed} if changed and _within_quotas(seen, changed, planned, now) else set()


def apply(reservation: Reservation, change: Change, now: datetime, locked_ids: Collection[str] = ()) -> bool:
    """Make the change if every promise still holds. Otherwise change nothing."""
    planned = _planned(reservation)
    changed = _work_out(reservation, change, fleet_cache.load({reservation.host_id, *locked_ids}, now), planned, now)
    if not (changed and _within_quotas(reservation, changed, planned, now, lock=True)):
        return False
    longer, *moved = changed
    # All the old claims go before any new one comes, or two that change places would trip the constraint.
    Claim.objects.filter(reservation__task__in=[booking.task for booking in changed]).delete()
    extra = seconds(round(longer.end - reservation.ends_at.timestamp()))
    reservation.run_seconds = longer.run_seconds
    reservation.stop_by += extra
    reservation.kill_by += extra
    reservation.ends_at += extra
    if reservation.grant_number:
        reservation.grant_number += 1
    bookings.claim(reservation)
    with locks.hosts({booking.host for booking in moved} - {reservation.host_id}) as others:  # held already
        places = [Place(planned[b.task].task, others.get(b.host, reservation.host), b) for b in moved]
        bookings.put(places, [], now)
    wakeups.host_changed(reservation.host, only_bookings=True)
    return True


def room(reservation: Reservation, now: datetime) -> int:
    """The seconds that are free right after a reservation, with nothing moved."""
    calendar = fleet_cache.one(reservation.host, now)
    return scheduler.room_after(calendar, fleet_cache.booking(reservation), now.timestamp())


def _running_on(reservation: Reservation, now: datetime) -> Change | None:
    """The next step of time for a task that is about to be warned or stopped, or is too slow, if it may have one."""
    task = reservation.task
    lead = _RUN_ON_LEAD + seconds(task.timing.warning_seconds)
    most_seconds = min(
        task.allowed_seconds - reservation.run_seconds,
        int((task.timing.deadline - reservation.stop_by).total_seconds()) if task.timing.deadline else MAX_RUN_SECONDS,
    )
    is_running = reservation.stage == Reservation.Stage.GRANTED and now < reservation.reserved_until
    wanted_seconds = task_progress.wanted_seconds(reservation, now)
    is_due = wanted_seconds or reservation.reserved_until < now + lead
    if not (is_running and is_due) or reservation.stop_reason or reservation.is_standby or most_seconds <= 0:
        return None
    allowed_seconds = QuotaLedger([task], now).room_seconds(task, reservation.reserved_until.timestamp())
    if (most_seconds := int(min(most_seconds, allowed_seconds))) <= 0:
        return None
    return partial(scheduler.run_on, most_seconds=most_seconds, wanted_seconds=wanted_seconds)


def run_on(seen: Reservation) -> None:
    """Let a task outlast its booking by another step, as far as nothing is in the way, or else warn it."""
    now = timezone.now()
    host_ids = hosts_for(seen, change, now) if (change := _running_on(seen, now)) else set()
    if host_ids or task_progress.news(seen, now, was_refused=bool(change)):
        with locks.task(seen.task_id, also=host_ids) as task:
            now = timezone.now()
            if task.reservation and not (host_ids and step_on(task.reservation, now, host_ids)):
                task_progress.warn(task.reservation, now, was_refused=bool(change))


def step_on(reservation: Reservation, now: datetime, locked_ids: Collection[str] = ()) -> bool:
    task, change = reservation.task, _running_on(reservation, now)
    is_first_step = reservation.run_seconds == task.estimates[reservation.gpu_kind]["reserved_seconds"]
    if not (change and apply(reservation, change, now, locked_ids)):
        return False
    if is_first_step:
        events.record(task, "runs_on", TaskMessage.RUNS_ON())
    return True


def _planned(reservation: Reservation) -> dict[str, Reservation]:
    """Those that may make way. A holder has been told where to log in."""
    rows = locks.reservations(reservation.host, stage=Reservation.Stage.PLANNED, task__is_hold=False, is_standby=False)
    return {row.task_id: row for row in rows}


def _within_quotas(
    reservation: Reservation,
    changed: list[scheduler.Booking],
    planned: dict[str, Reservation],
    now: datetime,
    *,
    lock: bool = False,
) -> bool:
    ledger = QuotaLedger([reservation.task, *(planned[booking.task].task for booking in changed[1:])], now, lock=lock)
    # The last to move goes first, so that each finds its place left.
    return all(map(ledger.take, reversed(changed[changed[0].run_seconds == reservation.run_seconds :])))


def _work_out(
    reservation: Reservation, change: Change, fleet: scheduler.Fleet, planned: dict[str, Reservation], now: datetime
) -> list[scheduler.Booking] | None:
    waiting = [scheduler_requests.waiting(other, now) for other in planned.values()]
    return change(fleet, fleet_cache.booking(reservation), waiting, now.timestamp())
