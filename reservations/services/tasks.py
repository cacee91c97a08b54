"""What borrowers do: submit, cancel and extend."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

import scheduler
from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.units import describe_duration
from reservations.models import Input, Reservation, State, Task, User
from reservations.services import (
    bookings,
    checks,
    estimates,
    events,
    grants,
    locks,
    quotes,
    snapshots,
    states,
    stretching,
    terms,
    uploads,
    wakeups,
)
from reservations.services.clock import seconds
from reservations.services.errors import Conflict, Forbidden, Invalid, Unrunnable

_EXCLUSIVE = (
    ("time_seconds", "max_time_seconds"),
    ("time_seconds", "risk"),
    ("start_at", "not_before"),
    ("start_at", "latest_start"),
)


@dataclass(frozen=True)
class Draft:
    """A checked task that has not been saved. It can be quoted or submitted."""

    task: Task
    inputs: Sequence[Input]


def draft(user: User, inputs: Sequence[Input] = (), **fields: Any) -> Draft:
    task = Task(user=user, **fields)
    for first, second in _EXCLUSIVE:
        if getattr(task, first) is not None and getattr(task, second) is not None:
            raise Invalid(second, f"Give {first} or {second}, not both.")
    if task.image and task.install:
        raise Invalid("install", "An image brings its own packages. Give image or install, not both.")
    _check_times(task, timezone.now())
    task.input_bytes = uploads.check_inputs(user, inputs)
    if task.is_check:
        checks.cut_down(task, timezone.now())
    return Draft(task, inputs)


def _check_times(task: Task, now: datetime) -> None:
    if task.start_at and task.start_at < now - terms.EXACT_TOLERANCE:
        raise Invalid("start_at", "That time has passed.")
    earliest = max(now, task.start_at or task.not_before or now)
    for name in ("latest_start", "deadline"):
        if (limit := getattr(task, name)) and limit <= earliest:
            raise Invalid(name, "That time has passed." if limit <= now else "It must come after the earliest start.")


def submit(checked: Draft) -> Task:
    task, now = checked.task, timezone.now()
    hosts = snapshots.fleet(now)
    if refusal := scheduler.never_fits(terms.request(task, {}, now), hosts):
        raise Unrunnable(refusal.reason, refusal.message)
    if task.start_at or task.latest_start:
        _book_now(checked, hosts)
    else:
        with transaction.atomic():
            _store(checked)
            wakeups.planner()
    return task


def _book_now(checked: Draft, hosts: Sequence[scheduler.Host]) -> None:
    """Book inside the request, since the answer must say whether the time can be promised."""
    task = checked.task
    choices = estimates.choices(task, hosts)
    while True:
        now = timezone.now()
        outcome = quotes.fit(task, choices, hosts, now)
        if isinstance(outcome, scheduler.Refusal):
            if outcome.reason != "beyond_horizon" or task.latest_start:
                raise Conflict(outcome.reason, outcome.message)
            with transaction.atomic():
                _store(checked)
                states.move(task, State.PENDING, outcome.reason, outcome.message)
            return
        with locks.host(outcome.host) as host:
            current = snapshots.one(host, now)
            if scheduler.Calendar(current).accepts(outcome, task.features, now.timestamp()):
                _store(checked)
                bookings.book(task, host, outcome, choices, now)
                return
            transaction.set_rollback(True)  # gives the lock back even inside an outer transaction
        # Someone else took that place first. Each round lost is a booking made, so this ends.
        hosts = [current if other.id == current.id else other for other in hosts]


def _store(checked: Draft) -> None:
    checked.task.save(force_insert=True)
    for item in checked.inputs:
        item.task = checked.task
    Input.objects.bulk_create(checked.inputs)
    events.record(checked.task, "submitted", "Submitted.", checked.task.user)


def cancel(actor: User, seen: Task) -> Task:
    """A task that has started is cancelled once its host has stopped it and sent its log and files."""
    _authorise(actor, seen)
    with locks.task(seen.pk) as task:
        if task.cancel_requested:
            return task
        if task.final:
            raise Conflict("already_final", f"The task has already ended: {task.state}.")
        task.cancel_requested = True
        reservation = task.reservation
        if reservation is None or reservation.stage == Reservation.Stage.PLANNED:
            if reservation:
                bookings.release(reservation)
            states.move(task, State.CANCELLED, "cancelled", "Cancelled while it waited.", actor)
            return task
        if reservation.stage == Reservation.Stage.GRANTED:
            now = timezone.now()
            grants.shorten(reservation, now, now + seconds(task.grace_seconds), "cancelled")
        states.move(task, task.state, "cancelling", "Cancelled. Waiting for the host to stop it.", actor)
        return task


def extend(actor: User, seen: Task, extra_seconds: int) -> Task:
    _authorise(actor, seen)
    with locks.task(seen.pk) as task:
        reservation, now = task.reservation, timezone.now()
        if task.final or task.cancel_requested or task.state == State.FINISHING:
            raise Conflict("not_extendable", "The task has already ended, or has been cancelled.")
        if task.is_check:
            raise Conflict("not_extendable", "A check runs for one minute.")
        if reservation is None and task.limit_seconds is None:
            raise Conflict("not_extendable", "The task has no reservation or time limit to extend yet.")
        booked_seconds = reservation.run_seconds if reservation else 0
        if max(booked_seconds, task.limit_seconds or 0) + extra_seconds > MAX_RUN_SECONDS:
            raise Invalid("seconds", f"No task runs longer than {describe_duration(MAX_RUN_SECONDS)}.")
        if reservation:
            _lengthen(reservation, extra_seconds, now)
        if task.time_seconds:
            task.time_seconds += extra_seconds
        if task.max_time_seconds:
            task.max_time_seconds += extra_seconds
        task.plan_at = None
        events.record(task, "extended", f"Extended by {describe_duration(extra_seconds)}.", actor)
        states.save(task)
        return task


def _lengthen(reservation: Reservation, extra_seconds: int, now: datetime) -> None:
    task = reservation.task
    if reservation.stop_reason or (reservation.started_at and reservation.reserved_until <= now):
        raise Conflict("not_extendable", "The task is already being stopped.")
    if task.deadline and reservation.reserved_until + seconds(extra_seconds) > task.deadline:
        raise Conflict("deadline", "That would take the task past its deadline.")
    if not stretching.lengthen(reservation, extra_seconds, now):
        if any(set(row.gpu_uuids) & set(reservation.gpu_uuids) for row in reservation.host.reclaims.in_force()):
            raise Conflict("no_room", f"The owner of {reservation.host.name} is taking its GPUs back.")
        room = stretching.room(reservation, now)
        hint = f"It can be extended by {describe_duration(room)}." if room else "Nothing is free right after it."
        raise Conflict("no_room", f"The end of lent time, or a start promised to another task, is in the way. {hint}")
    task.min_time_seconds = reservation.run_seconds
    task.promised_stop = task.promised_stop and task.promised_stop + seconds(extra_seconds)
    for estimate in task.estimates.values():
        estimate["reserved_seconds"] += extra_seconds


def _authorise(actor: User, task: Task) -> None:
    if task.user_id != actor.pk and not actor.is_superuser:
        raise Forbidden("not_yours", "Only the task's borrower may do that.")
