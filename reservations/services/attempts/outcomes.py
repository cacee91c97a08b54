"""Deciding what the end of an attempt means for its task."""

import signal
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import AttemptReport
from gputide.core.reason_codes import Reason
from reservations.messages import Message, TaskMessage
from reservations.models import Reservation, State, Task
from reservations.services.attempts import called_off_stops, causes, host_faults
from reservations.services.planning import right_sizing
from scheduler import MAX_RESTARTS

# Starting again for one of these reasons uses up none of a task's restarts.
FREE_RESTARTS = (Reason.MADE_WAY, Reason.HOST_FAULT)

# As in a shell, a process that is ended by signal N has the exit code 128 + N.
_SIGNAL_EXIT_BASE = 128
_KILLED = _SIGNAL_EXIT_BASE + signal.SIGKILL
# A Python exception gives 1, and a kill for memory gives SIGKILL. Any other code may be that of a program that saved.
_CRASH_EXIT_CODES = (1, _KILLED, _SIGNAL_EXIT_BASE + signal.SIGSEGV, _SIGNAL_EXIT_BASE + signal.SIGABRT)


@dataclass(frozen=True)
class Outcome:
    state: State
    reason: Reason
    message: Message
    starts_again: bool = False
    """The task is booked again, and does not end in `state`."""
    is_next_piece: bool = False
    """A resumable or a paused task goes on as planned, which does not count as a restart."""


def judge(reservation: Reservation, report: AttemptReport, now: datetime) -> Outcome:
    """Decide whether the task ends or starts again, and why."""
    task = reservation.task
    if report.error and not report.lost:
        return Outcome(State.FAILED, Reason.LAUNCH_FAILED, Message.from_text(report.error))
    if task.is_hold:
        return _judge_hold(reservation, report)
    if _was_trimmed_too_far(task, report):
        message = TaskMessage.TRIMMED_TOO_FAR(memory_mib=reservation.memory_mib)
        return Outcome(State.FAILED, Reason.TRIMMED_TOO_FAR, message, starts_again=True)
    if not _was_interrupted(reservation, report):
        return _judge_own_exit(reservation, report)

    # From here on the exit code says nothing, because a program may well exit with 0 when it is told to stop.
    if reservation.stop_reason == Reason.IDLE:
        return Outcome(State.CANCELLED, Reason.IDLE, TaskMessage.RELEASED_AS_IDLE())
    if reservation.stop_reason == Reason.SESSION_OVER:
        return Outcome(State.COMPLETED, Reason.SESSION_OVER, TaskMessage.SESSION_OVER())
    if task.cancel_requested:
        return Outcome(State.CANCELLED, Reason.CANCELLED, TaskMessage.CANCELLED_WHILE_RUNNING())
    could_not_be_launched = report.error and report.started_at is None
    if report.crash or could_not_be_launched:
        return _judge_host_fault(reservation, report)
    if report.cut_for == "disk":
        return Outcome(State.FAILED, Reason.OUT_OF_DISK, TaskMessage.OUT_OF_DISK(host=reservation.host.name))
    if report.cut_for == "share":
        message = TaskMessage.SHARE_EXCEEDED(share_mib=task.resources.gpu_share_mib or 0)
        return Outcome(State.FAILED, Reason.SHARE_EXCEEDED, message)
    if report.paused_mib is not None:
        return _judge_pause(reservation, now)
    outcome = _judge_stop(reservation, report, now)
    if report.pause_failure and outcome.starts_again and not outcome.is_next_piece:
        outcome = _explain_failed_pause(outcome, reservation, report)
    return _limit_restarts(reservation, outcome)


def _judge_pause(reservation: Reservation, now: datetime) -> Outcome:
    task = reservation.task
    if round(reservation.ran_seconds(now)) >= task.allowed_seconds:
        message = TaskMessage.STOPPED_AT_LIMIT(seconds=task.timing.limit_seconds or MAX_RUN_SECONDS)
        return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, message)
    if _would_miss_deadline(task, now, task.launch_allowance):
        return Outcome(State.TIMEOUT, Reason.DEADLINE, TaskMessage.STOPPED_AT_DEADLINE())
    message = TaskMessage.PAUSED(host=reservation.host.name)
    return Outcome(State.PREEMPTED, Reason.PAUSED, message, starts_again=True, is_next_piece=True)


def _explain_failed_pause(outcome: Outcome, reservation: Reservation, report: AttemptReport) -> Outcome:
    """A task that was booked in pieces has lost its work through no fault of its own."""
    words = TaskMessage.NOT_RESTORED if reservation.started_at is None else TaskMessage.NOT_PAUSED
    failure = words(host=reservation.host.name, cause=Message.from_text(report.pause_failure))
    if reservation.pause_mib:
        return replace(outcome, state=State.PREEMPTED, reason=Reason.PAUSE_LOST, message=failure)
    return replace(outcome, message=Message.join(outcome.message, failure))


def _was_interrupted(reservation: Reservation, report: AttemptReport) -> bool:
    if report.stopped or report.lost:
        return True
    if reservation.stop_reason == Reason.GPU_FAULT and report.exit_code != 0:
        return True
    # A resumable task that exits when it is warned has saved its work, but need not have finished it.
    return report.warned and reservation.task.timing.resumable and report.exit_code not in _CRASH_EXIT_CODES


def _was_trimmed_too_far(task: Task, report: AttemptReport) -> bool:
    """Whether the task ran out of memory, even while it saved, after right-sizing had taken some away."""
    if task.cancel_requested or not right_sizing.has_less_memory(task):
        return False
    if report.out_of_memory and report.exit_code:
        return True
    # Not every container engine says why it has killed a task.
    return bool(task.program.image) and not report.stopped and report.exit_code == _KILLED


def _judge_own_exit(reservation: Reservation, report: AttemptReport) -> Outcome:
    exit_code = report.exit_code
    if exit_code == 0:
        return Outcome(State.COMPLETED, Reason.EXITED, TaskMessage.FINISHED())
    if exit_code and report.out_of_memory:
        return Outcome(State.FAILED, Reason.OUT_OF_MEMORY, _out_of_memory_message(reservation))
    if exit_code and exit_code - _SIGNAL_EXIT_BASE in set(signal.Signals):
        ended_by = signal.Signals(exit_code - _SIGNAL_EXIT_BASE)
        message = TaskMessage.ENDED_BY_SIGNAL(number=ended_by.value, name=ended_by.name)
        return Outcome(State.FAILED, Reason.SIGNAL, message)
    return Outcome(State.FAILED, Reason.EXIT_CODE, TaskMessage.EXITED(exit_code=str(exit_code)))


def _out_of_memory_message(reservation: Reservation) -> Message:
    if peak_mib := reservation.peak_memory_mib:
        return TaskMessage.OUT_OF_MEMORY_AT_PEAK(peak_mib=peak_mib, memory_mib=reservation.memory_mib)
    return TaskMessage.OUT_OF_MEMORY(memory_mib=reservation.memory_mib)


def _judge_hold(reservation: Reservation, report: AttemptReport) -> Outcome:
    if reservation.task.cancel_requested:
        return Outcome(State.CANCELLED, Reason.CANCELLED, TaskMessage.HOLD_GIVEN_BACK())
    if report.cut_for == "no_show":
        message = TaskMessage.HOLD_NOT_USED(seconds=reservation.host.no_show_seconds)
        return Outcome(State.CANCELLED, Reason.NO_SHOW, message)
    if preemption := _judge_lost_capacity(reservation, report):
        return preemption
    return Outcome(State.COMPLETED, Reason.HOLD_OVER, TaskMessage.HOLD_OVER())


def _judge_host_fault(reservation: Reservation, report: AttemptReport) -> Outcome:
    """A task that has not begun is always tried again. One under which supervisors keep crashing is ended."""
    task = reservation.task
    cause = causes.explain(Reason.HOST_FAULT, reservation.host) if report.crash else Message.from_text(report.error)
    if task.timing.start_at or (report.started_at and not task.timing.requeue):
        return Outcome(State.PREEMPTED, Reason.HOST_FAULT, cause)
    crash_count = min(host_faults.count_for(task), task.attempt)
    has_crashed_too_often = crash_count >= host_faults.MAX_CRASHES_WHILE_RUNNING
    if report.started_at and has_crashed_too_often and not reservation.has_progressed:
        message = TaskMessage.CRASHED_TOO_OFTEN(cause=cause, crashes=crash_count)
        return Outcome(State.PREEMPTED, Reason.HOST_FAULT, message)
    return Outcome(State.PREEMPTED, Reason.HOST_FAULT, cause, starts_again=True)


def _judge_lost_capacity(reservation: Reservation, report: AttemptReport) -> Outcome | None:
    """Return None if the attempt had all of its time."""
    if report.lost:
        reason = Reason.HOST_LOST
    elif report.cut_for:
        reason = Reason.RECLAIMED
    elif reservation.stop_reason:
        reason = Reason(reservation.stop_reason)
    elif called_off_stops.was_missed_by_host(reservation, report):
        reason = Reason.RECLAIMED
    else:
        return None
    message = Message.from_text(report.error) if report.error else causes.explain(reason, reservation.host)
    return Outcome(State.PREEMPTED, reason, message)


def _judge_stop(reservation: Reservation, report: AttemptReport, now: datetime) -> Outcome:
    """Judge an attempt that was stopped early, or at the end of its reserved time."""
    task = reservation.task
    run_seconds = reservation.run_seconds
    if preemption := _judge_lost_capacity(reservation, report):
        return replace(preemption, starts_again=True)
    if task.is_check:
        return Outcome(State.COMPLETED, Reason.CHECK_PASSED, TaskMessage.CHECK_PASSED(seconds=run_seconds))

    # A task that left on its warning still has the rest of its time. A last short piece shows whether it was done.
    used_seconds = run_seconds if report.stopped else round(reservation.ran_seconds(now))
    limit_seconds = task.timing.limit_seconds or MAX_RUN_SECONDS
    if task.saved_seconds + used_seconds >= limit_seconds:
        return Outcome(State.TIMEOUT, Reason.TIME_LIMIT, TaskMessage.STOPPED_AT_LIMIT(seconds=limit_seconds))
    if task.timing.resumable:
        return _judge_end_of_piece(reservation, now)
    if _would_miss_deadline(task, now, run_seconds):
        return Outcome(State.TIMEOUT, Reason.DEADLINE, TaskMessage.STOPPED_NEAR_DEADLINE(seconds=run_seconds))
    message = TaskMessage.OUTRAN_PREDICTION(seconds=run_seconds)
    return Outcome(State.TIMEOUT, Reason.OUTRAN_PREDICTION, message, starts_again=True)


def _judge_end_of_piece(reservation: Reservation, now: datetime) -> Outcome:
    task = reservation.task
    if _would_miss_deadline(task, now, task.launch_allowance + task.timing.grace_seconds):
        return Outcome(State.TIMEOUT, Reason.DEADLINE, TaskMessage.STOPPED_AT_DEADLINE())
    if not reservation.has_progressed:
        message = TaskMessage.PIECE_SAVED_NOTHING(seconds=reservation.run_seconds)
        return Outcome(State.TIMEOUT, Reason.NOTHING_SAVED, message, starts_again=True)
    message = TaskMessage.PIECE_OVER(seconds=reservation.run_seconds)
    return Outcome(State.TIMEOUT, Reason.PIECE_OVER, message, starts_again=True, is_next_piece=True)


def _would_miss_deadline(task: Task, now: datetime, needed_seconds: int) -> bool:
    deadline = task.timing.deadline
    return deadline is not None and now + timedelta(seconds=needed_seconds) > deadline


def _limit_restarts(reservation: Reservation, outcome: Outcome) -> Outcome:
    """End a task that would start again, if its borrower does not want that or it has used up its restarts."""
    task = reservation.task
    if not outcome.starts_again or outcome.is_next_piece:
        return outcome
    if not task.timing.requeue or task.timing.start_at:
        return replace(outcome, starts_again=False)
    needs_a_restart = not reservation.has_progressed and outcome.reason not in FREE_RESTARTS
    if needs_a_restart and task.restarts >= MAX_RESTARTS:
        message = TaskMessage.STARTED_TOO_OFTEN(cause=outcome.message, attempts=task.attempt)
        return replace(outcome, starts_again=False, message=message)
    return outcome
