"""Deciding whether an attempt that has ended counts as a trial, and storing what it has measured."""

from datetime import datetime

from django.db.models import Avg

from reservations.models import Reservation, Sample, State, Task, Trial
from reservations.services.prediction import serving_model, trials

# The pace of an attempt that is cut off sooner is mostly that of its warm-up.
_MIN_CUT_OFF_SECONDS = 30


def record_trial(reservation: Reservation, outcome: str) -> Trial | None:
    """Store and return the attempt's trial, if it counts as one."""
    task = reservation.task
    is_whole = outcome == State.COMPLETED and not reservation.was_interrupted
    end_of_work = reservation.ended_at if is_whole else reservation.paced_end
    if reservation.started_at is None or end_of_work is None or end_of_work <= reservation.started_at:
        return None
    if not _may_be_a_trial(task):
        return None
    (earlier,) = trials.latest([task])
    is_passed_check = task.is_check and outcome == State.COMPLETED
    if not is_passed_check and not _tells_something_new(reservation, earlier, is_whole=is_whole):
        return None

    run_seconds = task.saved_seconds + (end_of_work - reservation.started_at).total_seconds()
    work_seconds = min(_seconds_for_all_steps(reservation, end_of_work) or run_seconds, run_seconds)
    (job,) = serving_model.jobs([(task, reservation.gpu_kind)])
    return Trial.objects.create(
        task=task,
        command_key=trials.command_key(task),
        outranks_model=is_passed_check or (earlier is not None and earlier.outranks_model and not is_whole),
        is_part_of_array=task.parent_id is not None,
        is_whole=is_whole,
        gpu_kind=job.gpu_model,
        gpu_tflops=job.gpu_tflops,
        cpus=task.resources.cpus,
        work_units=job.work_units,
        startup_seconds=run_seconds - work_seconds,
        work_seconds=work_seconds,
        total_steps=_total_steps(reservation),
        peak_memory_mib=reservation.peak_memory_mib,
        gpu_percent=_mean_gpu_percent(reservation),
    )


def _may_be_a_trial(task: Task) -> bool:
    if task.is_hold or task.is_interactive or task.resources.is_stand_in:
        return False
    return not trials.goes_on_from_earlier_run(task)


def _tells_something_new(reservation: Reservation, earlier: Trial | None, *, is_whole: bool) -> bool:
    if not is_whole:
        return (reservation.used_seconds or 0) >= _MIN_CUT_OFF_SECONDS
    if _is_first_of_array_to_complete(reservation.task):
        return True
    # A whole run says more than a pace, and after it a check no longer comes before the model.
    return earlier is not None and (earlier.outranks_model or not earlier.is_whole)


def _is_first_of_array_to_complete(task: Task) -> bool:
    if task.parent_id is None:
        return False
    trials_of_the_array = Trial.objects.filter(command_key=trials.command_key(task), task__parent=task.parent_id)
    return not trials_of_the_array.filter(is_whole=True).exists()


def _total_steps(reservation: Reservation) -> float | None:
    """Progress that is given as a share of 1 has no steps."""
    total = reservation.progress_total
    return total if total and total > 1 else None


def _seconds_for_all_steps(reservation: Reservation, end_of_work: datetime) -> float | None:
    """The steps that were done when progress first showed are taken to have had the pace of the others."""
    if reservation.task.saved_seconds:
        return None  # A resumed program may count from 0 while it skips the work of its earlier pieces.
    first_progress_at = reservation.first_progress_at
    share_to_go = 1 - reservation.first_progress_share
    if first_progress_at is None or first_progress_at >= end_of_work or share_to_go <= 0:
        return None
    return (end_of_work - first_progress_at).total_seconds() / share_to_go


def _mean_gpu_percent(reservation: Reservation) -> float | None:
    """The load on a shared GPU may be another task's, so it says nothing."""
    if reservation.gpu_share_mib or reservation.ended_at is None:
        return None
    samples = Sample.objects.filter(
        gpu__host=reservation.host_id,
        gpu__uuid__in=reservation.gpu_uuids,
        at__gt=reservation.first_progress_at or reservation.started_at,
        at__lt=reservation.ended_at,
    )
    mean_percent: float | None = samples.aggregate(mean=Avg("utilisation_percent"))["mean"]
    return mean_percent
