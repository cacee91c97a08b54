"""Whether the service is doing its work, as any process can tell from the database."""

from dataclasses import dataclass

from django.db import DatabaseError
from django.utils import timezone

from reservations.services.base import liveness

_SILENT_SECONDS, _STALLED_SECONDS = 30, 120
ADVICE = {
    "ok": "The service is at work.",
    "database_unreachable": "The database does not answer.",
    "no_worker": f"No worker has swept for {_SILENT_SECONDS} seconds. Check the workers and Redis.",
    "planner_stalled": f"Tasks are due, and no pass has ended for {_STALLED_SECONDS} seconds. See the workers' log.",
}


@dataclass(frozen=True)
class Health:
    status: str
    sweep_age_seconds: float | None = None
    planner_age_seconds: float | None = None
    """Since a planning pass ended, or since a worker found that none was due."""


def check() -> Health:
    try:
        sweep, planner = _age(liveness.SWEEP), _age(liveness.PLANNER)
    except DatabaseError:
        return Health("database_unreachable")
    if sweep is None or sweep > _SILENT_SECONDS:
        return Health("no_worker", sweep, planner)
    return Health("ok" if planner is not None and planner <= _STALLED_SECONDS else "planner_stalled", sweep, planner)


def _age(name: str) -> float | None:
    last = liveness.last(name)
    return round((timezone.now() - last).total_seconds(), 1) if last else None
