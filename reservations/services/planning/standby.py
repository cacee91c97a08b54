"""Starting standby tasks in idle lent time, as far as the demand envelope leaves room."""

from collections.abc import Sequence
from datetime import datetime

import scheduler
from predictor.demand import Fallback
from reservations.models import HourOfDemand, Task
from reservations.services.base import locks
from reservations.services.base.errors import contained
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, demand, scheduler_requests, unplaced
from reservations.services.prediction import estimates
from reservations.services.prediction.estimates import Forecast
from scheduler.standby import Admission, Reserve

_TERMS = "A standby task gets no promise, costs no quota, and is stopped whenever a guaranteed task needs its place."
_NO_GAP = "Waiting for idle lent time that is long enough."
_NO_ROOM = "GPUs are idle, but they are kept for the guaranteed work that is expected this hour."
_ALONE = "so it waits for a host on which no guaranteed task is running or booked."
_NOT_TRUSTED = {
    "": f"Demand has not been forecast for this hour, {_ALONE}",
    Fallback.SHORT_HISTORY: f"The site has too little history to forecast demand, {_ALONE}",
    Fallback.BREACHED: f"Demand has passed its forecast too often lately, {_ALONE}",
}


def admit(due: Sequence[Forecast], fleet: scheduler.Fleet, now: datetime) -> None:
    """After guaranteed tasks have had their turn."""
    forecasts, hour = {forecast.task.pk: forecast for forecast in due}, demand.current(now)
    requests = {
        pk: scheduler_requests.request(forecast.task, forecast.run_times(), now) for pk, forecast in forecasts.items()
    }
    result = _admission([forecast.task for forecast in due], list(requests.values()), fleet, hour, now)
    for booking in result.bookings:
        with contained(f"Task {booking.task}"):
            _book(forecasts[booking.task], requests.pop(booking.task), booking, now)
    unplaced.refuse(
        {forecasts[pk].task: _refusal(wish, fleet, result, hour, now) for pk, wish in requests.items()}, now
    )


def prospect(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> scheduler.Refusal:
    """In place of a quote."""
    request, hour = scheduler_requests.request(forecast.task, forecast.run_times(), now), demand.current(now)
    result = _admission([forecast.task], [request], fleet, hour, now)
    if result.bookings:
        return scheduler.Refusal("standby", f"It would start now, on {result.bookings[0].kind}. {_TERMS}")
    refusal = _refusal(request, fleet, result, hour, now)
    return refusal if refusal.permanent else scheduler.Refusal("standby", f"{refusal.message} {_TERMS}")


def _admission(
    tasks: Sequence[Task],
    requests: Sequence[scheduler.Request],
    fleet: scheduler.Fleet,
    hour: HourOfDemand | None,
    now: datetime,
) -> Admission:
    has_envelope = hour and hour.fallback != Fallback.SHORT_HISTORY
    reserve = Reserve(scheduler.Held(*hour.envelope), not hour.fallback) if hour and has_envelope else Reserve()
    most_seconds = {task.pk: task.allowed_seconds for task in tasks}
    return scheduler.standby.admit(fleet, requests, most_seconds, reserve, now.timestamp())


def _refusal(
    request: scheduler.Request, fleet: scheduler.Fleet, result: Admission, hour: HourOfDemand | None, now: datetime
) -> scheduler.Refusal:
    if never := scheduler.never_fits(request, fleet):
        return never
    if request.not_before > now.timestamp():
        return scheduler.Refusal("standby_waiting", "Waiting for its earliest start.")
    if request.task not in result.kept_out:
        return scheduler.Refusal("standby_waiting", _NO_GAP)
    is_trusted = hour and not hour.fallback
    return scheduler.Refusal("standby_no_room", _NO_ROOM if is_trusted else _NOT_TRUSTED[hour.fallback if hour else ""])


def _book(forecast: Forecast, request: scheduler.Request, booking: scheduler.Booking, now: datetime) -> None:
    """If anything has changed meanwhile, the task stays due."""
    with locks.task(booking.task, also=[booking.host]) as task, locks.host(booking.host) as host:
        calendar = scheduler.standby.with_standby_booked(fleet_cache.one(host, now), now.timestamp())
        is_free = calendar.free_until(booking, booking.start) > booking.start + request.overhead_on(calendar.host)
        is_lent = calendar.emptied.accepts(booking, request, now.timestamp())
        if task.revision == forecast.task.revision and is_free and is_lent:
            estimates.record(task, forecast.estimates())
            bookings.book_standby(task, host, booking)
