"""Telling a borrower whose task leaves its GPUs alone, as one does that has fallen back to the CPU."""

from datetime import datetime, timedelta

from django.db.models.functions import Coalesce

from gputide.core.protocol import GpuReport, HostReport
from gputide.core.reason_codes import Reason
from reservations.messages import TaskMessage
from reservations.models import Notice, Reservation, State
from reservations.services.base import locks
from reservations.services.base.errors import contained
from reservations.services.notices import notifying
from reservations.services.states import task_states

_PATIENCE = timedelta(minutes=10)
_LATEST_REPORT = timedelta(minutes=1)
# Any other reason of a running task is news of a stop, which matters more.
_QUIET_REASONS = (Reason.STARTED, Reason.STARTED_OVER, Reason.ON_TIME, Reason.RUNNING)


def noted(reservation: Reservation, report: HostReport, now: datetime) -> dict[str, datetime]:
    """The change that this report makes to a running reservation's row."""
    cards = [gpu for gpu in report.gpus if gpu.uuid in reservation.gpu_uuids]
    if cards and all(_is_surely_unused(gpu, reservation) for gpu in cards):
        return {}
    return {"gpu_used_at": now}


def _is_surely_unused(gpu: GpuReport, reservation: Reservation) -> bool:
    if gpu.simulated or gpu.processes is None:
        return False
    if reservation.gpu_share_mib:
        # The card's load may be a neighbour's. A process that the agent cannot place may be this task's.
        return not any(process.compute and process.task_id in ("", reservation.task_id) for process in gpu.processes)
    return not gpu.utilisation_percent and not any(process.compute for process in gpu.processes)


def tell_borrowers(now: datetime) -> None:
    """Only while its host is reporting, since silence says nothing about the cards."""
    running = Reservation.objects.filter(
        stage=Reservation.Stage.GRANTED,
        task__state=State.RUNNING,
        task__is_hold=False,
        host__seen_at__gte=now - _LATEST_REPORT,
    )
    running = running.alias(unused_since=Coalesce("gpu_used_at", "started_at"))
    newly_unused = running.filter(unused_since__lte=now - _PATIENCE, was_told_of_unused_gpu=False)
    for task_id in newly_unused.values_list("task", flat=True):
        with contained(f"Task {task_id}"):
            _tell(task_id)
    used_again = running.filter(unused_since__gt=now - _PATIENCE, task__reason=Reason.GPU_UNUSED)
    for task_id in used_again.values_list("task", flat=True):
        with contained(f"Task {task_id}"):
            _take_back(task_id)


def _tell(task_id: str) -> None:
    """Once in each attempt."""
    with locks.task(task_id) as task:
        reservation = task.reservation
        if task.state != State.RUNNING or reservation is None or reservation.was_told_of_unused_gpu:
            return
        reservation.was_told_of_unused_gpu = True
        reservation.save()
        message = TaskMessage.GPU_UNUSED(host=reservation.host.name)
        if task.reason in _QUIET_REASONS:
            task_states.move(task, State.RUNNING, Reason.GPU_UNUSED, message)
        notifying.tell(task, Notice.Kind.UNUSED, message)


def _take_back(task_id: str) -> None:
    """The card may only have stopped saying, so this does not claim that it is used."""
    with locks.task(task_id) as task:
        if task.state == State.RUNNING and task.reason == Reason.GPU_UNUSED and task.reservation:
            task_states.move(task, State.RUNNING, Reason.RUNNING, TaskMessage.RUNNING(host=task.reservation.host.name))
