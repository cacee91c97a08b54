"""Recording the start and the end of an attempt, as its host reports them. Every report may come twice, or late."""

from gputide.core.protocol import AttemptReport
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Reservation, State
from reservations.services.attempts import pausing
from reservations.services.base import events, wakeups
from reservations.services.base.clock import instant
from reservations.services.states import reservation_stages, task_progress, task_states


def record(reservation: Reservation, report: AttemptReport) -> None:
    """Record an attempt's start, progress and end. The end frees the GPUs before the log and files have come."""
    if reservation.stage != Reservation.Stage.GRANTED:
        return
    if report.started_at and not reservation.started_at:
        _record_start(reservation, report.started_at)
    task_progress.record(reservation, report.progress)
    idle_since = instant(report.idle_since) if report.idle_since else None
    if idle_since != reservation.idle_since:
        reservation.idle_since = idle_since
        reservation.save()
    if report.ended_at:
        reservation.ended_at = instant(report.ended_at)
        reservation.exit_code = report.exit_code
        reservation.peak_memory_mib = report.peak_memory_mib
        reservation.cpus_used = report.cpus_used
        reservation.was_interrupted = report.stopped or report.lost
        if report.paused_mib is not None:
            pausing.record(reservation, report.paused_mib)
        free_gpus(reservation)


def free_gpus(reservation: Reservation) -> None:
    """Mark an attempt as ended, and give up its claims so that other tasks can have its GPUs."""
    reservation_stages.move(reservation, Reservation.Stage.ENDED)
    reservation.claims.all().delete()
    task_states.move(reservation.task, State.FINISHING, Reason.ENDED, TaskMessage.COLLECTING_FILES())
    wakeups.host_changed(reservation.host, freed=True, only_bookings=True)


def _record_start(reservation: Reservation, unix_seconds: float) -> None:
    task = reservation.task
    host_name = reservation.host.name
    started_at = instant(unix_seconds)
    reservation.started_at = started_at
    reservation.save()
    if task.pause:
        pausing.forget(task)
        wakeups.host_changed(reservation.host, only_bookings=True)
    if task.promised_start and started_at > task.promised_start:
        late_seconds = (started_at - task.promised_start).total_seconds()
        events.record(task, "promise_broken", TaskMessage.STARTED_LATE(host=host_name, late_seconds=late_seconds))

    if task.cancel_requested or reservation.stop_reason:
        # The news of its stop matters more than that of its start.
        task_states.move(task, State.RUNNING, Reason(task.reason), task.message)
    elif task.is_hold:
        task_states.move(task, State.RUNNING, Reason.STARTED, TaskMessage.HOLD_BEGUN(host=host_name))
    else:
        task_states.move(task, State.RUNNING, Reason.STARTED, TaskMessage.RUNNING(host=host_name))
