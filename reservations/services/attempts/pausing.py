"""Recording that a host has paused a task, and giving a pause up.

The host knows a paused task by its token, so the token passes from each piece to the next. Any other attempt has a new
one, by which the host knows to start afresh.
"""

from collections.abc import Collection
from datetime import timedelta

from gputide.core.protocol import AttemptReport
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Host, Pause, Reservation, State, Task
from reservations.models.reservations import new_token
from reservations.services.base import locks, wakeups
from reservations.services.planning import bookings
from reservations.services.states import task_states
from scheduler import MAX_RESTARTS

_FIRST_REST = timedelta(seconds=5)


def is_of_earlier_piece(report: AttemptReport, reservation: Reservation) -> bool:
    """A host goes on reporting a pause until the next piece begins. That is no news of the next piece."""
    attempt = reservation.attempt or reservation.task.attempt + 1
    return 0 < report.attempt < attempt


def record(reservation: Reservation, held_mib: int) -> None:
    """Record that an attempt has ended in a pause. The caller saves the reservation and its task."""
    task = reservation.task
    reservation.held_mib = held_mib
    assert reservation.ended_at
    if pause := task.pause:  # The host has left it as it was, and would meet the same obstacle again at once.
        pause.not_before = reservation.ended_at + _FIRST_REST * 2**pause.put_off_count
        pause.put_off_count += 1
        pause.save()
        return
    task.pause = Pause.objects.create(
        task=task,
        host=reservation.host,
        token=reservation.token,
        paused_at=reservation.ended_at,
        held_mib=held_mib,
        gpu_uuid=reservation.gpu_uuids[0],
        memory_mib=reservation.memory_mib,
        restore_seconds=reservation.pause_seconds,
    )


def pass_on(reservation: Reservation) -> None:
    """Free a closed piece's token for the next. Call this before anything is added to the log."""
    task = reservation.task
    assert task.pause
    task.pause.host_log_bytes = task.log_bytes - reservation.log_offset
    task.pause.save()
    reservation.token = new_token()
    reservation.save()


def forget(locked_task: Task) -> None:
    """Delete a task's pause, if it has one. The caller saves the task, and tells its host."""
    if locked_task.pause:
        locked_task.pause.delete()
        locked_task.pause = None


def lose_unsaved_pieces(locked_task: Task, *, is_refunded: bool) -> int:
    """Strike out the work that was only in a task's paused processes, and return its seconds.

    That is all of it, unless the task is resumable and has saved files since. The caller saves the task.
    """
    lost_seconds = 0
    for piece in locked_task.reservations.filter(stage=Reservation.Stage.CLOSED).order_by("-granted_at"):
        if piece.has_progressed:
            break
        if piece.held_mib is None or not piece.saved_seconds:
            continue
        lost_seconds += piece.saved_seconds
        piece.saved_seconds = 0
        if is_refunded:
            piece.refunded_seconds = piece.used_seconds or 0
            piece.charged_gpu_seconds = 0
        piece.save()
    locked_task.saved_seconds -= lost_seconds
    return lost_seconds


def give_up(locked_task: Task, cause: Message) -> None:
    """Have the host end a task that waits there paused. Unless the task has ended too, it starts again as any other."""
    task = locked_task
    assert task.pause
    wakeups.host_changed(task.pause.host, freed=True, only_bookings=True)
    if task.reservation:
        bookings.release(task.reservation)
    forget(task)
    if task.final:
        task_states.save(task)
        return
    lost_seconds = lose_unsaved_pieces(task, is_refunded=True)
    if task.timing.resumable:
        bookings.queue_again(task, Reason.PIECE_OVER, TaskMessage.GOES_ON_FROM_FILES(cause=cause))
        return
    task.outlasted_seconds = max(task.outlasted_seconds, lost_seconds)
    task.message = cause
    bookings.break_promise(task)
    if task.restarts >= MAX_RESTARTS:
        message = TaskMessage.STARTED_TOO_OFTEN(cause=cause, attempts=task.attempt)
        task_states.move(task, State.PREEMPTED, Reason.PAUSE_LOST, message)
    else:
        task.restarts += 1
        bookings.queue_again(task, Reason.PAUSE_LOST, TaskMessage.STARTS_FROM_THE_BEGINNING(cause=cause))


def give_up_those_gone(locked_host: Host, reported_tokens: Collection[str]) -> None:
    gone = locked_host.pauses.exclude(token__in=reported_tokens)
    for task in locks.waiting_paused_tasks(locked_host, gone):
        give_up(task, TaskMessage.PAUSE_GONE(host=locked_host.name))
