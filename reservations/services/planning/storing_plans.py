"""Storing a plan. It was computed with no lock held, so each booking is checked again under its host's lock."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import scheduler
from reservations.models import Reservation, Task
from reservations.services.base import locks
from reservations.services.base.errors import is_outage
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests, unplaced
from reservations.services.planning.bookings import Place
from reservations.services.prediction import estimates
from reservations.services.prediction.estimates import Forecast
from reservations.services.quotas.ledger import QuotaLedger

# The hosts of these bookings stay locked while they are written.
_MAX_WRITTEN_AT_ONCE = 500


def store(
    planned: Sequence[scheduler.Booking],
    unlocked_tasks: Mapping[str, Task],
    forecasts: Mapping[str, Forecast],
    now: datetime,
) -> int:
    """Store the bookings that are still possible, and return how many they are.

    `unlocked_tasks` are the tasks by id, as the planner read them.

    If writing them fails, each half is tried by itself, until the bookings that are to blame are found and set aside.
    """
    if not planned:
        return 0
    if len(planned) == 1:
        with unplaced.set_aside_on_failure(unlocked_tasks[planned[0].task], now):
            return _store_batch(planned, unlocked_tasks, forecasts, now)
        return 0
    if len(planned) <= _MAX_WRITTEN_AT_ONCE:
        try:
            return _store_batch(planned, unlocked_tasks, forecasts, now)
        except Exception as error:
            if is_outage(error):
                raise
    middle = len(planned) // 2
    stored_count = store(planned[:middle], unlocked_tasks, forecasts, now)
    stored_count += store(planned[middle:], unlocked_tasks, forecasts, now)
    return stored_count


def _store_batch(
    planned: Sequence[scheduler.Booking],
    unlocked_tasks: Mapping[str, Task],
    forecasts: Mapping[str, Forecast],
    now: datetime,
) -> int:
    moved = []
    booked = []
    with locks.hosts(_old_and_new_host_ids(planned, unlocked_tasks)) as hosts:
        fleet = fleet_cache.load_locked(hosts.values(), now)
        tasks = _lock_unchanged_tasks(planned, unlocked_tasks)
        reservation_ids = [task.reservation_id for task in tasks.values() if task.reservation_id]
        old_reservations = Reservation.objects.in_bulk(reservation_ids)
        ledger = QuotaLedger(tasks.values(), now, lock=True)
        for booking in planned:
            task = tasks.get(booking.task)
            # A pending task that is skipped here stays due, and is planned again in the next pass.
            if task is None or not _is_still_free(booking, task, fleet, now):
                continue
            is_within_quotas = ledger.take(booking)
            if not is_within_quotas:
                continue
            place = Place(task, hosts[booking.host], booking)
            if old := old_reservations.get(task.reservation_id):
                old.host = hosts[old.host_id]
                old.task = task
                task.reservation = old
                task.estimates = unlocked_tasks[task.pk].estimates  # The pass may have added kinds of GPU.
                fleet.release(fleet_cache.to_booking(old))
                moved.append(place)
            else:
                estimates.record(task, forecasts[task.pk].estimates(booking))
                booked.append(place)
            fleet.book(booking)
        bookings.store_places(moved, booked, now)
    return len(moved) + len(booked)


def _old_and_new_host_ids(planned: Sequence[scheduler.Booking], unlocked_tasks: Mapping[str, Task]) -> set[str]:
    host_ids = set()
    for booking in planned:
        host_ids.add(booking.host)
        if old := unlocked_tasks[booking.task].reservation:
            host_ids.add(old.host_id)
    return host_ids


def _lock_unchanged_tasks(planned: Sequence[scheduler.Booking], unlocked_tasks: Mapping[str, Task]) -> dict[str, Task]:
    """A task that someone else has locked is skipped. It is about to change, which would make its booking stale."""
    tasks = Task.objects.filter(pk__in=[booking.task for booking in planned])
    unchanged_tasks = {}
    for task in tasks.select_for_update(no_key=True, skip_locked=True):
        unlocked_task = unlocked_tasks[task.pk]
        if task.revision == unlocked_task.revision:
            # A change of the details raises the revision too, so these need not be read again.
            task.program = unlocked_task.program
            task.resources = unlocked_task.resources
            task.timing = unlocked_task.timing
            unchanged_tasks[task.pk] = task
    return unchanged_tasks


def _is_still_free(booking: scheduler.Booking, task: Task, fleet: scheduler.Fleet, now: datetime) -> bool:
    request = scheduler_requests.request(task, {}, now)
    return fleet[booking.host].accepts(booking, request, now.timestamp())
