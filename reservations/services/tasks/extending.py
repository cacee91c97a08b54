"""A borrower asks for more time."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from django.utils import timezone

from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.reason_codes import Reason
from gputide.core.units import describe_duration
from reservations.messages import TaskMessage
from reservations.models import Reservation, State, Task, User
from reservations.services.base import events, locks, permissions
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import lengthening
from reservations.services.quotas import quota_rules
from reservations.services.quotas.ledger import QuotaLedger
from reservations.services.states import task_states


def extend(actor: User, seen: Task, extra_seconds: int) -> Task:
    permissions.require_borrower(actor, seen)
    host_ids: set[str] = set()
    if seen.reservation and seen.reservation.stage in Reservation.OCCUPYING and not seen.standby:
        host_ids = lengthening.hosts_for(seen.reservation, lengthening.by(extra_seconds), timezone.now())
    with locks.task(seen.pk, also=host_ids) as task:
        _check(task, extra_seconds)
        most_seconds = _longest_allowed(task, extra_seconds)
        # A resumable task's limit covers all its pieces. It runs on into the added time, or gets that in a later piece.
        if task.reservation and not (task.timing.resumable and task.timing.limit_seconds):
            _lengthen(task.reservation, extra_seconds, host_ids, timezone.now())
        if task.timing.time_seconds:
            task.timing.time_seconds += extra_seconds
        if task.timing.max_time_seconds:
            task.timing.max_time_seconds = min(task.timing.max_time_seconds + extra_seconds, most_seconds)
        if task.reservation is None:
            ledger = QuotaLedger([task], timezone.now(), lock=True)
            if not ledger.take_unplaced(task):
                raise Conflict.of(ledger.excesses[task.pk].refusal())
        task.plan_at = None
        events.record(task, "extended", TaskMessage.EXTENDED(seconds=extra_seconds), actor)
        task.timing.save()
        task_states.save(task)
        return task


def _check(task: Task, extra_seconds: int) -> None:
    goes_on = task.timing.resumable and task.timing.limit_seconds
    if task.final or task.cancel_requested or (task.state == State.FINISHING and not goes_on):
        raise Conflict("not_extendable", "The task has already ended, or has been cancelled.")
    if task.array_size:
        raise Conflict("not_extendable", f"Extend an array's tasks one by one. `gputide ls {task.pk}` lists them.")
    if task.is_check:
        raise Conflict("not_extendable", "A check runs for one minute.")
    if task.standby and task.reservation and not goes_on:
        raise Conflict("not_extendable", "A standby task that has a place is given no more time than it has.")
    if task.reservation is None and task.timing.limit_seconds is None:
        raise Conflict("not_extendable", "The task has no reservation or time limit to extend yet.")
    booked_seconds = task.saved_seconds + (task.reservation.run_seconds if task.reservation else 0)
    if max(booked_seconds, task.timing.limit_seconds or 0) + extra_seconds > MAX_RUN_SECONDS:
        raise Invalid("seconds", f"No task runs longer than {describe_duration(MAX_RUN_SECONDS)}.")


def _longest_allowed(task: Task, extra_seconds: int) -> int:
    if not ((quota := quota_rules.longest(task)) and quota.longest_seconds):
        return MAX_RUN_SECONDS
    booked = (
        task.reservation.run_seconds
        if task.reservation and not task.timing.resumable
        else task.timing.limit_seconds or 0
    )
    if booked + extra_seconds > quota.longest_seconds:
        raise Conflict(Reason.QUOTA_LONGEST, quota_rules.too_long(quota))
    return quota.longest_seconds


def _lengthen(reservation: Reservation, extra_seconds: int, locked_ids: Collection[str], now: datetime) -> None:
    task = reservation.task
    if reservation.stop_reason or (reservation.started_at and reservation.reserved_until <= now):
        raise Conflict("not_extendable", "The task is already being stopped.")
    if task.timing.deadline and reservation.reserved_until + seconds(extra_seconds) > task.timing.deadline:
        raise Conflict(Reason.DEADLINE, "That would take the task past its deadline.")
    if not lengthening.apply(reservation, lengthening.by(extra_seconds), now, locked_ids):
        ledger, booking = QuotaLedger([task], now), fleet_cache.booking(reservation)
        if not ledger.take(replace(booking, run_seconds=booking.run_seconds + extra_seconds)):
            raise Conflict.of(ledger.excesses[task.pk].refusal())
        if any(set(row.gpu_uuids) & set(reservation.gpu_uuids) for row in reservation.host.reclaims.in_force()):
            raise Conflict("no_room", f"The owner of {reservation.host.name} is taking its GPUs back.")
        if task.timing.resumable:
            raise Conflict(
                "no_room", "This piece cannot be made longer. The task has no limit, and goes on in the next."
            )
        room = lengthening.room(reservation, now)
        hint = f"It can be extended by {describe_duration(room)}." if room else "Nothing is free right after it."
        raise Conflict("no_room", f"The end of lent time, or a start promised to another task, is in the way. {hint}")
    if not task.timing.resumable:
        task.timing.min_time_seconds = reservation.run_seconds
    task.promised_stop = task.promised_stop and task.promised_stop + seconds(extra_seconds)
    for estimate in task.estimates.values():
        estimate["reserved_seconds"] += extra_seconds
