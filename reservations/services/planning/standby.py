"""Starting standby tasks in idle lent time, as far as the demand envelope leaves room."""

from collections.abc import Sequence
from datetime import datetime

import scheduler
from gputide.core.reason_codes import Reason
from predictor.demand import Fallback
from reservations.messages import Message, TaskMessage
from reservations.models import HourOfDemand, Task
from reservations.services.base import locks
from reservations.services.base.errors import contained
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, demand, scheduler_requests, unplaced
from reservations.services.prediction import estimates
from reservations.services.prediction.estimates import Forecast
from scheduler.standby import Admission, Reserve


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


def prospect(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> Refusal:
    """In place of a quote."""
    request, hour = scheduler_requests.request(forecast.task, forecast.run_times(), now), demand.current(now)
    result = _admission([forecast.task], [request], fleet, hour, now)
    if result.bookings:
        outlook = TaskMessage.STANDBY_WOULD_START(gpu_kind=result.bookings[0].kind)
        return Refusal(Reason.STANDBY, Message.join(outlook, TaskMessage.STANDBY_TERMS()))
    refusal = _refusal(request, fleet, result, hour, now)
    return (
        refusal
        if refusal.permanent
        else Refusal(Reason.STANDBY, Message.join(refusal.message, TaskMessage.STANDBY_TERMS()))
    )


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
) -> Refusal:
    if never := scheduler.never_fits(request, fleet):
        return Refusal.from_scheduler(never)
    if request.not_before > now.timestamp():
        return Refusal(Reason.STANDBY_WAITING, TaskMessage.WAITING_FOR_EARLIEST_START())
    if request.task not in result.kept_out:
        return Refusal(Reason.STANDBY_WAITING, TaskMessage.STANDBY_NO_GAP())
    return Refusal(Reason.STANDBY_NO_ROOM, _why_idle_gpus_are_kept(hour))


def _why_idle_gpus_are_kept(hour: HourOfDemand | None) -> Message:
    if hour is None:
        return TaskMessage.STANDBY_NO_FORECAST()
    if hour.fallback == Fallback.SHORT_HISTORY:
        return TaskMessage.STANDBY_SHORT_HISTORY()
    if hour.fallback == Fallback.BREACHED:
        return TaskMessage.STANDBY_FORECAST_BREACHED()
    return TaskMessage.STANDBY_NO_ROOM()


def _book(forecast: Forecast, request: scheduler.Request, booking: scheduler.Booking, now: datetime) -> None:
    """If anything has changed meanwhile, the task stays due."""
    with locks.task(booking.task, also=[booking.host]) as task, locks.host(booking.host) as host:
        calendar = scheduler.standby.with_standby_booked(fleet_cache.one(host, now), now.timestamp())
        is_free = calendar.free_until(booking, booking.start) > booking.start + request.overhead_on(calendar.host)
        is_lent = calendar.emptied.accepts(booking, request, now.timestamp())
        if task.revision == forecast.task.revision and is_free and is_lent:
            estimates.record(task, forecast.estimates())
            bookings.book_standby(task, host, booking)
