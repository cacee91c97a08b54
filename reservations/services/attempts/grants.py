"""Giving a host permission to start a reservation, and telling it when to stop.

Nothing starts without a grant, and a granted reservation no longer moves. A host obeys the grant with the highest
number. That number is the host's version when the grant is sent, so each new set of orders replaces the last.
"""

import math
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Sum
from django.utils import timezone
from msgspec import structs

import scheduler
from gputide.core import protocol
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Reservation, State
from reservations.services.attempts import missed_starts, pausing
from reservations.services.base import locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict
from reservations.services.files import logs
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, lengthening, running_on, scheduler_requests
from reservations.services.states import reservation_stages, task_states
from scheduler.rules import LAUNCH_SECONDS
from scheduler.standby_eviction import wanted_at

# The time that is set aside between a grant and the start of its process.
_TIME_TO_SPAWN = timedelta(seconds=2)
# A host that has not started the process this long after the grant must give up on it.
_START_WITHIN = timedelta(seconds=15)
# A resumable task loses little by a stop, so it leaves this share of the room for paused tasks to those that lose all.
_ROOM_SHARE_FOR_TASKS_THAT_SAVE_NOTHING = 0.5

STOP_REASONS_THAT_ALLOW_A_PAUSE = (Reason.RECLAIMED, Reason.WINDOW_WITHDRAWN)


def issue(host_id: str, token: str, gpu_uuids: list[str]) -> protocol.Grant:
    """Grant a reservation whose time has come, on the GPUs that the host has found idle. Asking again is harmless."""
    with locks.attempt(host_id, token) as reservation:
        now = timezone.now()
        if _is_due(reservation, gpu_uuids, now) and _is_clear_of_standby_conflicts(reservation, now):
            has_time_to_run = _make_up_for_lateness(reservation, now)
            if has_time_to_run:
                _start_attempt(reservation, now)
            else:
                missed_starts.book_late_again(reservation, now)
        grant = describe(reservation)
    # This is raised outside the transaction, so that a new booking is kept.
    if grant is None or grant.gpu_uuids != gpu_uuids:
        raise Conflict("not_due", "The reservation has moved, or its time has not come.")
    return grant


def adopt(reservation: Reservation, gpu_uuids: list[str], now: datetime) -> None:
    """Deal with an attempt that its host has started, although there is no record of its grant.

    That happens after a restore from a backup. The attempt is granted now if it fits where it runs. Otherwise the task
    is booked again, and the host ends the attempt, which its orders no longer list.
    """
    may_start = _is_due(reservation, gpu_uuids, now) and _is_clear_of_standby_conflicts(reservation, now)
    if may_start and _make_up_for_lateness(reservation, now):
        _start_attempt(reservation, now)
        return
    cause = TaskMessage.GRANT_NOT_ON_RECORD(host=reservation.host.name)
    if reservation.task.pause:
        reservation.task.pause.host = reservation.host
        pausing.give_up(reservation.task, cause)
    else:
        bookings.displace(reservation, Reason.HOST_CHANGED, cause)


def describe(reservation: Reservation) -> protocol.Grant | None:
    """Return the reservation's latest grant as it is sent to the host, or None if it has not been granted."""
    if reservation.granted_at is None:
        return None
    grant = protocol.Grant(
        number=reservation.host.version,
        gpu_uuids=reservation.gpu_uuids,
        start_by=(reservation.granted_at + _START_WITHIN).timestamp(),
        run_seconds=reservation.run_seconds,
        grace_seconds=reservation.task.timing.grace_seconds,
        stop_by=reservation.stop_by.timestamp(),
        kill_by=reservation.kill_by.timestamp(),
        attempt=reservation.attempt or 0,
    )
    return _allowing_a_pause(grant, reservation) if _may_be_paused(reservation) else grant


def _may_be_paused(reservation: Reservation) -> bool:
    if not reservation.pause_seconds or reservation.task.cancel_requested:
        return False
    return not reservation.stop_reason or reservation.stop_reason in STOP_REASONS_THAT_ALLOW_A_PAUSE


def _allowing_a_pause(grant: protocol.Grant, reservation: Reservation) -> protocol.Grant:
    task = reservation.task
    is_at_deadline = task.timing.deadline is not None and task.timing.deadline <= reservation.ends_at
    not_begun = reservation.host.reservations.filter(stage=Reservation.Stage.PLANNED, task__pause=None)
    kept_mib = not_begun.aggregate(mib=Sum("pause_mib", default=0))["mib"]
    if task.timing.resumable:
        kept_mib += round(reservation.host.pause_room_mib * _ROOM_SHARE_FOR_TASKS_THAT_SAVE_NOTHING)
    return structs.replace(
        grant,
        pause_seconds=reservation.pause_seconds,
        is_last=reservation.run_seconds >= task.allowed_seconds or is_at_deadline,
        pause_mib=reservation.pause_mib,
        pause_mib_of_later_tasks=kept_mib,
    )


def shorten(reservation: Reservation, stop_by: datetime, kill_by: datetime, reason: Reason) -> bool:
    """Bring a granted stop forward, and return whether that costs the task any of its run time.

    The claims stay as they are until the host reports the end, because the host may not have heard of the new stop.
    """
    loses_run_time = stop_by < reservation.reserved_until
    if stop_by < reservation.stop_by or kill_by < reservation.kill_by:
        reservation.stop_by = min(stop_by, reservation.stop_by)
        reservation.kill_by = min(kill_by, reservation.kill_by)
        if loses_run_time:
            reservation.stop_reason = reason
        reservation.save()
        wakeups.host_changed(reservation.host, only_bookings=True)
    return loses_run_time


def _is_due(reservation: Reservation, gpu_uuids: list[str], now: datetime) -> bool:
    if reservation.stage != Reservation.Stage.PLANNED or reservation.task.origin.cancel_requested:
        return False
    return reservation.starts_at <= now and reservation.gpu_uuids == gpu_uuids


def _is_clear_of_standby_conflicts(reservation: Reservation, now: datetime) -> bool:
    """Standby tasks have no claims, so only this check keeps one from running beside the task that has its place."""
    standby = Reservation.objects.filter(host=reservation.host, is_standby=True, stage__in=Reservation.OCCUPYING)
    stage_by_standby_task = dict(standby.values_list("task", "stage"))
    if not stage_by_standby_task:
        return True
    calendar = fleet_cache.load_calendar(reservation.host, now)
    must_leave_at = wanted_at(calendar, now.timestamp(), (now + _TIME_TO_SPAWN).timestamp())
    if reservation.is_standby:
        return reservation.task_id not in must_leave_at
    if reservation.ends_at <= now:
        return False  # Its time is over, so it will be booked again.
    overdue_task_ids = [task_id for task_id, moment in must_leave_at.items() if moment <= now.timestamp()]
    return all(stage_by_standby_task[task_id] != Reservation.Stage.GRANTED for task_id in overdue_task_ids)


def _make_up_for_lateness(reservation: Reservation, now: datetime) -> bool:
    """Make the whole run time fit from now, and return False if that would delay a window's end or another promise."""
    task = reservation.task
    lateness = now + _TIME_TO_SPAWN + seconds(reservation.run_seconds) - reservation.stop_by
    if lateness <= timedelta():
        return True
    if task.standby:
        return _start_standby_from_now(reservation, now)
    if task.is_hold and task.timing.start_at:
        return now < reservation.stop_by  # It ends at the time that was booked, however late it begins.
    if missed_starts.has_missed_exact_time(task, now):
        return False
    if task.timing.end_at:
        _take_lateness_from_turnover(reservation, lateness)
        return now < reservation.stop_by  # Its GPUs are free at the time that was booked, however late it begins.
    later_end = lengthening.change_adding(math.ceil(lateness.total_seconds()), adds_run_time=False)
    was_lengthened = lengthening.try_change(reservation, later_end, now)
    if was_lengthened:
        return True
    return _take_lateness_from_turnover(reservation, lateness)


def _start_standby_from_now(reservation: Reservation, now: datetime) -> bool:
    """A standby task was promised no start, so it is too late only if what is left of lent time is too short."""
    task = reservation.task
    request = scheduler_requests.request(task, {}, now)
    from_now = replace(fleet_cache.to_booking(reservation), start=now.timestamp())
    calendar = fleet_cache.load_calendar(reservation.host, now)
    booking = scheduler.standby.to_the_end(request, from_now, calendar, task.allowed_seconds)
    least_seconds = 1
    if task.timing.time_seconds and not task.timing.resumable:
        least_seconds = task.timing.time_seconds
    if booking.run_seconds < least_seconds:
        return False
    bookings.set_times(reservation, booking)
    return True


def _take_lateness_from_turnover(reservation: Reservation, lateness: timedelta) -> bool:
    """Move the stop into the gap that is kept before the next booking, and return False if that gap is too short."""
    from_turnover = min(lateness, reservation.ends_at - reservation.kill_by)
    # A booking for an exact time has no launch time of its own, so its launch may also come out of its run time.
    from_run_time = seconds(LAUNCH_SECONDS) if reservation.task.timing.start_at else timedelta()
    if lateness > from_turnover + from_run_time:
        return False
    reservation.stop_by += from_turnover
    reservation.kill_by += from_turnover
    return True


def _start_attempt(reservation: Reservation, now: datetime) -> None:
    task = reservation.task
    host = reservation.host
    task.attempt += 1
    task.missed_starts = 0
    if task.pause:
        logs.note(task, f"going on from the pause, on {host.name}")
    elif task.log_bytes:
        resumption = ", going on from its saved files" if task.saved_seconds else ""
        logs.note(task, f"attempt {task.attempt}, on {host.name}{resumption}")

    reservation.attempt = task.attempt
    reservation.log_offset = task.log_bytes - (task.pause.host_log_bytes if task.pause else 0)
    reservation.granted_at = now
    reservation.unix_account = bookings.unix_account(task, host)
    reservation_stages.move(reservation, Reservation.Stage.GRANTED)
    words = TaskMessage.GOING_ON if task.pause else TaskMessage.STARTING
    task_states.move(task, State.STARTING, Reason.GRANTED, words(host=host.name))
    wakeups.host_changed(host, only_bookings=True)
    # A very short prediction could run out before the next sweep has the chance to lengthen it.
    running_on.lengthen_one_step(reservation, now)
