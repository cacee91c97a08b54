"""Letting a task go on after all, when its owner lends the GPUs again before its early stop has begun."""

from datetime import datetime, timedelta

from gputide.core.protocol import AttemptReport
from gputide.core.reason_codes import Reason
from reservations.messages import NoticeMessage, TaskMessage
from reservations.models import Event, Host, Notice, Reservation
from reservations.services.base import events, locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.lent_time import availability
from reservations.services.notices import notifying
from reservations.services.states import task_states

_EVENT_KIND = "stop_called_off"
_OWNERS_REASONS = (Reason.RECLAIMED, Reason.WINDOW_WITHDRAWN)
# The host must have heard of the change by the time that it would send the first signal.
_TIME_TO_TELL_HOST = timedelta(seconds=5)


def call_off_where_lent_again(locked_host: Host, now: datetime) -> None:
    """A stop that has been brought forward leaves the task's claims as they were, so its time is still its own."""
    if not locked_host.online:
        return
    for reservation in locks.reservations(
        locked_host, stage=Reservation.Stage.GRANTED, stop_reason__in=_OWNERS_REASONS
    ):
        first_signal_at = reservation.stop_by - seconds(reservation.task.timing.warning_seconds)
        is_in_time = now + _TIME_TO_TELL_HOST < first_signal_at
        if is_in_time and not reservation.task.cancel_requested and _is_lent_to_its_end(reservation, now):
            _call_off(reservation)


def was_missed_by_host(reservation: Reservation, report: AttemptReport) -> bool:
    """Whether a host has stopped a task early because it never heard that the stop was called off."""
    first_signal_at = reservation.reserved_until - seconds(reservation.task.timing.warning_seconds)
    if not report.ended_at or report.ended_at >= (first_signal_at - _TIME_TO_TELL_HOST).timestamp():
        return False
    return Event.objects.filter(task=reservation.task_id, kind=_EVENT_KIND, at__gte=reservation.starts_at).exists()


def _is_lent_to_its_end(reservation: Reservation, now: datetime) -> bool:
    host = reservation.host
    if any(gpu.is_broken for gpu in host.gpus.filter(uuid__in=reservation.gpu_uuids)):
        return False
    uuids = reservation.gpu_uuids or [gpu.uuid for gpu in host.gpus.all()]
    lent_by_gpu = availability.available(host, uuids, availability.planning_range(now))
    return availability.lent_until(reservation, lent_by_gpu, now) >= reservation.ends_at.timestamp()


def _call_off(reservation: Reservation) -> None:
    task = reservation.task
    host = reservation.host
    turnover = seconds(0 if task.is_hold else host.turnover_seconds)
    reservation.kill_by = max(reservation.kill_by, reservation.ends_at - turnover)
    time_to_stop = seconds(reservation.pause_seconds + task.timing.grace_seconds)
    reservation.stop_by = max(reservation.stop_by, reservation.kill_by - time_to_stop)
    reservation.stop_reason = ""
    reservation.save()
    wakeups.host_changed(host, only_bookings=True)

    news = TaskMessage.STOP_CALLED_OFF(host=host.name)
    events.record(task, _EVENT_KIND, news)
    status = TaskMessage.HOLD_BEGUN if task.is_hold else TaskMessage.RUNNING
    task_states.move(task, task.state, Reason.STARTED, status(host=host.name))
    if not task.standby:
        notifying.tell_borrower(task, Notice.Kind.STOPPING, news, title=NoticeMessage.TITLE_GOES_ON)
