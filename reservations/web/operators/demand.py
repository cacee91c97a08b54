"""Demand against its envelope, and whether the learned model is in use."""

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

_SHOWN, _RATE_HOURS = timedelta(weeks=2), 168
_UNITS = {"gpus": 1, "cpus": 1, "memory_gib": 1024}


@for_admins
def record(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    hours = site_figures.measured_demand_since(now - _SHOWN)
    score = demand.score(hours, demand.capacity(fleet_cache.fleet(now)))
    context = {
        "hour": demand.current(now),
        "score": score,
        "risk": settings.STANDBY_RISK,
        "explanation": score and explain(score, settings.STANDBY_RISK),
        "hours_needed": MIN_HOURS,
        "over_time": hours and _charts(hours),
        "learned": learned_model.status(),
    }
    return render(request, "web/operators/demand.html", context)


def _charts(hours: Sequence[HourOfDemand]) -> dict[str, object]:
    def amounts(n: int, unit: int) -> list[list[float | None]]:
        real = [hour.demand and round(hour.demand[n] / unit, 1) for hour in hours]
        return [real, [None if hour.fallback else round(hour.envelope[n] / unit, 1) for hour in hours]]

    missed = [not hour.fallback and any(breaches(np.array(hour.demand), np.array(hour.envelope))) for hour in hours]
    first = sum(hour.fallback == Fallback.SHORT_HISTORY for hour in hours)
    weeks = (missed[max(first, n - _RATE_HOURS) : n] for n in range(1, len(hours) + 1))
    rates = [round(100 * week.count(True) / len(week), 1) if week else None for week in weeks]
    return {
        "times": [hour.at.timestamp() for hour in hours],
        "violations": [rates, [100 * settings.STANDBY_RISK] * len(hours)],
        **{name: amounts(n, unit) for n, (name, unit) in enumerate(_UNITS.items())},
    }
