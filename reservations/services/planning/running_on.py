"""Letting a running task outlast its booking, one step at a time, for as long as nothing is in the way."""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial

from django.utils import timezone

import scheduler
from gputide.core.limits import MAX_RUN_SECONDS
from reservations.messages import TaskMessage
from reservations.models import Reservation
from reservations.services.base import events, locks
from reservations.services.base.clock import seconds
from reservations.services.planning import lengthening
from reservations.services.quotas.ledger import QuotaLedger
from reservations.services.states import task_progress

# A task gets its next step this long before its warning signal, or before its stop if it has no such signal.
_STEP_LEAD = timedelta(seconds=30)


def lengthen_or_warn(unlocked_reservation: Reservation) -> None:
    """Give a task another step of time if one is due. If it gets none, tell its borrower of a change in its outlook."""
    now = timezone.now()
    step = _choose_next_step(unlocked_reservation, now)
    wants_step = step is not None
    host_ids = lengthening.find_hosts_to_lock(unlocked_reservation, step, now) if step else set()
    # Most tasks need neither, and for them no lock is taken.
    if not host_ids and not task_progress.changed_outlook(unlocked_reservation, now, was_refused=wants_step):
        return
    with locks.task(unlocked_reservation.task_id, also=host_ids) as task:
        now = timezone.now()
        if task.reservation is None:
            return
        was_lengthened = bool(host_ids) and lengthen_one_step(task.reservation, now, host_ids)
        if not was_lengthened:
            task_progress.report_changed_outlook(task.reservation, now, was_refused=wants_step)


def lengthen_one_step(reservation: Reservation, now: datetime, locked_host_ids: Collection[str] = ()) -> bool:
    """Give a locked reservation another step of time if one is due and fits, and return whether it got one."""
    task = reservation.task
    step = _choose_next_step(reservation, now)
    is_first_step = reservation.run_seconds == task.estimates[reservation.gpu_kind]["reserved_seconds"]
    if step is None:
        return False
    was_lengthened = lengthening.try_change(reservation, step, now, locked_host_ids)
    if was_lengthened and is_first_step:
        events.record(task, "runs_on", TaskMessage.RUNS_ON())
    return was_lengthened


def _choose_next_step(reservation: Reservation, now: datetime) -> lengthening.Change | None:
    """Return the next step for a task that is too slow or about to be warned or stopped, if it may have one."""
    task = reservation.task
    is_running = reservation.stage == Reservation.Stage.GRANTED and now < reservation.reserved_until
    if not is_running or reservation.stop_reason or reservation.is_standby:
        return None
    wanted_seconds = task_progress.seconds_to_add(reservation, now)
    is_near_its_stop = reservation.reserved_until < now + _STEP_LEAD + seconds(task.timing.warning_seconds)
    if not wanted_seconds and not is_near_its_stop:
        return None

    within_limits_seconds = _seconds_left_in_own_limits(reservation)
    if within_limits_seconds <= 0:
        return None
    within_quotas_seconds = QuotaLedger([task], now).room_seconds(task, reservation.reserved_until.timestamp())
    most_seconds = int(min(within_limits_seconds, within_quotas_seconds))
    if most_seconds <= 0:
        return None
    return partial(scheduler.run_on, most_seconds=most_seconds, wanted_seconds=wanted_seconds)


def _seconds_left_in_own_limits(reservation: Reservation) -> int:
    task = reservation.task
    deadline = task.timing.deadline
    seconds_to_time_limit = task.allowed_seconds - reservation.run_seconds
    seconds_to_deadline = int((deadline - reservation.stop_by).total_seconds()) if deadline else MAX_RUN_SECONDS
    return min(seconds_to_time_limit, seconds_to_deadline)
