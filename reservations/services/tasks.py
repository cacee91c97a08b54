"""What borrowers do: submit and cancel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

import scheduler
from reservations.models import Input, Reservation, State, Task, User
from reservations.services import (
    bookings,
    checks,
    describing,
    estimates,
    events,
    grants,
    locks,
    quotes,
    snapshots,
    states,
    teams,
    templates,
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
    notes: Sequence[str] = ()
    """What a template has found in the inputs."""


def draft(user: User, inputs: Sequence[Input] = (), **fields: Any) -> Draft:
    input_bytes = uploads.check_inputs(user, inputs)
    notes: Sequence[str] = ()
    if fields.get("template"):
        fields, inputs, notes = templates.fill(user, inputs, fields)
    elif not fields.get("command"):
        raise Invalid("command", "Give a command or a template.")
    task = Task(user=user, input_bytes=input_bytes, **fields)
    task.team = teams.to_charge(user, task.team)
    for first, second in _EXCLUSIVE:
        if getattr(task, first) is not None and getattr(task, second) is not None:
            raise Invalid(second, f"Give {first} or {second}, not both.")
    if task.image and task.install:
        raise Invalid("install", "An image brings its own packages. Give image or install, not both.")
    _check_stopping(task)
    if task.gpu_share_mib and task.gpus != 1:
        raise Invalid("gpu_share_mib", "A share is part of one GPU.")
    _check_times(task, timezone.now())
    if not task.template:
        describing.from_command(task)
    if task.is_check:
        checks.cut_down(task, timezone.now())
    return Draft(task, inputs, notes)


def _check_stopping(task: Task) -> None:
    if task.resumable and task.start_at:
        raise Invalid("start_at", "A resumable task runs in pieces, so it has no exact time. Give an earliest start.")
    if task.resume_args and not task.resumable:
        raise Invalid("resume_args", "Only a resumable task is resumed.")
    program, *arguments = task.command
    is_shell_line = (
        re.fullmatch(r"(.*/)?(ba|da|z)?sh", program) and len(arguments) > 1 and re.fullmatch(r"-\w*c", arguments[0])
    )
    if task.resume_args and is_shell_line and not re.search(r"\$\{?[@*#\d]", arguments[1]):
        raise Invalid("resume_args", "That shell line would drop them. Write it as: sh -c 'python train.py \"$@\"' sh")
    if task.limit_seconds and task.warning_seconds >= task.limit_seconds:
        raise Invalid("signal", "Its lead must be shorter than the task's time, or it would come before the start.")


def _check_times(task: Task, now: datetime) -> None:
    if task.start_at and task.start_at < now - terms.EXACT_TOLERANCE:
        raise Invalid("start_at", "That time has passed.")
    earliest = max(now, task.start_at or task.not_before or now)
    for name in ("latest_start", "deadline"):
        if (limit := getattr(task, name)) and limit <= earliest:
            raise Invalid(name, "That time has passed." if limit <= now else "It must come after the earliest start.")


def submit(checked: Draft) -> Task:
    task, now = checked.task, timezone.now()
    fleet = snapshots.fleet(now)
    if refusal := scheduler.never_fits(terms.request(task, {}, now), fleet):
        raise Unrunnable(refusal.reason, refusal.message)
    if task.start_at or task.latest_start:
        _book_now(checked, fleet)
    else:
        with transaction.atomic():
            _store(checked)
            wakeups.planner()
    return task


def _book_now(checked: Draft, fleet: scheduler.Fleet) -> None:
    """Book inside the request, since the answer must say whether the time can be promised."""
    task = checked.task
    forecast = estimates.forecast(task, fleet)
    while True:
        now = timezone.now()
        outcome = quotes.fit(forecast, fleet, now)
        if isinstance(outcome, scheduler.Refusal):
            if outcome.reason not in ("beyond_horizon", "fair_share") or task.latest_start:
                raise Conflict(outcome.reason, outcome.message)
            with transaction.atomic():
                _store(checked)
                states.move(task, State.PENDING, outcome.reason, outcome.message)
            return
        with locks.host(outcome.host) as host:
            current = snapshots.one(host, now)
            if current.accepts(outcome, task.features, now.timestamp()):
                _store(checked)
                estimates.record(task, forecast.estimates(outcome))
                bookings.book(task, host, outcome, now)
                return
            transaction.set_rollback(True)  # gives the lock back even inside an outer transaction
        # Someone else took that place first. Each round lost is a booking made, so this ends.
        fleet.put(current)


def _store(checked: Draft) -> None:
    checked.task.save(force_insert=True)
    for item in checked.inputs:
        item.task = checked.task
    Input.objects.bulk_create(checked.inputs)
    events.record(checked.task, "submitted", " ".join(["Submitted.", *checked.notes]), checked.task.user)


def cancel(actor: User, seen: Task) -> Task:
    """A task that has started is cancelled once its host has stopped it and sent its log and files."""
    authorise(actor, seen)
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


def authorise(actor: User, task: Task) -> None:
    if task.user_id != actor.pk and not actor.is_superuser:
        raise Forbidden("not_yours", "Only the task's borrower may do that.")
