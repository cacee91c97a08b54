"""A planning pass: load, compute with no lock held, then apply whatever still holds under the locks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

import scheduler
from reservations.models import Host, Reservation, State, Task
from reservations.services import bookings, estimates, locks, snapshots, states, terms
from reservations.services.estimates import Estimates

logger = logging.getLogger(__name__)

_MAX_PENDING = 200
_MAX_MOVES = 100
_RETRY_AFTER = timedelta(minutes=1)


def is_due() -> bool:
    return _due_tasks(timezone.now()).exists() or Host.objects.exclude(freed_at=None).exists()


def plan() -> None:
    freed = dict(Host.objects.exclude(freed_at=None).values_list("pk", "freed_at"))
    if freed:
        # Rows that others hold are being changed anyway, and waiting for several of them could deadlock.
        with transaction.atomic():
            refused = Task.objects.filter(state=State.PENDING).exclude(plan_at=None)
            Task.objects.filter(pk__in=refused.select_for_update(no_key=True, skip_locked=True)).update(plan_at=None)
    due = list(_due_tasks(timezone.now()).select_related("user").order_by("-displaced", "created_at")[:_MAX_PENDING])
    now = timezone.now()  # read after the tasks, so that none was submitted after it
    pending = [task for task in due if not _expire(task, now)]
    movable = _movable(now) if freed else []

    if pending or movable:
        _pass(pending, movable, now)

    for host_id, freed_at in freed.items():
        Host.objects.filter(pk=host_id, freed_at=freed_at).update(freed_at=None)


def _pass(pending: Sequence[Task], movable: Sequence[Reservation], now: datetime) -> None:
    hosts = snapshots.fleet(now)
    choices, asks, waiting = {}, {}, []
    for task in pending:
        with _setting_aside_on_failure(task, now):
            choices[task.pk] = estimates.choices(task, hosts)
            asks[task] = [terms.request(task, times, now) for times in choices[task.pk]]
    for reservation in movable:
        with _setting_aside_on_failure(reservation.task, now):
            estimates.add_new_kinds(reservation.task, hosts)
            waiting.append(terms.waiting(reservation, now))
    near = {task: ask for task, ask in asks.items() if not is_beyond_horizon(task, now)}
    result = scheduler.plan(
        hosts,
        now.timestamp(),
        displaced=[ask for task, ask in near.items() if task.displaced],
        waiting=waiting,
        pending=[ask for task, ask in near.items() if not task.displaced],
    )
    seen = {task.pk: task for task in [*pending, *(reservation.task for reservation in movable)]}
    _apply(result.bookings, seen, choices, movable, now)
    for task in asks:
        if task not in near or task.pk in result.refusals:
            _refuse(task, worded(result.refusals.get(task.pk), task), now)


@contextmanager
def _setting_aside_on_failure(task: Task, now: datetime) -> Iterator[None]:
    """One bad row must not stop the planning of all the others."""
    try:
        yield
    except Exception:
        logger.exception("Task %s cannot be planned.", task.pk)
        Task.objects.filter(pk=task.pk, state=State.PENDING).update(plan_at=now + _RETRY_AFTER)


def is_beyond_horizon(task: Task, now: datetime) -> bool:
    return (task.start_at or task.not_before or now) > terms.horizon(now)


def worded(refusal: scheduler.Refusal | None, task: Task) -> scheduler.Refusal:
    """The scheduler knows only that a start would be too late, not whose limit that is."""
    if refusal is None or (refusal.reason == "starts_too_late" and not terms.latest_start(task)):
        message = (
            f"Starts are promised at most {settings.HORIZON_DAYS} days ahead. It is booked once its time is that near."
        )
        return scheduler.Refusal("beyond_horizon", message)
    return refusal


def _due_tasks(now: datetime) -> QuerySet[Task]:
    return Task.objects.filter(Q(plan_at=None) | Q(plan_at__lte=now), state=State.PENDING)


def _movable(now: datetime) -> list[Reservation]:
    planned = Reservation.objects.filter(stage=Reservation.Stage.PLANNED, starts_at__gt=now, task__start_at=None)
    # A task that waits for its own `not_before` cannot move up, and must not use up the pass.
    candidates = planned.exclude(task__not_before__gte=F("starts_at"))
    return list(candidates.select_related("task__user").order_by("starts_at")[:_MAX_MOVES])


def _apply(
    planned: Sequence[scheduler.Booking],
    seen: Mapping[str, Task],
    choices: Mapping[str, Sequence[Estimates]],
    movable: Sequence[Reservation],
    now: datetime,
) -> None:
    if not planned:
        return
    homes = {reservation.task_id: reservation.host_id for reservation in movable}
    host_ids = {host_id for booking in planned for host_id in (booking.host, homes.get(booking.task, booking.host))}
    with locks.hosts(host_ids) as hosts:
        calendars = {host.id: scheduler.Calendar(host) for host in snapshots.load(hosts, now)}
        # A task that someone else holds is about to change, which would make its booking stale anyway.
        tasks = Task.objects.select_for_update(no_key=True, skip_locked=True).in_bulk(b.task for b in planned)
        for booking in planned:
            task = tasks.get(booking.task)
            if task is None or task.revision != seen[task.pk].revision:
                continue
            with _setting_aside_on_failure(task, now), transaction.atomic():
                task.estimates = seen[task.pk].estimates
                _apply_one(task, booking, hosts, calendars, choices.get(task.pk, ()), now)


def _apply_one(
    task: Task,
    booking: scheduler.Booking,
    hosts: Mapping[str, Host],
    calendars: Mapping[str, scheduler.Calendar],
    choices: Sequence[Estimates],
    now: datetime,
) -> None:
    if not calendars[booking.host].accepts(booking, task.features, now.timestamp()):
        return  # a pending task stays due, and is planned again
    if old := task.reservation:
        old.host, old.task = hosts[old.host_id], task
        home = calendars[old.host_id]
        bookings.move(task, hosts[booking.host], booking)
        home.release(task.pk)
    else:
        bookings.book(task, hosts[booking.host], booking, choices, now)
    calendars[booking.host].book(booking)


def _refuse(seen: Task, refusal: scheduler.Refusal, now: datetime) -> None:
    with locks.task(seen.pk) as task:
        if task.revision != seen.revision:
            return
        bookings.break_promise(task)
        if task.start_at and task.displaced:
            states.move(task, State.PREEMPTED, task.reason, f"{task.message} Nothing else is free at its exact time.")
        else:
            # Time that came free since the snapshot was taken has not been offered to this task.
            missed = Host.objects.filter(freed_at__gte=now).exists()
            task.plan_at = None if missed else now + _RETRY_AFTER
            states.move(task, State.PENDING, refusal.reason, refusal.message)


def _expire(seen: Task, now: datetime) -> bool:
    """End a pending task whose own time limits have passed."""
    limits = {
        "exact time": seen.start_at and seen.start_at + terms.EXACT_TOLERANCE,
        "latest start": terms.latest_start(seen),
        "deadline": seen.deadline,
    }
    passed = next((name for name, limit in limits.items() if limit and limit < now), None)
    if passed:
        with locks.task(seen.pk) as task:
            if task.revision == seen.revision:
                bookings.break_promise(task)
                state = State.PREEMPTED if task.displaced else State.FAILED
                states.move(task, state, "expired", f"Its {passed} passed before it could run. {task.message}")
    return passed is not None
