"""The Demand page: real demand against its forecast envelope, and whether the learned model is in use."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from predictor.demand import MIN_HOURS, Fallback, breaches, explain
from reservations.models import HourOfDemand
from reservations.services.accounting import site_figures
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import demand
from reservations.services.prediction import learned_model
from reservations.web.operators.admin_only import for_admins

_SHOWN_PERIOD = timedelta(weeks=2)
_HOURS_IN_A_WEEK = 7 * 24
_MIB_IN_A_GIB = 1024

# These are the positions of the resources in an hour's demand and in its envelope.
_GPUS = 0
_CPUS = 1
_MEMORY_MIB = 2


@for_admins
def demand_report(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    hours = site_figures.measured_demand_since(now - _SHOWN_PERIOD)
    capacity = demand.capacity(fleet_cache.fleet(now))
    score = demand.score(hours, capacity)
    context = {
        "hour": demand.current(now),
        "score": score,
        "risk": settings.STANDBY_RISK,
        "explanation": explain(score, settings.STANDBY_RISK) if score else None,
        "hours_needed": MIN_HOURS,
        "over_time": _chart_data(hours) if hours else None,
        "learned": learned_model.status(),
    }
    return render(request, "web/operators/demand.html", context)


def _chart_data(hours: Sequence[HourOfDemand]) -> dict[str, object]:
    allowed_percents = [100 * settings.STANDBY_RISK for _ in hours]
    return {
        "times": [hour.at.timestamp() for hour in hours],
        "violations": [_violation_percents(hours), allowed_percents],
        "gpus": _demand_and_envelope(hours, _GPUS),
        "cpus": _demand_and_envelope(hours, _CPUS),
        "memory_gib": _demand_and_envelope(hours, _MEMORY_MIB, divisor=_MIB_IN_A_GIB),
    }


def _demand_and_envelope(hours: Sequence[HourOfDemand], resource: int, divisor: int = 1) -> list[list[float | None]]:
    """Return the two lines of one resource's chart. The envelope has a gap where it was not in use."""
    demand_line = [round(hour.demand[resource] / divisor, 1) if hour.demand else None for hour in hours]
    envelope_line = [None if hour.fallback else round(hour.envelope[resource] / divisor, 1) for hour in hours]
    return [demand_line, envelope_line]


def _violation_percents(hours: Sequence[HourOfDemand]) -> list[float | None]:
    """For each hour, return how often demand passed the envelope in the week up to it.

    The first hours, whose history was too short for an envelope, do not count.
    """
    violations = [_is_violation(hour) for hour in hours]
    first_counted = sum(hour.fallback == Fallback.SHORT_HISTORY for hour in hours)
    percents = []
    for end in range(1, len(hours) + 1):
        start = max(first_counted, end - _HOURS_IN_A_WEEK)
        week = violations[start:end]
        percents.append(round(100 * week.count(True) / len(week), 1) if week else None)
    return percents


def _is_violation(hour: HourOfDemand) -> bool:
    if hour.fallback:
        return False
    return any(breaches(np.array(hour.demand), np.array(hour.envelope)))
