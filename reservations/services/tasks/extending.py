"""Giving a task the extra time that its borrower asks for."""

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


def extend(actor: User, unlocked_task: Task, extra_seconds: int) -> Task:
    """Add time to a task's reservation and to its time limit, or raise the reason why that cannot be done."""
    permissions.require_borrower(actor, unlocked_task)
    host_ids = _find_hosts_to_lock(unlocked_task, extra_seconds)
    with locks.task(unlocked_task.pk, also=host_ids) as task:
        _check_extendable(task, extra_seconds)
        longest_seconds = _check_longest_time_in_quotas(task, extra_seconds)
        if task.reservation and not _has_limit_across_pieces(task):
            _lengthen_reservation(task.reservation, extra_seconds, host_ids, timezone.now())
        _raise_time_limit(task, extra_seconds, longest_seconds)
        if task.reservation is None:
            _check_quotas_of_unplaced_task(task)
        task.plan_at = None
        events.record(task, "extended", TaskMessage.EXTENDED(seconds=extra_seconds), actor)
        task.timing.save()
        task_states.save(task)
        return task


def _find_hosts_to_lock(unlocked_task: Task, extra_seconds: int) -> set[str]:
    reservation = unlocked_task.reservation
    if reservation is None or reservation.stage not in Reservation.OCCUPYING or unlocked_task.standby:
        return set()
    return lengthening.find_hosts_to_lock(reservation, lengthening.change_adding(extra_seconds), timezone.now())


def _has_limit_across_pieces(task: Task) -> bool:
    """Such a task needs only a higher limit. It then runs on into the added time, or gets it in a later piece."""
    return task.runs_in_pieces and bool(task.timing.limit_seconds)


def find_obstacle(task: Task) -> str:
    """Say why no extension of any length would be given. Return an empty string if one may be."""
    can_use_later_piece = _has_limit_across_pieces(task)
    reservation = task.reservation
    if task.final or task.cancel_requested or (task.state == State.FINISHING and not can_use_later_piece):
        return "The task has already ended, or has been cancelled."
    if task.array_size:
        return f"Extend an array's tasks one by one. `gputide ls {task.pk}` lists them."
    if task.is_check:
        return "A check runs for one minute."
    if reservation is None:
        return "" if task.timing.limit_seconds else "The task has no reservation or time limit to extend yet."
    if can_use_later_piece:
        return ""
    if task.standby:
        return "A standby task that has a place is given no more time than it has."
    if reservation.stop_reason or (reservation.started_at and reservation.reserved_until <= timezone.now()):
        return "The task is already being stopped."
    return ""


def _check_extendable(task: Task, extra_seconds: int) -> None:
    if obstacle := find_obstacle(task):
        raise Conflict("not_extendable", obstacle)
    booked_seconds = task.saved_seconds
    if task.reservation:
        booked_seconds += task.reservation.run_seconds
    if max(booked_seconds, task.timing.limit_seconds or 0) + extra_seconds > MAX_RUN_SECONDS:
        raise Invalid("seconds", f"No task runs longer than {describe_duration(MAX_RUN_SECONDS)}.")


def _check_longest_time_in_quotas(task: Task, extra_seconds: int) -> int:
    """Return the longest time that quotas allow the task, and refuse an extension that would go beyond it."""
    quota = quota_rules.find_tightest_time_limit(task)
    if quota is None or not quota.longest_seconds:
        return MAX_RUN_SECONDS
    if task.reservation and not task.runs_in_pieces:
        present_seconds = task.reservation.run_seconds
    else:
        present_seconds = task.timing.limit_seconds or 0
    if present_seconds + extra_seconds > quota.longest_seconds:
        raise Conflict(Reason.QUOTA_LONGEST, quota_rules.explain_too_long(quota))
    return quota.longest_seconds


def _raise_time_limit(task: Task, extra_seconds: int, longest_seconds: int) -> None:
    timing = task.timing
    if timing.time_seconds:
        timing.time_seconds += extra_seconds
    if timing.end_at:
        timing.end_at += seconds(extra_seconds)
    if timing.max_time_seconds:
        timing.max_time_seconds = min(timing.max_time_seconds + extra_seconds, longest_seconds)


def _check_quotas_of_unplaced_task(task: Task) -> None:
    ledger = QuotaLedger([task], timezone.now(), lock=True)
    if not ledger.take_unplaced(task):
        raise Conflict.of(ledger.excesses[task.pk].refusal())


def _lengthen_reservation(
    reservation: Reservation, extra_seconds: int, locked_host_ids: Collection[str], now: datetime
) -> None:
    task = reservation.task
    extra_time = seconds(extra_seconds)
    if task.timing.deadline and reservation.reserved_until + extra_time > task.timing.deadline:
        raise Conflict(Reason.DEADLINE, "That would take the task past its deadline.")
    change = lengthening.change_adding(extra_seconds)
    was_lengthened = lengthening.try_change(reservation, change, now, locked_host_ids)
    if not was_lengthened:
        raise _explain_failure_to_lengthen(reservation, extra_seconds, now)

    # The task keeps the added time if it is moved or booked again.
    if not task.runs_in_pieces:
        task.timing.min_time_seconds = reservation.run_seconds
    if task.promised_stop:
        task.promised_stop += extra_time
    for estimate in task.estimates.values():
        estimate["reserved_seconds"] += extra_seconds


def _explain_failure_to_lengthen(reservation: Reservation, extra_seconds: int, now: datetime) -> Conflict:
    task = reservation.task
    ledger = QuotaLedger([task], now)
    booking = fleet_cache.to_booking(reservation)
    longer_booking = replace(booking, run_seconds=booking.run_seconds + extra_seconds)
    if not ledger.take(longer_booking):
        return Conflict.of(ledger.excesses[task.pk].refusal())
    for reclaim in reservation.host.reclaims.in_force():
        if set(reclaim.gpu_uuids) & set(reservation.gpu_uuids):
            return Conflict("no_room", f"The owner of {reservation.host.name} is taking its GPUs back.")
    if task.runs_in_pieces:
        return Conflict("no_room", "This piece cannot be made longer. The task has no limit, and goes on in the next.")
    if free_seconds := lengthening.free_seconds_after(reservation, now):
        hint = f"It can be extended by {describe_duration(free_seconds)}."
    else:
        hint = "Nothing is free right after it."
    return Conflict("no_room", f"The end of lent time, or a start promised to another task, is in the way. {hint}")
