"""Planning one task by itself, as a quote does, and as a booking with an exact time does."""

from datetime import datetime

from django.conf import settings

import scheduler
from reservations.models import Task
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import scheduler_requests
from reservations.services.prediction import learned_model
from reservations.services.prediction.estimates import Forecast
from reservations.services.quotas import quota_rules
from reservations.services.quotas.ledger import QuotaLedger


def plan_alone(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> scheduler.Booking | Refusal:
    """Return the booking that a planning pass with only this task would make, or the reason why it would make none."""
    task = forecast.task
    if permanent_refusal := quota_rules.find_permanent_refusal(task):
        return permanent_refusal
    ledger = QuotaLedger([task], now)
    fleet = _fleet_that_reaches_its_start(task, fleet, now)
    request = ledger.fitted(scheduler_requests.from_forecast(forecast, now))
    plan = _plan_request(request, ledger, fleet, now)
    if plan.bookings:
        return plan.bookings[0]

    obstacles = scheduler.Obstacles(fleet, settings.RULES, now.timestamp(), plan.past_fair_share, plan.promised_late)
    refusal = obstacles.explain(request)
    if plan.vetoed:
        return ledger.excesses[task.pk].refusal()
    # An exact time counts in quotas even while it has no place.
    if not refusal.permanent and not ledger.take_unplaced(task):
        return ledger.excesses[task.pk].refusal()
    return Refusal.from_scheduler(refusal)


def find_booking(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> scheduler.Booking | None:
    """Return the booking that the task would get in this fleet, and spend no time on why it would get none."""
    task = forecast.task
    if quota_rules.find_permanent_refusal(task):
        return None
    ledger = QuotaLedger([task], now)
    request = ledger.fitted(scheduler_requests.from_forecast(forecast, now))
    plan = _plan_request(request, ledger, fleet, now)
    return plan.bookings[0] if plan.bookings else None


def _fleet_that_reaches_its_start(task: Task, fleet: scheduler.Fleet, now: datetime) -> scheduler.Fleet:
    """A task beyond the horizon gets no promise yet, but a time that is not even lent is refused now."""
    if task.timing.start_at and scheduler_requests.is_beyond_horizon(task, now):
        return fleet_cache.load([calendar.host.id for calendar in fleet], task.timing.start_at)
    return fleet


def _plan_request(
    request: scheduler.Request, ledger: QuotaLedger, fleet: scheduler.Fleet, now: datetime
) -> scheduler.Plan:
    return scheduler.plan(
        fleet,
        settings.RULES,
        now.timestamp(),
        pending=[request],
        allow=ledger.take,
        ranking=learned_model.ranking(),
        advice=learned_model.advice(),
    )
