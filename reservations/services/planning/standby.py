"""Starting standby tasks in idle lent time, as far as the demand envelope leaves room for them."""

from collections.abc import Sequence
from datetime import datetime

import scheduler
from gputide.core.reason_codes import Reason
from predictor.demand import Fallback
from reservations.messages import Message, TaskMessage
from reservations.models import HourOfDemand, Task
from reservations.services.base import locks
from reservations.services.base.errors import skipped_on_failure
from reservations.services.base.refusals import Refusal
from reservations.services.lent_time import fleet_cache
from reservations.services.planning import bookings, demand, parking, scheduler_requests, unplaced
from reservations.services.prediction import estimates
from reservations.services.prediction.estimates import Forecast
from scheduler.standby import Admission, Reserve


def admit(forecasts: Sequence[Forecast], fleet: scheduler.Fleet, now: datetime) -> None:
    """Book the standby tasks that can start now, and record why the others wait.

    This comes after the guaranteed tasks have been planned.
    """
    hour = demand.current(now)
    tasks = [forecast.task for forecast in forecasts]
    forecasts_by_id = {forecast.task.pk: forecast for forecast in forecasts}
    requests_by_id = {forecast.task.pk: _build_request(forecast, now) for forecast in forecasts}
    admission = _ask_scheduler(tasks, list(requests_by_id.values()), fleet, hour, now)

    for booking in admission.bookings:
        with skipped_on_failure(f"Task {booking.task}"):
            request = requests_by_id.pop(booking.task)
            _book_if_still_free(forecasts_by_id[booking.task], request, booking, now)

    refusals = {}
    for task_id, request in requests_by_id.items():
        task = forecasts_by_id[task_id].task
        refusals[task] = _explain_refusal(request, fleet, admission, hour, now)
    unplaced.store_refusals(refusals, now)
    parking.unpark_after([forecasts_by_id[booking.task].task for booking in admission.bookings])


def explain_outlook(forecast: Forecast, fleet: scheduler.Fleet, now: datetime) -> Refusal:
    """Say whether a standby task would start now. It is promised nothing, so even a yes comes as a refusal."""
    request = _build_request(forecast, now)
    hour = demand.current(now)
    admission = _ask_scheduler([forecast.task], [request], fleet, hour, now)
    if admission.bookings:
        outlook = TaskMessage.STANDBY_WOULD_START(gpu_kind=admission.bookings[0].kind)
    else:
        refusal = _explain_refusal(request, fleet, admission, hour, now)
        if refusal.permanent:
            return refusal
        outlook = refusal.message
    return Refusal(Reason.STANDBY, Message.join(outlook, TaskMessage.STANDBY_TERMS()))


def _build_request(forecast: Forecast, now: datetime) -> scheduler.Request:
    return scheduler_requests.request(forecast.task, forecast.run_times(), now)


def _ask_scheduler(
    tasks: Sequence[Task],
    requests: Sequence[scheduler.Request],
    fleet: scheduler.Fleet,
    hour: HourOfDemand | None,
    now: datetime,
) -> Admission:
    most_seconds = {task.pk: task.allowed_seconds for task in tasks}
    return scheduler.standby.admit(fleet, requests, most_seconds, _reserve_for_guaranteed_tasks(hour), now.timestamp())


def _reserve_for_guaranteed_tasks(hour: HourOfDemand | None) -> Reserve:
    if hour is None or hour.fallback == Fallback.SHORT_HISTORY:
        return Reserve()
    return Reserve(envelope=scheduler.Held(*hour.envelope), is_trusted=not hour.fallback)


def _explain_refusal(
    request: scheduler.Request, fleet: scheduler.Fleet, admission: Admission, hour: HourOfDemand | None, now: datetime
) -> Refusal:
    if permanent_refusal := scheduler.never_fits(request, fleet):
        return Refusal.from_scheduler(permanent_refusal)
    if request.not_before > now.timestamp():
        return Refusal(Reason.STANDBY_WAITING, TaskMessage.WAITING_FOR_EARLIEST_START())
    if request.task not in admission.kept_out:
        return Refusal(Reason.STANDBY_WAITING, TaskMessage.STANDBY_NO_GAP())
    return Refusal(Reason.STANDBY_NO_ROOM, _explain_why_idle_gpus_are_kept(hour))


def _explain_why_idle_gpus_are_kept(hour: HourOfDemand | None) -> Message:
    if hour is None:
        return TaskMessage.STANDBY_NO_FORECAST()
    if hour.fallback == Fallback.SHORT_HISTORY:
        return TaskMessage.STANDBY_SHORT_HISTORY()
    if hour.fallback == Fallback.BREACHED:
        return TaskMessage.STANDBY_FORECAST_BREACHED()
    return TaskMessage.STANDBY_NO_ROOM()


def _book_if_still_free(
    forecast: Forecast, request: scheduler.Request, booking: scheduler.Booking, now: datetime
) -> None:
    """If the task or its place has changed in the meantime, the task stays due for the next pass."""
    with locks.task(booking.task, also=[booking.host]) as task, locks.host(booking.host) as host:
        calendar = scheduler.standby.with_standby_booked(fleet_cache.load_calendar(host, now), now.timestamp())
        is_unchanged = task.revision == forecast.task.revision
        is_free = calendar.free_until(booking, booking.start) > booking.start + request.overhead_on(calendar.host)
        is_lent = calendar.emptied.accepts(booking, request, now.timestamp())
        if is_unchanged and is_free and is_lent:
            estimates.record(task, forecast.estimates())
            bookings.book_standby(task, host, booking)
