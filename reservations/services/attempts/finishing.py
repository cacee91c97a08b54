"""Closing an attempt once its log and files are in, and ending its task or booking it again."""

from dataclasses import replace
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from gputide.core.protocol import AttemptReport, Finish
from gputide.core.reason_codes import Reason
from reservations.messages import Message
from reservations.models import Reservation, State
from reservations.services.accounting import daily_totals
from reservations.services.attempts import (
    causes,
    check_findings,
    holds,
    host_faults,
    host_reports,
    missed_starts,
    outcomes,
    pausing,
)
from reservations.services.attempts.outcomes import Outcome
from reservations.services.base import locks, wakeups
from reservations.services.base.clock import seconds
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.files import logs
from reservations.services.lent_time import host_losses
from reservations.services.planning import bookings, right_sizing
from reservations.services.prediction import history, measuring
from reservations.services.states import reservation_stages, task_states

_WAIT_FOR_FILES = timedelta(days=1)
_REFUNDED_REASONS = {*causes.LOST_CAPACITY, Reason.TRIMMED_TOO_FAR, Reason.PAUSE_LOST}
_TOO_SHORT_REASONS = (Reason.OUTRAN_PREDICTION, Reason.NOTHING_SAVED)


def finish(host_id: str, token: str, last_message: Finish) -> None:
    """Handle a host's last message about an attempt, which comes after the attempt's log and files."""
    with locks.attempt(host_id, token) as reservation:
        report = last_message.report
        if pausing.is_of_earlier_piece(report, reservation):
            return
        if last_message.setup_log:
            logs.add(reservation.task, last_message.setup_log.encode())
        if reservation.stage == Reservation.Stage.PLANNED:
            _handle_failed_preparation(reservation, report)
            return
        if report.ended_at is None:
            raise Invalid("report", "A finished attempt has an end.")
        host_reports.record(reservation, report)
        for note in last_message.notes:
            logs.note(reservation.task, note)
        _close(reservation, report)


def _close(reservation: Reservation, report: AttemptReport) -> None:
    now = timezone.now()
    outcome = outcomes.judge(reservation, report, now)
    _charge(reservation, outcome, now)
    reservation_stages.move(reservation, Reservation.Stage.CLOSED)
    daily_totals.add([reservation], now)
    _report_trouble(reservation, report)
    _learn_from_attempt(reservation, report, outcome, now)
    trial = measuring.record_trial(reservation, outcome.state)
    if reservation.task.is_check and outcome.state == State.COMPLETED:
        outcome = replace(outcome, message=Message.join(outcome.message, check_findings.describe(reservation, trial)))
    _learn_from_failed_pause(reservation, report)
    if outcome.reason != Reason.PAUSED:
        pausing.forget(reservation.task)

    if outcome.reason == Reason.PAUSED:
        _book_next_piece_after_pause(reservation, outcome, now)
    elif outcome.starts_again:
        _book_again(reservation, outcome, now)
    else:
        if outcome.reason in _REFUNDED_REASONS and reservation.task.saved_seconds:
            pausing.lose_unsaved_pieces(reservation.task, is_refunded=True)
        task_states.move(reservation.task, outcome.state, outcome.reason, outcome.message)
    wakeups.host_changed(reservation.host, only_bookings=True)


def is_worth_waiting_for(reservation: Reservation, now: datetime) -> bool:
    """Whether to go on waiting for an attempt on a silent host.

    Giving up loses the attempt's files, so it is done early only if the task would then start again.
    """
    if reservation.stage == Reservation.Stage.ENDED:
        waited = now - (reservation.ended_at or now)
        has_work_to_lose = not reservation.was_interrupted or reservation.held_mib is not None
        return has_work_to_lose and waited < _WAIT_FOR_FILES
    if reservation.pause_mib and not reservation.host.removed_at:
        # The host pauses it without the server, and all of its pieces so far are at stake.
        return now < reservation.kill_by + _WAIT_FOR_FILES
    timing = reservation.task.timing
    would_start_again = timing.requeue and not timing.start_at
    if would_start_again:
        return False
    if removed_at := reservation.host.removed_at:
        return now < removed_at + _WAIT_FOR_FILES
    return now < reservation.kill_by + seconds(settings.HOST_LOST_SECONDS)


def give_up(reservation: Reservation) -> None:
    """Close an attempt on a silent host. If the host returns, it ends the attempt, which its orders no longer list."""
    is_lost = reservation.stage == Reservation.Stage.GRANTED or reservation.was_interrupted
    if reservation.stage == Reservation.Stage.GRANTED:
        host_reports.free_gpus(reservation)
    if not is_lost:
        logs.note(reservation.task, f"{reservation.host.name} never sent the files, or the rest of this log")
    _close(reservation, AttemptReport(token=reservation.token, exit_code=reservation.exit_code, lost=is_lost))


def _handle_failed_preparation(reservation: Reservation, report: AttemptReport) -> None:
    """The host could not fetch the task's files or install its packages. If the host is to blame, the task moves."""
    if not report.error:
        raise Conflict("not_granted", "That attempt was never granted.")
    task = reservation.task
    error = Message.from_text(report.error)
    bookings.release(reservation)
    if report.crash:
        host_faults.report_crash(reservation, report.crash)
        cause = causes.explain(Reason.HOST_FAULT, reservation.host)
    elif report.lost:
        host_faults.report_failed_preparation(reservation, error)
        cause = error
    else:
        task_states.move(task, State.FAILED, Reason.LAUNCH_FAILED, error)
        return
    missed_starts.avoid_host(reservation)
    host_faults.queue_again(task, cause, timezone.now())


def _charge(reservation: Reservation, outcome: Outcome, now: datetime) -> None:
    """Work out what the attempt costs in quotas. Work that was lost through no fault of the task is free."""
    if outcome.reason in _REFUNDED_REASONS and not reservation.task.is_hold:
        used_seconds = reservation.used_seconds or 0
        kept_seconds = reservation.saved_seconds if reservation.has_progressed else 0
        reservation.refunded_seconds = max(0, used_seconds - kept_seconds)
    reservation.charged_gpu_seconds = reservation.gpu_count * reservation.charged_seconds(now)


def _report_trouble(reservation: Reservation, report: AttemptReport) -> None:
    if report.crash:
        host_faults.report_crash(reservation, report.crash)
    if report.overstayed:
        holds.report_overstay(reservation)


def _learn_from_attempt(reservation: Reservation, report: AttemptReport, outcome: Outcome, now: datetime) -> None:
    """Add the run to the predictor's history, and a sudden loss to the host's record."""
    task = reservation.task
    is_unfinished = task.timing.resumable and outcome.starts_again and outcome.reason != Reason.TRIMMED_TOO_FAR
    if not (report.lost or task.is_hold or is_unfinished or outcome.reason == Reason.PAUSED):
        history.add_run(reservation, outcome.state)
    if report.lost or report.cut_for == "owner":
        host_losses.record(reservation.host, now)


def _learn_from_failed_pause(reservation: Reservation, report: AttemptReport) -> None:
    task = reservation.task
    # The planner takes a host that it avoids only for want of another.
    has_no_larger_host = report.is_too_large_to_pause and reservation.host_id in task.avoided_hosts
    if report.is_unpausable or has_no_larger_host:
        task.has_failed_to_pause = True
    elif report.is_too_large_to_pause:
        missed_starts.avoid_host(reservation)


def _book_next_piece_after_pause(reservation: Reservation, outcome: Outcome, now: datetime) -> None:
    """A paused task chooses before others, since it has only one card to choose from, and holds scarce memory."""
    task = reservation.task
    reservation.saved_seconds = round(reservation.ran_seconds(now))
    pausing.pass_on(reservation)
    logs.note(task, "paused")
    if reservation.has_progressed:
        task.restarts = 0
    task.saved_seconds += reservation.saved_seconds
    task.promised_start = None
    task.promised_stop = None
    bookings.queue_again(task, outcome.reason, outcome.message)


def _book_again(reservation: Reservation, outcome: Outcome, now: datetime) -> None:
    task = reservation.task
    task.saved_seconds += reservation.saved_seconds
    if task.saved_seconds:
        lost_seconds = pausing.lose_unsaved_pieces(task, is_refunded=outcome.reason in _REFUNDED_REASONS)
        if not task.timing.resumable:
            task.outlasted_seconds = max(task.outlasted_seconds, lost_seconds + round(reservation.ran_seconds(now)))
    if reservation.has_progressed:
        task.restarts = 0
    elif outcome.reason not in outcomes.FREE_RESTARTS:
        task.restarts += 1

    if outcome.reason == Reason.HOST_FAULT:
        missed_starts.avoid_host(reservation)
        if reservation.started_at is None:
            task.attempt -= 1  # Otherwise its next start would be taken for a resumption.
    elif outcome.reason == Reason.TRIMMED_TOO_FAR:
        right_sizing.restore_asked_size(task)
    elif outcome.reason in _TOO_SHORT_REASONS:
        task.outlasted_seconds = max(task.outlasted_seconds, reservation.run_seconds)

    task.promised_start = None
    task.promised_stop = None
    if outcome.reason == Reason.HOST_FAULT:
        host_faults.queue_again(task, outcome.message, now)
    else:
        had_all_its_time = outcome.reason in _TOO_SHORT_REASONS or outcome.is_next_piece
        bookings.queue_again(task, outcome.reason, outcome.message, displaced=not had_all_its_time)
