"""Recording a running task's progress, and telling its borrower if it is too slow or has started over."""

import math
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from gputide.core.protocol import Progress
from gputide.core.reason_codes import Reason
from gputide.core.units import MINUTE, describe_progress
from reservations.messages import Message, TaskMessage
from reservations.models import Reservation, State
from reservations.services.base.clock import instant, seconds
from reservations.services.states import task_states

# News of a task's progress replaces only these reasons. Any other matters more.
_REPLACEABLE_REASONS = (
    Reason.STARTED,
    Reason.STARTED_OVER,
    Reason.RUNNING_LATE,
    Reason.ON_TIME,
    Reason.GPU_UNUSED,
    Reason.RUNNING,
)
# A resumed task has started over if it has done less than this share of what its last attempt had done.
_STARTED_OVER_BELOW_SHARE = 0.5
# This share of a task's remaining time is added as a margin.
_MARGIN_SHARE = 0.1
# A pace is believed up to this many times the booked time, or this many times the time that the task has run.
_BELIEVED_TIMES_BOOKED = 2
_BELIEVED_TIMES_RUN = 4
# Less than a task lacks is added only if it comes to this share of its run time.
_SMALLEST_STEP_SHARE = 0.25
_NEGLIGIBLE_LATENESS = timedelta(seconds=2)


class Outlook(NamedTuple):
    """Whether a task will finish before it is stopped."""

    reason: Reason
    message: Message


def column_values(progress: Progress | None) -> dict[str, object]:
    """Return the values that a report of progress gives to a reservation's columns."""
    if progress is None:
        return {"progress_done": None, "progress_total": None, "paced_end": None}
    return {
        "progress_done": progress.done,
        "progress_total": progress.total,
        "paced_end": instant(progress.ends_at) if progress.ends_at else None,
    }


def record(reservation: Reservation, progress: Progress | None) -> None:
    if progress is None and reservation.progress_total is None:
        return
    had_pace = reservation.paced_end is not None
    if progress and _is_start_of_main_loop(reservation, progress):
        reservation.first_progress_at = timezone.now()
        reservation.first_progress_share = progress.done / progress.total
    for name, value in column_values(progress).items():
        setattr(reservation, name, value)
    # This waits until there is a pace, because a program may count from 0 while it looks for what it has saved.
    if progress and progress.ends_at and not had_pace:
        _warn_if_started_over(reservation, progress)
    reservation.save()


def _is_start_of_main_loop(reservation: Reservation, progress: Progress) -> bool:
    """A later loop takes an earlier one's place if it will take longer, as training does after loading the data."""
    if reservation.first_progress_at is None:
        return True
    if reservation.paced_end or progress.ends_at is None:
        return False
    now = timezone.now()
    return instant(progress.ends_at) - now > now - reservation.first_progress_at


def _warn_if_started_over(reservation: Reservation, progress: Progress) -> None:
    task = reservation.task
    if not (task.timing.resumable and task.saved_seconds and reservation.attempt):
        return
    previous = task.reservations.filter(attempt=reservation.attempt - 1, progress_total=progress.total).first()
    if previous is None or not previous.saved_seconds or not previous.progress_done:
        return
    if progress.done < previous.progress_done * _STARTED_OVER_BELOW_SHARE:
        message = TaskMessage.STARTED_OVER(
            reached=describe_progress(previous.progress_done, progress.total),
            progress=describe_progress(progress.done, progress.total),
        )
        _tell_borrower(reservation, Reason.STARTED_OVER, message)


def seconds_to_add(reservation: Reservation, now: datetime) -> int:
    """Return how much run time to add now, with a margin, so that the task can finish at its present pace.

    Time that is added is not taken back, and an early pace can be far off, so a pace is believed only up to a limit.
    """
    task = reservation.task
    paced_end = reservation.paced_end
    if paced_end is None or paced_end <= reservation.reserved_until:
        return 0
    # A task that runs in pieces loses little by stopping, so it does not take time early from the tasks that wait.
    if reservation.is_a_piece or task.prediction is None:
        return 0
    margin = (paced_end - now) * _MARGIN_SHARE
    lacking_seconds = (paced_end - reservation.reserved_until + margin).total_seconds()
    believed_run_seconds = max(
        _BELIEVED_TIMES_BOOKED * task.prediction.reserved_seconds,
        _BELIEVED_TIMES_RUN * reservation.ran_seconds(now),
    )
    most_seconds = believed_run_seconds - reservation.run_seconds
    least_seconds = min(lacking_seconds, reservation.run_seconds * _SMALLEST_STEP_SHARE)
    if most_seconds < least_seconds:
        return 0
    return math.ceil(min(lacking_seconds, most_seconds))


def changed_outlook(reservation: Reservation, now: datetime, *, was_refused: bool) -> Outlook | None:
    """Return the task's outlook if it has become too slow, or is on time again.

    `was_refused` says that more time has just been sought for the task in vain. The margins keep a wavering pace from
    changing the outlook again and again.
    """
    task = reservation.task
    paced_end = reservation.paced_end
    if paced_end is None or reservation.started_at is None or now >= reservation.reserved_until or task.is_check:
        return None
    margin = (paced_end - now) * _MARGIN_SHARE
    end_of_time_limit = reservation.started_at + seconds(task.allowed_seconds)
    latest_stop = min(end_of_time_limit, task.timing.deadline or end_of_time_limit)
    # The end of this reservation does not stop a task that goes on in another piece.
    booked_stop = latest_stop if reservation.is_a_piece else reservation.reserved_until

    if task.reason == Reason.RUNNING_LATE:
        if paced_end + margin / 2 < booked_stop:
            return Outlook(Reason.ON_TIME, TaskMessage.ON_COURSE(host=reservation.host.name))
        return None

    # Until more time has been refused, the task is expected to run on as far as its own limits allow.
    expected_stop = booked_stop if was_refused else latest_stop
    if paced_end < expected_stop + _NEGLIGIBLE_LATENESS:
        return None
    lacking_time = paced_end - expected_stop
    if expected_stop >= end_of_time_limit:
        minutes = math.ceil((lacking_time + margin).total_seconds() / MINUTE)
        advice = TaskMessage.ASK_FOR_MINUTES(task=task.pk, minutes=minutes)
    else:
        advice = TaskMessage.NO_MORE_TIME()
    too_slow = TaskMessage.TOO_SLOW(lacking_seconds=lacking_time.total_seconds())
    return Outlook(Reason.RUNNING_LATE, Message.join(too_slow, advice))


def report_changed_outlook(reservation: Reservation, now: datetime, *, was_refused: bool) -> None:
    if outlook := changed_outlook(reservation, now, was_refused=was_refused):
        _tell_borrower(reservation, outlook.reason, outlook.message)


def _tell_borrower(reservation: Reservation, reason: Reason, message: Message) -> None:
    task = reservation.task
    if task.state == State.RUNNING and task.reason in _REPLACEABLE_REASONS and not reservation.stop_reason:
        task_states.move(task, task.state, reason, message)
