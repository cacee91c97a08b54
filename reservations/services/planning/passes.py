"""A planning pass: load the tasks, compute a plan with no lock held, and then store what is still possible."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

import scheduler
from gputide.core.reason_codes import Reason
from reservations.models import Host, Reservation, Task
from reservations.services.base import liveness, wakeups
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import due_tasks, parking, scheduler_requests, standby, storing_plans, unplaced
from reservations.services.prediction import estimates, learned_model
from reservations.services.prediction.estimates import Forecast
from reservations.services.quotas.ledger import QuotaLedger


@dataclass(frozen=True)
class _Problem:
    """All that the scheduler is asked in one pass."""

    fleet: scheduler.Fleet
    ledger: QuotaLedger
    tasks: dict[str, Task]
    """The pending and the movable tasks, by id."""
    forecasts: dict[str, Forecast]
    """The forecasts of the pending tasks, by id."""
    requests: dict[Task, scheduler.Request]
    """The request of each pending task."""
    waiting: list[scheduler.Waiting]
    """The booked tasks, which may move forward."""


class _Leftovers(NamedTuple):
    can_move_more: bool = False
    """Another pass could move more booked tasks forward."""
    has_unstored_bookings: bool = False
    """A task or its place changed while the plan was being computed."""


def is_due() -> bool:
    """Whether a pass would have any work."""
    return due_tasks.due(timezone.now()).exists() or Host.objects.exclude(freed_at=None).exists()


def plan() -> bool:
    """Give pending tasks a place or a reason, and move booked tasks forward into time that has come free.

    Return whether the pass has left work for another.
    """
    freed_hosts = _notice_freed_hosts()
    pending, are_more_due = due_tasks.load_pending(timezone.now())
    now = timezone.now()  # This is read after the tasks, so that none of them was submitted after it.
    pending = _end_expired_tasks(pending, now)
    movable = due_tasks.load_movable(now) if freed_hosts else []

    guaranteed_tasks = [task for task in pending if not task.standby]
    standby_tasks = [task for task in pending if task.standby]
    leftovers = _place_guaranteed_tasks(guaranteed_tasks, movable, now)
    _admit_standby_tasks(standby_tasks)

    liveness.renew_pulse(liveness.PLANNER)
    if not leftovers.can_move_more:
        _unmark_freed_hosts(freed_hosts)
    return are_more_due or leftovers.can_move_more or leftovers.has_unstored_bookings


def _notice_freed_hosts() -> dict[str, datetime | None]:
    """Return when time came free on each host that is marked so. If any is, the waiting tasks are due again."""
    freed_hosts = dict(Host.objects.exclude(freed_at=None).values_list("pk", "freed_at"))
    if freed_hosts:
        waiting = Task.objects.filter(plan_at__isnull=False, is_parked=False)
        # A task that has met a faulty host keeps its rest, or it would meet the same fault again at once.
        wakeups.plan_again(waiting.exclude(reason=Reason.HOST_FAULT))
    return freed_hosts


def _unmark_freed_hosts(freed_hosts: Mapping[str, datetime | None]) -> None:
    """A host on which more time came free during the pass stays marked, so another pass follows."""
    for host_id, freed_at in freed_hosts.items():
        Host.objects.filter(pk=host_id, freed_at=freed_at).update(freed_at=None)


def _end_expired_tasks(pending: Sequence[Task], now: datetime) -> list[Task]:
    """End the tasks that it is too late to run, and return the others."""
    remaining = []
    for task in pending:
        has_expired = unplaced.end_if_expired(task, now)
        if not has_expired:
            remaining.append(task)
    return remaining


def _place_guaranteed_tasks(pending: Sequence[Task], movable: Sequence[Reservation], now: datetime) -> _Leftovers:
    """Compute and store a plan."""
    if not pending and not movable:
        return _Leftovers()
    problem = _describe_problem(pending, movable, now)
    new_plan = _ask_scheduler(problem, now)
    stored_count = storing_plans.store(new_plan.bookings, problem.tasks, problem.forecasts, now)
    unplaced.store_refusals(_explain_unplaced_tasks(problem, new_plan, now), now)
    parking.unpark_after([problem.tasks[booking.task] for booking in new_plan.bookings])
    return _Leftovers(
        can_move_more=new_plan.has_more and stored_count > 0,
        has_unstored_bookings=stored_count < len(new_plan.bookings),
    )


def _admit_standby_tasks(tasks: Sequence[Task]) -> None:
    if tasks:
        now = timezone.now()
        fleet = fleet_cache.fleet(now)
        standby.admit(list(_forecast(tasks, fleet, now)), fleet, now)


def _describe_problem(pending: Sequence[Task], movable: Sequence[Reservation], now: datetime) -> _Problem:
    fleet = fleet_cache.fleet(now)
    forecasts = {forecast.task.pk: forecast for forecast in _forecast(pending, fleet, now)}
    movable_tasks = [reservation.task for reservation in movable]
    tasks = {task.pk: task for task in [*pending, *movable_tasks]}
    ledger = QuotaLedger(tasks.values(), now)

    requests = {}
    for forecast in forecasts.values():
        with unplaced.set_aside_on_failure(forecast.task, now):
            request = scheduler_requests.from_forecast(forecast, now)
            requests[forecast.task] = ledger.fitted(request)
    waiting = []
    for reservation in movable:
        with unplaced.set_aside_on_failure(reservation.task, now):
            estimates.add_new_kinds(reservation.task, fleet)
            waiting.append(scheduler_requests.build_waiting(reservation, now))
    return _Problem(fleet, ledger, tasks, forecasts, requests, waiting)


def _forecast(tasks: Sequence[Task], fleet: scheduler.Fleet, now: datetime) -> Iterator[Forecast]:
    """Predict all the tasks at once. If that fails, predict them one by one, to find the task that is to blame."""
    try:
        yield from estimates.forecasts(tasks, fleet)
    except Exception:
        for task in tasks:
            with unplaced.set_aside_on_failure(task, now):
                yield estimates.forecast(task, fleet)


def _ask_scheduler(problem: _Problem, now: datetime) -> scheduler.Plan:
    within_horizon = [
        request for task, request in problem.requests.items() if not scheduler_requests.is_beyond_horizon(task, now)
    ]
    return scheduler.plan(
        problem.fleet,
        settings.RULES,
        now.timestamp(),
        pending=within_horizon,
        waiting=problem.waiting,
        allow=problem.ledger.take,
        ranking=learned_model.ranking(),
        advice=learned_model.advice(),
    )


def _explain_unplaced_tasks(problem: _Problem, new_plan: scheduler.Plan, now: datetime) -> dict[Task, Refusal]:
    booked_ids = {booking.task for booking in new_plan.bookings}
    obstacles = scheduler.Obstacles(
        new_plan.fleet, settings.RULES, now.timestamp(), new_plan.past_fair_share, new_plan.promised_late
    )
    refusals = {}
    for task, request in problem.requests.items():
        if task.pk in booked_ids:
            continue
        if excess := problem.ledger.excesses.get(task.pk):
            refusals[task] = excess.refusal(lasting=True)
        elif scheduler_requests.is_beyond_horizon(task, now):
            refusals[task] = Refusal.from_scheduler(obstacles.beyond_horizon())
        else:
            refusals[task] = Refusal.from_scheduler(obstacles.explain(request))
    return refusals
