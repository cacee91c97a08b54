"""Whether the service is doing its work, as any process can tell from the database."""

from dataclasses import dataclass

from django.db import DatabaseError
from django.utils import timezone

from reservations.services.base import liveness

_MAX_SWEEP_AGE_SECONDS = 30
_MAX_PLANNER_AGE_SECONDS = 120
ADVICE = {
    "ok": "The service is at work.",
    "database_unreachable": "The database does not answer.",
    "no_worker": f"No worker has swept for {_MAX_SWEEP_AGE_SECONDS} seconds. Check the workers and Redis.",
    "planner_stalled": (
        f"Tasks are due, and no pass has ended for {_MAX_PLANNER_AGE_SECONDS} seconds. See the workers' log."
    ),
}


@dataclass(frozen=True)
class Health:
    status: str
    sweep_age_seconds: float | None = None
    planner_age_seconds: float | None = None
    """The time since a planning pass ended, or since a worker found that none was due."""


def check() -> Health:
    """Return whether the service is doing its work. Any process can tell, because this only reads the database."""
    try:
        sweep_age = _seconds_since_pulse(liveness.SWEEP)
        planner_age = _seconds_since_pulse(liveness.PLANNER)
    except DatabaseError:
        return Health("database_unreachable")
    if sweep_age is None or sweep_age > _MAX_SWEEP_AGE_SECONDS:
        status = "no_worker"
    elif planner_age is None or planner_age > _MAX_PLANNER_AGE_SECONDS:
        status = "planner_stalled"
    else:
        status = "ok"
    return Health(status, sweep_age_seconds=sweep_age, planner_age_seconds=planner_age)


def _seconds_since_pulse(part: str) -> float | None:
    pulse_at = liveness.last_pulse_at(part)
    if pulse_at is None:
        return None
    return round((timezone.now() - pulse_at).total_seconds(), 1)
