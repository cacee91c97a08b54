"""Telling a borrower that their task does not use its GPUs, for example because it has fallen back to the CPU."""

from datetime import datetime, timedelta

from django.db.models.functions import Coalesce

from gputide.core.protocol import GpuReport, HostReport
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Notice, Reservation, State
from reservations.services.base import locks
from reservations.services.base.errors import skipped_on_failure
from reservations.services.notices import notifying
from reservations.services.states import task_states

_TELL_AFTER = timedelta(minutes=10)
_MAX_REPORT_AGE = timedelta(minutes=1)
# Only these reasons of a running task are replaced. Any other is news of a stop, which matters more.
_REPLACEABLE_REASONS = (Reason.STARTED, Reason.STARTED_OVER, Reason.ON_TIME, Reason.RUNNING)


def are_surely_unused(reservation: Reservation, report: HostReport) -> bool:
    """Return whether a report shows that a running reservation uses none of its GPUs."""
    gpus = [gpu for gpu in report.gpus if gpu.uuid in reservation.gpu_uuids]
    if not gpus:
        return False
    return all(_is_surely_unused(gpu, reservation) for gpu in gpus)


def _is_surely_unused(gpu: GpuReport, reservation: Reservation) -> bool:
    if gpu.simulated or gpu.processes is None:
        return False
    if reservation.gpu_share_mib:
        # On a shared GPU, the load may be another task's. A process that the agent cannot place may be this task's.
        return not any(process.compute and process.task_id in ("", reservation.task_id) for process in gpu.processes)
    return not gpu.utilisation_percent and not any(process.compute for process in gpu.processes)


def tell_borrowers(now: datetime) -> None:
    """Warn of GPUs that have been unused for a while, and clear the warning where that is no longer known to be so.

    Only hosts that are reporting are looked at, because silence says nothing about their GPUs.
    """
    running = Reservation.objects.filter(
        stage=Reservation.Stage.GRANTED,
        task__state=State.RUNNING,
        task__is_hold=False,
        task__is_interactive=False,
        host__seen_at__gte=now - _MAX_REPORT_AGE,
    )
    running = running.alias(unused_since=Coalesce("gpu_used_at", "started_at"))
    newly_unused = running.filter(unused_since__lte=now - _TELL_AFTER, was_told_of_unused_gpu=False)
    for task_id in newly_unused.values_list("task", flat=True):
        with skipped_on_failure(f"Task {task_id}"):
            _warn(task_id)
    used_again = running.filter(unused_since__gt=now - _TELL_AFTER, task__reason=Reason.GPU_UNUSED)
    for task_id in used_again.values_list("task", flat=True):
        with skipped_on_failure(f"Task {task_id}"):
            _clear_warning(task_id)


def _warn(task_id: str) -> None:
    """Tell a task's borrower that its GPUs are unused, at most once in each attempt."""
    with locks.task(task_id) as task:
        reservation = task.reservation
        if task.state != State.RUNNING or reservation is None or reservation.was_told_of_unused_gpu:
            return
        reservation.was_told_of_unused_gpu = True
        reservation.save()
        message = TaskMessage.GPU_UNUSED(host=reservation.host.name)
        if task.reason in _REPLACEABLE_REASONS:
            task_states.move(task, State.RUNNING, Reason.GPU_UNUSED, message)
        notifying.tell_borrower(task, Notice.Kind.UNUSED, message)


def _clear_warning(task_id: str) -> None:
    """The new message does not say that the GPU is used, because it may only have stopped reporting its load."""
    with locks.task(task_id) as task:
        if task.state == State.RUNNING and task.reason == Reason.GPU_UNUSED and task.reservation:
            task_states.move(task, State.RUNNING, Reason.RUNNING, TaskMessage.RUNNING(host=task.reservation.host.name))
