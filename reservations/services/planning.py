"""A planning pass: load, compute with no lock held, then apply whatever still holds under the locks."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

import scheduler
from reservations.models import Host, Reservation, State, Task
from reservations.services import bookings, estimates, locks, requests, snapshots, states, wakeups
from reservations.services.estimates import Estimates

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
        hosts = snapshots.fleet(now)
        choices = {task.pk: estimates.choices(task, hosts) for task in pending}
        asks = {task.pk: [requests.request(task, times, now) for times in choices[task.pk]] for task in pending}
        for reservation in movable:
            estimates.add_new_kinds(reservation.task, hosts)
        near = [task for task in pending if not is_beyond_horizon(task, now)]
        result = scheduler.plan(
            hosts,
            now.timestamp(),
            displaced=[asks[task.pk] for task in near if task.displaced],
            waiting=[requests.waiting(reservation, now) for reservation in movable],
            pending=[asks[task.pk] for task in near if not task.displaced],
        )
        tasks = {task.pk: task for task in [*pending, *(reservation.task for reservation in movable)]}
        _apply(result.bookings, tasks, choices, movable, now)
        for task in pending:
            if task not in near or task.pk in result.refusals:
                _refuse(task, worded(result.refusals.get(task.pk), task), now)

    for host_id, freed_at in freed.items():
        Host.objects.filter(pk=host_id, freed_at=freed_at).update(freed_at=None)
    if len(due) == _MAX_PENDING:
        wakeups.planner()


def is_beyond_horizon(task: Task, now: datetime) -> bool:
    return (task.start_at or task.not_before or now) > requests.horizon(now)


def worded(refusal: scheduler.Refusal | None, task: Task) -> scheduler.Refusal:
    """The scheduler knows only that a start would be too late, not whose limit that is."""
    if refusal is None or (refusal.reason == "starts_too_late" and not requests.latest_start(task)):
        message = f"It cannot start within the {settings.HORIZON_DAYS} days that promises reach, so it waits for one."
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
            old = calendars[homes[task.pk]].release(task.pk) if task.reservation else None
            if not calendars[booking.host].accepts(booking, task.network, now.timestamp()):
                if old:
                    calendars[old.host].book(old)
                wakeups.planner()
                continue
            calendars[booking.host].book(booking)
            if task.reservation:
                task.reservation.host, task.reservation.task = hosts[task.reservation.host_id], task
                task.estimates = seen[task.pk].estimates
                bookings.move(task, hosts[booking.host], booking)
            else:
                bookings.book(task, hosts[booking.host], booking, choices[task.pk], now)


def _refuse(seen: Task, refusal: scheduler.Refusal, now: datetime) -> None:
    with locks.task(seen.pk) as task:
        if task.revision != seen.revision:
            return
        cause = task.message.removesuffix(bookings.BOOKING_AGAIN)
        bookings.break_promise(task)
        if task.start_at and task.displaced:
            states.move(task, State.PREEMPTED, task.reason, f"{cause} Nothing else is free at its exact time.")
        else:
            # Time that came free since the snapshot was taken has not been offered to this task.
            missed = Host.objects.filter(freed_at__gte=now).exists()
            task.plan_at = None if missed else now + _RETRY_AFTER
            states.move(task, State.PENDING, refusal.reason, refusal.message)


def _expire(seen: Task, now: datetime) -> bool:
    """End a pending task whose own time limits have passed."""
    limits = {
        "exact time": seen.start_at and seen.start_at + requests.EXACT_TOLERANCE,
        "latest start": requests.latest_start(seen),
        "deadline": seen.deadline,
    }
    passed = next((name for name, limit in limits.items() if limit and limit < now), None)
    if passed:
        with locks.task(seen.pk) as task:
            if task.revision == seen.revision:
                cause = task.message.removesuffix(bookings.BOOKING_AGAIN)
                bookings.break_promise(task)
                state = State.PREEMPTED if task.displaced else State.FAILED
                states.move(task, state, "expired", f"Its {passed} passed before it could run. {cause}")
    return passed is not None
