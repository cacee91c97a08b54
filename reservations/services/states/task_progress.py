"""What follows from a running task's progress: warnings that it will not make it, or that it has started over."""

import math
from datetime import datetime, timedelta

from gputide.core.protocol import Progress
from gputide.core.reason_codes import Reason
from gputide.core.units import MINUTE, describe_progress
from reservations.messages import Message, TaskMessage
from reservations.models import Reservation, State
from reservations.services.base.clock import instant, seconds
from reservations.services.states import task_states

_MAY_BE_TOLD = (
    Reason.STARTED,
    Reason.STARTED_OVER,
    Reason.RUNNING_LATE,
    Reason.ON_TIME,
    Reason.GPU_UNUSED,
    Reason.RUNNING,
)
_STARTED_OVER_BELOW = 0.5
_SPARE_SHARE, _BELIEVED_TIMES_RUN = 0.1, 4
_NEGLIGIBLE = timedelta(seconds=2)


def fields(progress: Progress | None) -> dict[str, object]:
    return {
        "progress_done": progress and progress.done,
        "progress_total": progress and progress.total,
        "paced_end": instant(progress.ends_at) if progress and progress.ends_at else None,
    }


def note(reservation: Reservation, progress: Progress | None) -> None:
    if progress is None and reservation.progress_total is None:
        return
    had_pace = reservation.paced_end is not None
    for name, value in fields(progress).items():
        setattr(reservation, name, value)
    if progress and progress.ends_at and not had_pace:
        _check_resumption(reservation, progress)
    reservation.save()


def _check_resumption(reservation: Reservation, progress: Progress) -> None:
    """Only once it has a pace, since a program may count from 0 while it looks for what it has saved."""
    task = reservation.task
    if not (task.timing.resumable and task.saved_seconds and reservation.attempt):
        return
    earlier = task.reservations.filter(attempt=reservation.attempt - 1, progress_total=progress.total).first()
    reached = earlier.progress_done if earlier and earlier.saved_seconds else None
    if reached and progress.done < reached * _STARTED_OVER_BELOW:
        message = TaskMessage.STARTED_OVER(
            reached=describe_progress(reached, progress.total),
            progress=describe_progress(progress.done, progress.total),
        )
        _tell(reservation, Reason.STARTED_OVER, message)


def wanted_seconds(reservation: Reservation, now: datetime) -> int:
    """What to add now for the time that it lacks, with some to spare.

    Time that is added is not taken back, and an early pace can be far off. So a pace is believed only as far as twice
    the booked time, or a few times what has been seen of the run.
    """
    task, end = reservation.task, reservation.paced_end
    # A resumable task loses little by stopping, so it does not take time early from those who wait.
    if end is None or end <= reservation.reserved_until or task.timing.resumable or task.prediction is None:
        return 0
    lacking = (end - reservation.reserved_until + (end - now) * _SPARE_SHARE).total_seconds()
    believed = max(2 * task.prediction.reserved_seconds, _BELIEVED_TIMES_RUN * reservation.ran_seconds(now))
    room = believed - reservation.run_seconds
    return math.ceil(min(lacking, room)) if room >= min(lacking, reservation.run_seconds / 4) else 0


def news(reservation: Reservation, now: datetime, *, was_refused: bool) -> tuple[Reason, Message] | None:
    """A reason and a message, if its outlook has changed. The margins keep a wavering pace from making much news."""
    task, end = reservation.task, reservation.paced_end
    if end is None or reservation.started_at is None or now >= reservation.reserved_until or task.is_check:
        return None
    limit = reservation.started_at + seconds(task.allowed_seconds)
    last = min(limit, task.timing.deadline or limit)
    # A resumable task goes on in another piece, so only its limit stops it.
    stop, spare = last if task.timing.resumable else reservation.reserved_until, (end - now) * _SPARE_SHARE
    if task.reason == Reason.RUNNING_LATE:
        on_course = TaskMessage.ON_COURSE(host=reservation.host.name)
        return (Reason.ON_TIME, on_course) if end + spare / 2 < stop else None
    if not was_refused:
        stop = last
    if end < stop + _NEGLIGIBLE:
        return None
    minutes = math.ceil((end - stop + spare).total_seconds() / MINUTE)
    advice = TaskMessage.ASK_FOR_MINUTES(task=task.pk, minutes=minutes) if stop >= limit else TaskMessage.NO_MORE_TIME()
    too_slow = TaskMessage.TOO_SLOW(lacking_seconds=(end - stop).total_seconds())
    return Reason.RUNNING_LATE, Message.join(too_slow, advice)


def warn(reservation: Reservation, now: datetime, *, was_refused: bool) -> None:
    """`was_refused` says that more time has just been sought for it in vain."""
    if told := news(reservation, now, was_refused=was_refused):
        _tell(reservation, *told)


def _tell(reservation: Reservation, reason: Reason, message: Message) -> None:
    task = reservation.task
    if task.state == State.RUNNING and task.reason in _MAY_BE_TOLD and not reservation.stop_reason:
        task_states.move(task, task.state, reason, message)
