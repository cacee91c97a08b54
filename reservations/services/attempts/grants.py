"""Leave to run. Nothing starts without a grant, and a granted reservation no longer moves."""

import math
from dataclasses import replace
from datetime import datetime, timedelta

from django.utils import timezone

import scheduler
from gputide.core import protocol
from reservations.models import Reservation, State, Task
from reservations.services.base import locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict
from reservations.services.files import logs
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, lengthening, scheduler_requests
from reservations.services.prediction import estimates
from reservations.services.states import task_states
from scheduler.rules import LAUNCH_SECONDS
from scheduler.standby_eviction import wanted_at

# From a grant to its process: what is set aside for that, and when the host must give up on it.
_SPAWN = timedelta(seconds=2)
_START_WITHIN = timedelta(seconds=15)
_MISSES_BEFORE_LEAVING, _MISSES_BEFORE_FAILING = 3, 8


def claim(host_id: str, token: str, gpu_uuids: list[str]) -> protocol.Grant:
    """Grant a reservation whose time has come, on the GPUs that the host has found idle. Asking again is harmless."""
    with locks.attempt(host_id, token) as reservation:
        now = timezone.now()
        due = reservation.starts_at <= now and reservation.gpu_uuids == gpu_uuids
        is_waiting = reservation.stage == Reservation.Stage.PLANNED and not reservation.task.origin.cancel_requested
        if is_waiting and due and _is_way_clear(reservation, now):
            if _make_up_for_lateness(reservation, now):
                _grant(reservation, now)
            else:
                book_late_again(reservation, now)
        grant = describe(reservation)
    if grant is None or grant.gpu_uuids != gpu_uuids:
        raise Conflict("not_due", "The reservation has moved, or its time has not come.")
    return grant


def describe(reservation: Reservation) -> protocol.Grant | None:
    if reservation.granted_at is None:
        return None
    return protocol.Grant(
        number=reservation.grant_number,
        gpu_uuids=reservation.gpu_uuids,
        start_by=(reservation.granted_at + _START_WITHIN).timestamp(),
        run_seconds=reservation.run_seconds,
        grace_seconds=reservation.task.timing.grace_seconds,
        stop_by=reservation.stop_by.timestamp(),
        kill_by=reservation.kill_by.timestamp(),
    )


def shorten(reservation: Reservation, stop_by: datetime, kill_by: datetime, reason: str) -> bool:
    """Bring a granted stop forward, and say whether that costs the task any of its time.

    Its claims stay as they are until the host reports the end, because the host may not have heard.
    """
    cut = stop_by < reservation.reserved_until
    if stop_by < reservation.stop_by or kill_by < reservation.kill_by:
        reservation.stop_by, reservation.kill_by = min(stop_by, reservation.stop_by), min(kill_by, reservation.kill_by)
        reservation.stop_reason = reason if cut else reservation.stop_reason
        reservation.grant_number += 1
        reservation.save()
        wakeups.host_changed(reservation.host, only_bookings=True)
    return cut


def book_late_again(reservation: Reservation, now: datetime) -> None:
    """A reservation that its host did not start in time. At first it stays there if it can, since its files are."""
    task, host = reservation.task, reservation.host
    cause = f"{host.name} did not start it in time, after a slow transfer, installation or test of CUDA, or an outage."
    if task.standby or task.missed_starts >= _MISSES_BEFORE_LEAVING or _has_missed_its_time(task, now):
        leave_host(reservation, "late_start", cause)
        return
    task.missed_starts += 1
    fleet = scheduler.Fleet([fleet_cache.one(host, now).without(task.pk)])
    wish = scheduler_requests.request(task, estimates.stored(task), now)
    at_once = replace(wish, start_by=min(wish.start_by, now.timestamp()), dataset_seconds={})
    if booking := scheduler.place(at_once, fleet, now.timestamp()):
        task.message = cause
        bookings.book(task, host, booking, now)
    else:
        bookings.displace(reservation, "late_start", cause)


def leave_host(reservation: Reservation, reason: str, cause: str) -> None:
    """A host has failed to launch a task. Prefer any other from now on, and in the end give up."""
    task = reservation.task
    task.missed_starts += 1
    task.avoided_hosts = sorted({*task.avoided_hosts, reservation.host_id})
    if task.missed_starts < _MISSES_BEFORE_FAILING:
        bookings.displace(reservation, reason, cause)
    else:
        bookings.release(reservation)
        task_states.move(
            task, State.FAILED, "launch_failed", f"No host could start it in {task.missed_starts} tries. {cause}"
        )


def _is_way_clear(reservation: Reservation, now: datetime) -> bool:
    """Standby tasks have no claims, so this is what keeps one from running beside the task that has its place."""
    standby = Reservation.objects.filter(host=reservation.host, is_standby=True, stage__in=Reservation.OCCUPYING)
    if not (stages := dict(standby.values_list("task", "stage"))):
        return True
    moment = now.timestamp()
    in_the_way = wanted_at(fleet_cache.one(reservation.host, now), moment, moment + _SPAWN.seconds)
    if reservation.is_standby:
        return reservation.task_id not in in_the_way
    if reservation.ends_at <= now:  # it holds no place any more, and is booked again
        return False
    return not any(stages[task_id] == Reservation.Stage.GRANTED for task_id, at in in_the_way.items() if at <= moment)


def _start_from_now(standby: Reservation, now: datetime) -> bool:
    """It was promised no start, so it is late only if what is left of lent time is too short."""
    task, booking = standby.task, replace(fleet_cache.booking(standby), start=now.timestamp())
    request, calendar = scheduler_requests.request(task, {}, now), fleet_cache.one(standby.host, now)
    later = scheduler.standby.to_the_end(request, booking, calendar, task.allowed_seconds)
    if later.run_seconds < (task.timing.time_seconds if task.timing.time_seconds and not task.timing.resumable else 1):
        return False
    bookings.set_times(standby, later)
    return True


def _has_missed_its_time(task: Task, now: datetime) -> bool:
    return task.timing.start_at is not None and now > task.timing.start_at + scheduler_requests.EXACT_TOLERANCE


def _make_up_for_lateness(reservation: Reservation, now: datetime) -> bool:
    """See that the whole run time fits from now, without delaying a window's end or another promise."""
    task = reservation.task
    short = now + _SPAWN + seconds(reservation.run_seconds) - reservation.stop_by
    if short <= timedelta():
        return True
    if task.standby:
        return _start_from_now(reservation, now)
    if task.is_hold and task.timing.start_at:  # it ends on the hour that was booked, however late it is confirmed
        return now < reservation.stop_by
    if _has_missed_its_time(task, now):
        return False
    if lengthening.apply(reservation, lengthening.by(math.ceil(short.total_seconds()), adds_run_time=False), now):
        return True
    turnover = min(short, reservation.ends_at - reservation.kill_by)
    # An exact booking has no launch time of its own. Hemmed in on both sides, it launches within its run time.
    if short - turnover > seconds(LAUNCH_SECONDS if task.timing.start_at else 0):
        return False
    reservation.stop_by += turnover
    reservation.kill_by += turnover
    return True


def _grant(reservation: Reservation, now: datetime) -> None:
    task = reservation.task
    task.attempt, task.missed_starts = task.attempt + 1, 0
    if task.log_bytes:
        resumed = ", going on from its saved files" if task.saved_seconds else ""
        logs.note(task, f"attempt {task.attempt}, on {reservation.host.name}{resumed}")
    reservation.stage, reservation.attempt, reservation.log_offset = (
        Reservation.Stage.GRANTED,
        task.attempt,
        task.log_bytes,
    )
    reservation.grant_number, reservation.granted_at = 1, now
    reservation.unix_account = bookings.unix_account(task, reservation.host)
    reservation.save()
    task_states.move(task, State.STARTING, "granted", f"Starting on {reservation.host.name}.")
    wakeups.host_changed(reservation.host, only_bookings=True)
    # A very short prediction could run out before the next sweep.
    lengthening.step_on(reservation, now)
