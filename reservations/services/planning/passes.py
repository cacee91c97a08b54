"""A planning pass: load, compute with no lock held, then apply whatever still holds under the locks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime

from django.conf import settings
from django.db.models import F, Q, QuerySet, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

import scheduler
from reservations.models import Host, Reservation, State, Task
from reservations.services.base import liveness, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import is_outage
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, scheduler_requests, standby, unplaced
from reservations.services.planning.bookings import Place
from reservations.services.prediction import estimates, learned_model
from reservations.services.prediction.estimates import Forecast
from reservations.services.quotas.ledger import QuotaLedger

logger = logging.getLogger(__name__)

_MAX_PENDING, _MAX_OVERDUE, _MAX_MOVABLE = 2000, 20, 1000
_MAX_WRITTEN_AT_ONCE = 1000  # their hosts are locked meanwhile


def is_due() -> bool:
    return _due_tasks(timezone.now()).exists() or Host.objects.exclude(freed_at=None).exists()


def plan() -> None:
    freed = dict(Host.objects.exclude(freed_at=None).values_list("pk", "freed_at"))
    if freed:
        wakeups.try_again(Task.objects.exclude(plan_at=None), None)
    due = _pending(timezone.now())
    now = timezone.now()  # read after the tasks, so that none was submitted after it
    pending = [task for task in due if not unplaced.expire(task, now)]
    movable = _movable(now) if freed else []

    guaranteed = [task for task in pending if not task.standby]
    has_more = (guaranteed or movable) and _pass(guaranteed, movable, now)
    if on_standby := [task for task in pending if task.standby]:
        _admit_standby(on_standby, timezone.now())
    liveness.beat(liveness.PLANNER)
    if has_more:
        return  # the hosts stay marked, so another pass follows

    for host_id, freed_at in freed.items():
        Host.objects.filter(pk=host_id, freed_at=freed_at).update(freed_at=None)


def _pass(pending: Sequence[Task], movable: Sequence[Reservation], now: datetime) -> bool:
    """Return whether more tasks could move up."""
    fleet = fleet_cache.fleet(now)
    forecasts = {forecast.task.pk: forecast for forecast in _forecasts(pending, fleet, now)}
    seen = {task.pk: task for task in [*pending, *(reservation.task for reservation in movable)]}
    ledger, requests, waiting = QuotaLedger(seen.values(), now), {}, []
    for forecast in forecasts.values():
        with _setting_aside_on_failure(forecast.task, now):
            requests[forecast.task] = ledger.fitted(
                scheduler_requests.request(forecast.task, forecast.run_times(), now)
            )
    for reservation in movable:
        with _setting_aside_on_failure(reservation.task, now):
            estimates.add_new_kinds(reservation.task, fleet)
            waiting.append(scheduler_requests.waiting(reservation, now))
    near = {task: request for task, request in requests.items() if not scheduler_requests.is_beyond_horizon(task, now)}
    result = scheduler.plan(
        fleet,
        settings.RULES,
        now.timestamp(),
        pending=list(near.values()),
        waiting=waiting,
        allow=ledger.take,
        ranking=learned_model.ranking(),
    )

    made = _apply(result.bookings, seen, forecasts, now)
    booked = {booking.task for booking in result.bookings}
    obstacles = scheduler.Obstacles(result.fleet, settings.RULES, now.timestamp(), result.past_fair_share)

    def refusal(task: Task) -> scheduler.Refusal:
        if excess := ledger.excesses.get(task.pk):
            return excess.refusal(lasting=True)
        return obstacles.explain(near[task]) if task in near else obstacles.beyond_horizon()

    unplaced.refuse({task: refusal(task) for task in requests if task.pk not in booked}, now)
    return result.has_more and made > 0


def _admit_standby(tasks: Sequence[Task], now: datetime) -> None:
    fleet = fleet_cache.fleet(now)
    standby.admit(list(_forecasts(tasks, fleet, now)), fleet, now)


def _forecasts(tasks: Sequence[Task], fleet: scheduler.Fleet, now: datetime) -> Iterator[Forecast]:
    try:
        yield from estimates.forecasts(tasks, fleet)
    except Exception:  # find the row that is to blame
        for task in tasks:
            with _setting_aside_on_failure(task, now):
                yield estimates.forecast(task, fleet)


@contextmanager
def _setting_aside_on_failure(task: Task, now: datetime) -> Iterator[None]:
    """One bad row must not stop the planning of all the others."""
    try:
        yield
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Task %s cannot be planned.", task.pk)
        Task.objects.filter(pk=task.pk, state=State.PENDING).update(plan_at=now + unplaced.RETRY_AFTER)


def _due_tasks(now: datetime) -> QuerySet[Task]:
    ready = Task.objects.filter(state=State.PENDING, array_size=0).exclude(ready_at=None)
    return ready.filter(Q(plan_at=None) | Q(plan_at__lte=now))


def _pending(now: datetime) -> list[Task]:
    """The tasks that are due, and with them the longest waiting, from whom they must take nothing."""
    # Users take turns, so that one with a very long queue does not fill every pass.
    in_order = "created_at", "array_index"
    turns = _due_tasks(now).annotate(turn=Window(RowNumber(), partition_by=["user", "standby"], order_by=in_order))
    due = list(
        turns.select_related(*Task.DETAILS)
        .prefetch_related("user")
        .order_by("standby", "-displaced", "turn", *in_order)[:_MAX_PENDING]
    )
    old = Task.objects.filter(state=State.PENDING, ready_at__lt=now - seconds(scheduler.OVERDUE_SECONDS))
    crowded_out = (
        old.filter(reason="fully_booked").select_related("user", *Task.DETAILS).order_by("created_at")[:_MAX_OVERDUE]
    )
    return list(dict.fromkeys([*due, *crowded_out])) if due else []


def _movable(now: datetime) -> list[Reservation]:
    planned = Reservation.objects.filter(
        stage=Reservation.Stage.PLANNED, starts_at__gt=now, task__timing__start_at=None
    )
    # A task that waits for its own `not_before` cannot move up, and must not use up the pass.
    # A hold stays where its holder has been told that it is.
    candidates = planned.exclude(task__timing__not_before__gte=F("starts_at")).filter(task__is_hold=False, is_standby=False)
    found = list(candidates.select_related(*Reservation.TASK_DETAILS).order_by("starts_at")[:_MAX_MOVABLE])
    for reservation in found:
        reservation.task.reservation = reservation
    return found


def _apply(
    planned: Sequence[scheduler.Booking], seen: Mapping[str, Task], forecasts: Mapping[str, Forecast], now: datetime
) -> int:
    """Return how many of the bookings still stood. If some cannot be written, halving finds those to blame."""
    if len(planned) == 1:
        with _setting_aside_on_failure(seen[planned[0].task], now):
            return _write(planned, seen, forecasts, now)
        return 0
    if len(planned) <= _MAX_WRITTEN_AT_ONCE:
        try:
            return _write(planned, seen, forecasts, now) if planned else 0
        except Exception as error:
            if is_outage(error):
                raise
    half = len(planned) // 2
    return _apply(planned[:half], seen, forecasts, now) + _apply(planned[half:], seen, forecasts, now)


def _write(
    planned: Sequence[scheduler.Booking], seen: Mapping[str, Task], forecasts: Mapping[str, Forecast], now: datetime
) -> int:
    task_ids = [booking.task for booking in planned]
    homes = (old.host_id for pk in task_ids if (old := seen[pk].reservation))
    moved, booked = list[Place](), list[Place]()
    with locks.hosts({*homes, *(booking.host for booking in planned)}) as hosts:
        fleet = fleet_cache.load(hosts, now)
        # A task that someone else holds is about to change, which would make its booking stale anyway.
        free = Task.objects.select_related(*Task.DETAILS).select_for_update(of=["self"], no_key=True, skip_locked=True)
        tasks = {task.pk: task for task in free.filter(pk__in=task_ids) if task.revision == seen[task.pk].revision}
        olds = Reservation.objects.in_bulk([task.reservation_id for task in tasks.values() if task.reservation_id])
        ledger = QuotaLedger(tasks.values(), now, lock=True)
        for booking in planned:
            if (task := tasks.get(booking.task)) is None:
                continue
            is_free = fleet[booking.host].accepts(booking, scheduler_requests.request(task, {}, now), now.timestamp())
            if not (is_free and ledger.take(booking)):
                continue  # a pending task stays due, and is planned again
            task.estimates = seen[task.pk].estimates
            if old := olds.get(task.reservation_id):
                task.reservation, old.host, old.task = old, hosts[old.host_id], task
                fleet.release(fleet_cache.booking(old))
            else:
                estimates.record(task, forecasts[task.pk].estimates(booking))
            (moved if old else booked).append(Place(task, hosts[booking.host], booking))
            fleet.book(booking)
        bookings.put(moved, booked, now)
    return len(moved) + len(booked)
