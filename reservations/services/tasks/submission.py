"""What borrowers do: submit and cancel."""

from collections.abc import Sequence
from contextlib import suppress

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

import scheduler
from reservations.models import Reservation, State, Task, User
from reservations.services.attempts import grants
from reservations.services.base import bulk_writes, events, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict, Forbidden, Invalid, Unrunnable, at_position
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, quotes, scheduler_requests
from reservations.services.prediction import estimates
from reservations.services.quotas import quota_rules, storage
from reservations.services.quotas.ledger import QuotaLedger
from reservations.services.states import task_states
from reservations.services.tasks import arrays, pipelines, slurm_variables
from reservations.services.tasks.drafts import Draft

_CANCELLED_AT_ONCE = 100


def submit(checked: Draft) -> Task:
    task, now = checked.task, timezone.now()
    is_booked_now = task.timing.start_at or task.timing.latest_start
    fleet = fleet_cache.fleet(now) if is_booked_now else fleet_cache.offered(now)
    _check(task, fleet)
    _check_storage(checked)
    if is_booked_now:
        _book_now(checked, fleet)
    else:
        with transaction.atomic():
            _store(checked)
            wakeups.planner()
    return task


def submit_all(drafts: Sequence[Draft]) -> list[Task]:
    """All of them or none."""
    fleet = fleet_cache.offered(timezone.now())
    for position, checked in enumerate(drafts):
        with at_position(position):
            if checked.task.timing.start_at or checked.task.timing.latest_start:
                raise Invalid("start_at", "A task whose start must be promised at once is submitted by itself.")
            _check(checked.task, fleet)
    _check_storage(*drafts)
    with transaction.atomic():
        _store(*drafts)
        wakeups.planner()
    return [checked.task for checked in drafts]


def _check(task: Task, fleet: scheduler.Fleet) -> None:
    if refusal := scheduler.never_fits(
        scheduler_requests.request(task, {}, timezone.now()), fleet
    ) or quota_rules.never_allows(task):
        raise Unrunnable.of(refusal)


def _check_storage(*drafts: Draft) -> None:
    for user in {checked.task.user for checked in drafts if not checked.task.is_hold}:
        storage.check(user)


def _book_now(checked: Draft, fleet: scheduler.Fleet) -> None:
    """Book inside the request, since the answer must say whether the time can be promised."""
    task = checked.task
    forecast = estimates.forecast(task, fleet)
    while True:
        now = timezone.now()
        outcome = quotes.fit(forecast, fleet, now)
        if isinstance(outcome, scheduler.Refusal):
            if outcome.reason not in ("beyond_horizon", "fair_share") or task.timing.latest_start:
                raise Conflict.of(outcome)
            with transaction.atomic():
                if not (ledger := QuotaLedger([task], now, lock=True)).take_unplaced(task):
                    raise Conflict.of(ledger.excesses[task.pk].refusal())
                _store(checked)
                task_states.move(task, State.PENDING, outcome.reason, outcome.message)
            return
        with locks.host(outcome.host) as host:
            current = fleet_cache.one(host, now)
            if current.accepts(outcome, scheduler_requests.request(task, {}, now), now.timestamp()):
                if not (ledger := QuotaLedger([task], now, lock=True)).take(outcome):
                    raise Conflict.of(ledger.excesses[task.pk].refusal())
                _store(checked)
                estimates.record(task, forecast.estimates(outcome))
                bookings.book(task, host, outcome, now)
                return
            transaction.set_rollback(True)  # gives the lock back even inside an outer transaction
        # Someone else took that place first. Each round lost is a booking made, so this ends.
        fleet.put(current)


def _store(*drafts: Draft) -> None:
    scripts = [checked.task for checked in drafts if checked.task.program.slurm is not None]
    for task, number in zip(scripts, slurm_variables.job_numbers(len(scripts)), strict=True):
        task.pk = number
    for checked in drafts:
        task = checked.task
        if checked.after:
            task.ready_at, task.reason, task.message = None, "dependency", pipelines.waiting_for(checked.after)
        for item in checked.inputs:
            item.task = task
        for dependency in checked.after:
            dependency.task = task
    bulk_writes.insert_tasks([checked.task for checked in drafts])
    bulk_writes.insert([item for checked in drafts for item in checked.inputs])
    bulk_writes.insert([dependency for checked in drafts for dependency in checked.after])
    for checked in drafts:
        if checked.indices:
            arrays.make_parts(checked.task, checked.indices)
    events.store([events.of(c.task, "submitted", " ".join(["Submitted.", *c.notes]), c.task.user) for c in drafts])


def cancel(actor: User, seen: Task) -> Task:
    """A task that has started is cancelled once its host has stopped it and sent its log and files."""
    authorise(actor, seen)
    with locks.task(seen.pk) as task:
        if task.cancel_requested:
            return task
        if task.final:
            raise Conflict("already_final", f"The task has already ended: {task.state}.")
        task.cancel_requested = True
        if task.array_size:
            task_states.move(task, task.state, "cancelling", "Cancelled. Its tasks are being stopped.", actor)
            wakeups.planner()
            return task
        reservation = task.reservation
        if reservation is None or reservation.stage == Reservation.Stage.PLANNED:
            if reservation:
                bookings.release(reservation)
            task_states.move(task, State.CANCELLED, "cancelled", "Cancelled while it waited.", actor)
            return task
        if reservation.stage == Reservation.Stage.GRANTED:
            now = timezone.now()
            grants.shorten(reservation, now, now + seconds(task.timing.grace_seconds), "cancelled")
        task_states.move(task, task.state, "cancelling", "Cancelled. Waiting for the host to stop it.", actor)
        return task


def cancel_all(actor: User, tasks: QuerySet[Task]) -> list[Task]:
    """In batches, or the planner would move the rest up after each. Those that are due last go first."""
    unended = list(tasks.filter(closed_at=None).order_by(F("reservation__starts_at").desc(nulls_first=True)))
    cancelled = []
    for first in range(0, len(unended), _CANCELLED_AT_ONCE):
        with locks.all_hosts():
            for task in unended[first : first + _CANCELLED_AT_ONCE]:
                with suppress(Conflict):  # it has ended meanwhile
                    cancelled.append(cancel(actor, task))
    return cancelled


def authorise(actor: User, task: Task) -> None:
    if task.user_id != actor.pk and not actor.is_superuser:
        raise Forbidden("not_yours", "Only the task's borrower may do that.")
