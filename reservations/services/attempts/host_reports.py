"""What hosts report of attempts. Every report may come twice, or late."""

from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from gputide.core.protocol import AttemptReport, Finish
from reservations.models import Reservation, State
from reservations.services.accounting import daily_totals
from reservations.services.attempts import crashes, grants, holds, outcomes
from reservations.services.base import events, locks, wakeups
from reservations.services.base.clock import instant, seconds
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.files import logs
from reservations.services.lent_time import host_losses
from reservations.services.notices import notifying
from reservations.services.planning import bookings, right_sizing
from reservations.services.prediction import history
from reservations.services.states import task_progress, task_states

_WAIT_FOR_FILES = timedelta(days=1)


def observe(reservation: Reservation, report: AttemptReport) -> None:
    """Take note of a start or an end. The end frees the GPUs, while the log and the files are still to come."""
    if reservation.stage != Reservation.Stage.GRANTED:
        return
    task, host = reservation.task, reservation.host
    if report.started_at and not reservation.started_at:
        reservation.started_at = instant(report.started_at)
        reservation.save()
        if task.promised_start and reservation.started_at > task.promised_start:
            late_seconds = (reservation.started_at - task.promised_start).total_seconds()
            events.record(task, "promise_broken", f"{host.name} started it {late_seconds:.1f} s later than promised.")
        told = task.cancel_requested or reservation.stop_reason
        reason, message = (
            (task.reason, task.message)
            if told
            else ("started", f"{'Yours' if task.is_hold else 'Running'} on {host.name}.")
        )
        task_states.move(task, State.RUNNING, reason, message)
    task_progress.note(reservation, report.progress)
    if report.ended_at:
        reservation.ended_at, reservation.exit_code = instant(report.ended_at), report.exit_code
        reservation.peak_memory_mib, reservation.cpus_used = report.peak_memory_mib, report.cpus_used
        reservation.was_interrupted = report.stopped or report.lost
        _free(reservation)


def finish(host_id: str, token: str, sent: Finish) -> None:
    with locks.attempt(host_id, token) as reservation:
        report = sent.report
        if sent.setup_log:
            logs.add(reservation.task, sent.setup_log.encode())
        if reservation.stage == Reservation.Stage.PLANNED:
            if not report.error:
                raise Conflict("not_granted", "That attempt was never granted.")
            if report.crash:
                crashes.tell_the_owner(reservation, report.crash)
                crashes.delay_next_try(reservation.task, timezone.now())
                cause = outcomes.CAUSES[crashes.REASON].format(host=reservation.host.name)
                grants.leave_host(reservation, crashes.REASON, cause)
            elif report.lost:
                notifying.alert(reservation.host, "problem", f"Task {reservation.task_id} was moved. {report.error}")
                grants.leave_host(reservation, "host_fault", report.error)
            else:
                bookings.release(reservation)
                task_states.move(reservation.task, State.FAILED, "launch_failed", report.error)
            return
        if report.ended_at is None:
            raise Invalid("report", "A finished attempt has an end.")
        observe(reservation, report)
        for note in sent.notes:
            logs.note(reservation.task, note)
        _close(reservation, report)


def is_worth_waiting_for(reservation: Reservation, now: datetime) -> bool:
    """Giving up on a silent host loses the attempt's files, so it is done early only to start the task again."""
    if reservation.stage == Reservation.Stage.ENDED:
        ended_by_itself = not reservation.was_interrupted
        return ended_by_itself and now - (reservation.ended_at or now) < _WAIT_FOR_FILES
    starts_again = reservation.task.timing.requeue and not reservation.task.timing.start_at
    return not starts_again and now < reservation.kill_by + seconds(settings.HOST_LOST_SECONDS)


def give_up(reservation: Reservation) -> None:
    """Stop waiting for a silent host. If it returns, its orders no longer list the attempt, so it ends it."""
    lost = reservation.stage == Reservation.Stage.GRANTED or reservation.was_interrupted
    if reservation.stage == Reservation.Stage.GRANTED:
        _free(reservation)
    if not lost:
        logs.note(reservation.task, f"{reservation.host.name} never sent the files, or the rest of this log")
    _close(reservation, AttemptReport(token=reservation.token, exit_code=reservation.exit_code, lost=lost))


def _free(reservation: Reservation) -> None:
    reservation.stage = Reservation.Stage.ENDED
    reservation.save()
    reservation.claims.all().delete()
    task_states.move(reservation.task, State.FINISHING, "ended", "Its GPUs are free. Collecting the log and the files.")
    wakeups.host_changed(reservation.host, freed=True, only_bookings=True)


def _close(reservation: Reservation, report: AttemptReport) -> None:
    task = reservation.task
    reservation.stage = Reservation.Stage.CLOSED
    outcome = outcomes.judge(reservation, report, timezone.now())
    if outcome.reason in (*outcomes.CAUSES, outcomes.TRIMMED_TOO_FAR) and not task.is_hold:
        kept_seconds = reservation.saved_seconds if reservation.has_progressed else 0
        reservation.refunded_seconds = max(0, (reservation.used_seconds or 0) - kept_seconds)
    reservation.charged_gpu_seconds = reservation.gpu_count * reservation.charged_seconds(timezone.now())
    reservation.save()
    daily_totals.add([reservation], timezone.now())
    if report.crash:
        crashes.tell_the_owner(reservation, report.crash)
    if report.overstayed:
        holds.report_overstay(reservation)
    is_unfinished = task.timing.resumable and outcome.again and outcome.reason != outcomes.TRIMMED_TOO_FAR
    if not (report.lost or task.is_hold or is_unfinished):
        history.remember(reservation, outcome.state)
    if report.lost or report.cut_for == "owner":
        host_losses.note(reservation.host, timezone.now())
    if outcome.again:
        _start_again(reservation, outcome)
    else:
        task_states.move(task, outcome.state, outcome.reason, outcome.message)
    wakeups.host_changed(reservation.host, only_bookings=True)


def _start_again(reservation: Reservation, outcome: outcomes.Outcome) -> None:
    task, has_outrun = reservation.task, outcome.reason in ("outran_prediction", "nothing_saved")
    task.saved_seconds += reservation.saved_seconds
    if reservation.has_progressed:
        task.restarts = 0
    elif outcome.reason not in outcomes.FREE_RESTARTS:
        task.restarts += 1
    if outcome.reason == crashes.REASON:
        crashes.delay_next_try(task, timezone.now())
        task.avoided_hosts = sorted({*task.avoided_hosts, reservation.host_id})
        if reservation.started_at is None:
            task.attempt -= 1  # so that its next start is not taken for a resumption
    if outcome.reason == outcomes.TRIMMED_TOO_FAR:
        right_sizing.restore(task)
    if has_outrun:
        task.outlasted_seconds = max(task.outlasted_seconds, reservation.run_seconds)
    task.promised_start = task.promised_stop = None
    bookings.queue_again(task, outcome.reason, outcome.message, displaced=not (has_outrun or outcome.is_next_piece))
