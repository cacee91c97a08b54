"""What the end of an attempt means for its task."""

import signal
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gputide.core.limits import MAX_RUN_SECONDS
from gputide.core.protocol import AttemptReport
from gputide.core.units import describe_duration, describe_mib
from reservations.models import Reservation, State, Task
from reservations.services.attempts import crashes
from reservations.services.planning import right_sizing
from scheduler import MAX_RESTARTS

CAUSES = {
    "reclaimed": "The owner of {host} took its GPUs back.",
    "window_withdrawn": "The owner of {host} withdrew lent time.",
    "gpu_fault": "A GPU of {host} failed, or is no longer fit to lend.",
    "host_lost": "{host} stopped answering, or lost the task in a restart.",
    crashes.REASON: "The agent on {host} crashed. That is the host's fault, and costs you no restart.",
    "no_longer_lent": "{host} no longer lends what this standby task uses.",
    "made_way": "A guaranteed task needs its place on {host}.",
}
TRIMMED_TOO_FAR = "trimmed_too_far"
# These use up none of a task's restarts.
FREE_RESTARTS = ("made_way", crashes.REASON)


@dataclass(frozen=True)
class Outcome:
    state: State
    reason: str
    message: str
    again: bool = False
    is_next_piece: bool = False
    """It goes on as planned, which is no restart."""


def judge(reservation: Reservation, report: AttemptReport, now: datetime) -> Outcome:
    task = reservation.task
    if report.error and not report.lost:
        return Outcome(State.FAILED, "launch_failed", report.error)
    if task.is_hold:
        return _hold_over(reservation, report)
    if _was_trimmed_too_far(task, report):
        message = f"It ran out of the {describe_mib(reservation.memory_mib)} that right-sizing gave it."
        return Outcome(State.FAILED, TRIMMED_TOO_FAR, f"{message} It runs again as asked, at no charge.", again=True)
    crashed_with_its_gpu = reservation.stop_reason == "gpu_fault" and report.exit_code != 0
    # A resumable task that exits when it is warned has saved its work, and need not have finished it.
    if not (
        report.stopped
        or (report.warned and task.timing.resumable and _is_orderly(report))
        or report.lost
        or crashed_with_its_gpu
    ):
        return _out_of_memory(reservation) if report.out_of_memory and report.exit_code else _own_end(report.exit_code)
    # From here on the exit code says nothing: a program may well exit with 0 when it is told to stop.
    if task.cancel_requested:
        return Outcome(State.CANCELLED, "cancelled", "Cancelled while it ran.")
    if report.crash:
        return _host_fault(reservation, report)
    if report.cut_for == "disk":
        message = f"Its files grew past what {reservation.host.name} allows a task."
        return Outcome(State.FAILED, "out_of_disk", message)
    if report.cut_for == "share":
        message = f"It used more than its share of the GPU's memory, {describe_mib(task.resources.gpu_share_mib or 0)}."
        return Outcome(State.FAILED, "share_exceeded", f"{message} Book more with --gpu-share.")
    outcome = _interruption(reservation, report, now)
    if not outcome.again or outcome.is_next_piece:
        return outcome
    if not task.timing.requeue or task.timing.start_at:
        return replace(outcome, again=False)
    if task.restarts >= MAX_RESTARTS and not reservation.has_progressed and outcome.reason not in FREE_RESTARTS:
        return replace(outcome, again=False, message=f"{outcome.message} It has been started {task.attempt} times.")
    return outcome


def _host_fault(reservation: Reservation, report: AttemptReport) -> Outcome:
    """A task that has not begun is always tried again, but not for ever if every host that it can have is broken."""
    task = reservation.task
    message = CAUSES[crashes.REASON].format(host=reservation.host.name)
    if task.timing.start_at or (report.started_at and not task.timing.requeue):
        return Outcome(State.PREEMPTED, crashes.REASON, message)
    faults = crashes.count_for(task)
    if faults >= crashes.MAX_FOR_A_TASK and not reservation.has_progressed:
        return Outcome(
            State.PREEMPTED, crashes.REASON, f"{message} It has happened {faults} times, so the task has ended."
        )
    return Outcome(State.PREEMPTED, crashes.REASON, message, again=True)


def _hold_over(reservation: Reservation, report: AttemptReport) -> Outcome:
    if reservation.task.cancel_requested:
        return Outcome(State.CANCELLED, "cancelled", "Its GPUs were given back early.")
    if report.cut_for == "no_show":
        waited = describe_duration(reservation.host.no_show_seconds)
        return Outcome(State.CANCELLED, "no_show", f"Nobody had come after {waited}, so its GPUs were released.")
    if cause := _lost_to(reservation, report):
        return Outcome(State.PREEMPTED, cause, report.error or CAUSES[cause].format(host=reservation.host.name))
    return Outcome(State.COMPLETED, "hold_over", "Its time is over.")


def _lost_to(reservation: Reservation, report: AttemptReport) -> str:
    return "host_lost" if report.lost else "reclaimed" if report.cut_for else reservation.stop_reason


def _is_orderly(report: AttemptReport) -> bool:
    """Programs that save on a signal exit in many ways, but a Python exception gives 1 and a kill for memory 137."""
    return report.exit_code not in (1, 128 + signal.SIGKILL, 128 + signal.SIGSEGV, 128 + signal.SIGABRT)


def _was_trimmed_too_far(task: Task, report: AttemptReport) -> bool:
    """Also while it saves. Not every container engine says why it has killed a task."""
    may_be_untold = bool(task.program.image) and not report.stopped and report.exit_code == 128 + signal.SIGKILL
    was_killed = (report.out_of_memory and bool(report.exit_code)) or may_be_untold
    return was_killed and right_sizing.has_less_memory(task) and not task.cancel_requested


def _out_of_memory(reservation: Reservation) -> Outcome:
    peak = f", at a peak of {describe_mib(reservation.peak_memory_mib)}" if reservation.peak_memory_mib else ""
    message = f"It ran out of memory{peak}. It had {describe_mib(reservation.memory_mib)}: book more with --mem."
    return Outcome(State.FAILED, "out_of_memory", message)


def _own_end(exit_code: int | None) -> Outcome:
    if exit_code == 0:
        return Outcome(State.COMPLETED, "exited", "Finished.")
    if exit_code and exit_code - 128 in set(signal.Signals):
        ended_by = signal.Signals(exit_code - 128)
        return Outcome(State.FAILED, "signal", f"Ended by signal {ended_by.value} ({ended_by.name}).")
    return Outcome(State.FAILED, "exit_code", f"Exited with code {exit_code}.")


def _interruption(reservation: Reservation, report: AttemptReport, now: datetime) -> Outcome:
    task, ran = reservation.task, describe_duration(reservation.run_seconds)
    if cause := _lost_to(reservation, report):
        message = report.error or CAUSES[cause].format(host=reservation.host.name)
        return Outcome(State.PREEMPTED, cause, message, again=True)
    if task.is_check:
        return Outcome(State.COMPLETED, "check_passed", f"The check passed: it was still running after {ran}.")
    # One that left on its warning still has the rest of its time, and a last short piece shows whether it was done.
    used_seconds = reservation.run_seconds if report.stopped else round(reservation.ran_seconds(now))
    if task.saved_seconds + used_seconds >= (limit_seconds := task.timing.limit_seconds or MAX_RUN_SECONDS):
        return Outcome(State.TIMEOUT, "time_limit", f"Stopped at its time limit of {describe_duration(limit_seconds)}.")
    if task.timing.resumable:
        return _piece_over(reservation, now)
    if task.timing.deadline and now + timedelta(seconds=reservation.run_seconds) > task.timing.deadline:
        return Outcome(State.TIMEOUT, "deadline", f"Stopped after {ran}, too near its deadline to start again.")
    return Outcome(
        State.TIMEOUT,
        "outran_prediction",
        f"Stopped after {ran}: it outlasted its prediction, and the time after it was not free.",
        again=True,
    )


def _piece_over(reservation: Reservation, now: datetime) -> Outcome:
    task, ran = reservation.task, describe_duration(reservation.run_seconds)
    if (
        task.timing.deadline
        and now + timedelta(seconds=task.launch_allowance + task.timing.grace_seconds) > task.timing.deadline
    ):
        return Outcome(State.TIMEOUT, "deadline", "Stopped at its deadline.")
    if not reservation.has_progressed:
        message = f"Its piece of {ran} is over, and it saved no file to go on from."
        return Outcome(State.TIMEOUT, "nothing_saved", message, again=True)
    message = f"Its piece of {ran} is over and its files are saved. It goes on in the next free time."
    return Outcome(State.TIMEOUT, "piece_over", message, again=True, is_next_piece=True)
